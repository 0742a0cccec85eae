"""Runs that only evaluate, and `rollscope eval`."""

import json
import signal
from statistics import fmean

import pytest
from typer.testing import CliRunner

from rlcore import RunDir, UserError
from rlcore.config import parse_toml, to_data, to_toml, validate
from rlcore.kinds.eval.config import evaluation_of
from rlcore.preflight.machine import Machine
from rlcore.preflight.memory import check_memory
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from rollscope.cli import app
from tests import tiny
from tests.support.runs import interrupt_at, train


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda *words: CliRunner().invoke(app, ["eval", *map(str, words)], catch_exceptions=False)
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def sets_only(lucky, rival):
    sets = [{"source": rival.config.eval.sets[0].source, "name": name} for name in ("one", "two")]
    data = {"kind": "eval", "model": {"name": lucky.model.name}, "sampling": {"max_tokens": 8}}
    return validate(data | {"eval": {"sets": sets}})


def answers(run, step):
    return [row | {"step": None} for row in run.evals() if row["step"] == step]


def test_a_snapshot_gives_the_answers_and_the_verdict_that_its_run_recorded(rival, command):
    report = json.loads(command(rival.path, "--step", 4, "--json", "--force").stdout)
    run = RunDir(report["directory"])
    assert answers(run, 0) == answers(rival, 4)
    assert (run.finished, list(run.metrics()), run.snapshots()) == (True, [], {})
    held_out, sevens = report["evaluations"]
    assert (held_out["set"], held_out["verdict"]["n"], held_out["caveats"]) == (None, 50, [])
    assert sevens["verdict"] == next(each["verdict"] for each in rival.sets() if each["step"] == 4)


def test_another_source_is_asked_in_the_runs_format_and_printed_with_intervals(trained, command, tmp_path):
    tiny.write_rows(tmp_path / "new.jsonl", [{"question": f"Pick {i}", "answer": "7"} for i in range(5)])
    words = (
        trained.path,
        "--source",
        "new.jsonl",
        "--samples",
        4,
        "--out",
        "out",
        "--set",
        "eval.sets.0.name=N",
    )
    first = command(*words).stdout
    assert "Evaluating step 10 of" in first
    assert "No verdict on N" in first
    [summary] = RunDir("out").sets()
    assert (summary["n"], summary["samples"], summary["temperature"]) == (5, 4, 0.9)
    assert summary["format_rate"] > 0.5
    low, high = summary["accuracy_interval"]
    line = f"N  avg@4 {summary['accuracy']:.1%} ({low:.1%} to {high:.1%})  pass@4"
    assert line in first
    assert line in command(*words).stdout.partition("already finished")[2]


def test_sampled_held_out_problems_are_summed_up_by_problem(trained, command):
    words = ("--samples", 3, "--temperature", 1.5, "--set", "eval.problems=10", "--out", "out", "--force")
    [summary] = json.loads(command(trained.path, *words, "--json").stdout)["evaluations"]
    rows = list(RunDir("out").evals())
    assert [row["sample"] for row in rows] == [0, 1, 2] * 10
    assert summary["accuracy"] == pytest.approx(fmean(row["correct"] for row in rows))
    solved = {row["problem_id"] for row in rows if row["correct"]}
    assert summary["pass_at"]["3"] == summary["tasks"]["lucky.jsonl"]["pass_at"]["3"] == len(solved) / 10
    assert (summary["n"], summary["verdict"]["n"]) == (10, 10)
    assert "temperature was 0 then and is 1.5 now" in summary["caveats"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "both --model and --source"),
        (["quickstart", "--step", "3"], "Give a run directory"),
        (["RUN", "--step", "3"], "these steps: 0, 5, 10"),
        (["RUN", "--samples", "0"], "eval.samples: 0 is too small"),
        (["RUN", "--samples", "2", "--temperature", "0"], "All samples would be the same"),
        (["RUN", "--source", "sum_digit"], "Did you mean sum_digits"),
        (["RUN", "--set", "eval.problems=0"], "nothing to evaluate"),
        (["."], "not a run directory"),
    ],
)
def test_a_mistake_is_explained(words, message, trained, command):
    with pytest.raises(UserError, match=message):
        command(*(trained.path if word == "RUN" else word for word in words))


def test_sets_need_no_task_and_a_finished_one_is_not_repeated(sets_only, tmp_path):
    assert validate(parse_toml(to_toml(sets_only).encode(), "")) == sets_only
    with pytest.raises(KeyboardInterrupt):
        train(sets_only, tmp_path, on_event=interrupt_at("set", 0))
    events = []
    run = train(sets_only, tmp_path, on_event=events.append)
    assert [event.data["set"] for event in events if event.kind == "set"] == ["two"]
    assert [(each["set"], each["n"]) for each in run.sets()] == [("one", 12), ("two", 12)]


def test_preflight_leaves_out_what_is_only_about_training(sets_only, lucky, tmp_path):
    twice = to_data(lucky) | {"tasks": to_data(lucky)["tasks"] * 2}
    machine = Machine(16 * 10**9, 0, {})
    report = inspect(validate(evaluation_of(twice, source=lucky.tasks[0].source)), machine)
    assert {(each.severity, each.code) for each in report.findings} == {("warning", "eval_overlap")}
    assert [prompt["template"] for prompt in report.prompts] == ["answer_line"]

    shape = {"model_type": "llama", "hidden_size": 2048, "num_hidden_layers": 32, "num_attention_heads": 32}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    assert [each.severity for each in check_memory(lucky, tmp_path, machine)] == ["error"]
    assert list(check_memory(sets_only, tmp_path, machine)) == []

    sampled = sample(sets_only, lambda *_: None)
    assert {group["task"] for group in sampled["groups"]} == {"one", "two"}
    assert sampled["estimate"]["step_seconds"] == 0 < sampled["estimate"]["run_seconds"]
