"""Whole runs with several tasks, several verifiers, users' own functions and evaluation sets."""

import hashlib
import json
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore import UserError, load_config
from rlcore.config import to_data, validate
from rlcore.rundir import current_events
from rlcore.stats.intervals import pass_at
from tests import tiny
from tests.support.judge_server import judge_server
from tests.support.runs import interrupt_at, train
from tests.support.system import require

REWARDS = """
def digit(completions, **columns):
    return [int(c[0]["content"][-1]) / 10 if c[0]["content"][-1:].isdigit() else 0 for c in completions]

def not_for_threes(completions, answer, **columns):
    return [None if a == "3" else 1.0 for a in answer]

def fragile(completions, **columns):
    return [1 / ("5" not in c[0]["content"]) for c in completions]

def broken(completions, **columns):
    raise KeyError("gone")
"""


@pytest.fixture
def graded_by(vary, lucky, tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)

    def config(*verifiers, steps=2):
        named = [{**v, "name": v["name"].replace(":", f"{tmp_path}/rewards.py:")} for v in verifiers]
        task = to_data(lucky)["tasks"][0] | {"verifiers": named, "reward_wrong": -1}
        return vary(steps=steps, tasks=[task], eval={"problems": 0}, checkpoint={"every": 1})

    return config


def test_each_verifier_adds_its_weighted_part_and_the_first_decides(graded_by, tmp_path):
    run = train(graded_by({"name": "math", "weight": 2}, {"name": ":digit", "weight": 0.5}), tmp_path / "run")
    rows = [row for row in run.rollouts() if row["extracted"] in ("3", "5", "7")]
    assert {row["correct"] for row in rows} == {True, False}
    for row in rows:
        assert row["correct"] == (row["extracted"] == row["reference"])
        assert row["reward_parts"] == {
            "math": 2 if row["correct"] else -2,
            "digit": int(row["extracted"]) / 20,
        }
        assert [part["verifier"] for part in row["scores"]] == ["math", "digit"]
    for metrics in run.metrics():
        assert sum(metrics["tasks"]["lucky.jsonl"]["reward_parts"].values()) == pytest.approx(
            metrics["reward"]
        )
    [used] = current_events(run.path, "ready")[0].data["tasks"].values()
    assert list(used["python"].values()) == [hashlib.sha256(REWARDS.encode()).hexdigest()]


def test_a_functions_value_is_the_reward_and_its_threshold_says_what_is_correct(graded_by, tmp_path):
    run = train(graded_by({"name": ":digit", "threshold": 0.5}), tmp_path / "run")
    outcomes = {(row["text"], row["reward"], row["correct"]) for row in run.rollouts()}
    assert outcomes >= {("Answer: 3", 0.3, False), ("Answer: 5", 0.5, True), ("Answer: 7", 0.7, True)}


def test_a_function_that_abstains_adds_no_part_and_the_built_in_verifier_decides(graded_by, tmp_path):
    rows = list(
        train(graded_by({"name": ":not_for_threes"}, {"name": "math"}, steps=4), tmp_path / "run").rollouts()
    )
    threes = [row for row in rows if row["reference"] == "3"]
    assert {(row["extracted"] == "3", row["correct"], tuple(row["reward_parts"])) for row in threes} == {
        (True, True, ("math",)),
        (False, False, ("math",)),
    }
    assert all(row["correct"] == (row["extracted"] == row["reference"]) for row in rows)


def test_a_broken_verifier_is_counted_apart_from_a_wrong_answer(graded_by, tmp_path):
    run = train(graded_by({"name": "math"}, {"name": ":fragile"}), tmp_path / "run")
    failed = [row for row in run.rollouts() if "5" in row["text"]]
    assert {(r["correct"], r["reward"], r["advantage"], r["status"]) for r in failed} == {
        (None, None, 0, "error")
    }
    assert sum(metrics["unscored"] for metrics in run.metrics()) == len(failed)
    [notice] = current_events(run.path, "notice")
    assert "ZeroDivisionError" in notice.data["message"]


def test_a_run_that_gets_no_scores_ends_and_a_changed_function_is_not_resumed(graded_by, tmp_path):
    config = graded_by({"name": ":broken"}, steps=50)
    with pytest.raises(UserError, match=r"for 5 steps.*gone"):
        train(config, tmp_path / "run")
    (tmp_path / "rewards.py").write_text(REWARDS + "# edited")
    with pytest.raises(UserError, match=r"rewards\.py:broken has changed"):
        train(config, tmp_path / "run")


def test_rows_are_asked_and_graded_by_the_verifiers_that_they_name(vary, tmp_path):
    no_comma = json.dumps([{"instruction_id": ["punctuation:no_comma"], "kwargs": [None]}])
    kinds = [("gsm8k", "7"), ("ifeval", no_comma), (["math", "ifeval"], ["123456", no_comma])]
    rows = [
        {"messages": [{"role": "user", "content": f"{k} {i}"}], "dataset": name, "ground_truth": truth}
        for k, (name, truth) in enumerate(kinds)
        for i in range(2)
    ]
    tasks = [{"source": tiny.write_rows(tmp_path / "a.jsonl", rows)}]
    config = vary(steps=1, tasks=tasks, sampling={"prompts_per_step": 6}, eval={"problems": 0})
    by_kind = {row["question"][0]: row for row in train(config, tmp_path / "run").rollouts()}
    assert ["boxed" in by_kind[kind]["prompt"] for kind in "012"] == [True, False, True]
    assert (list(by_kind["2"]["reward_parts"]), by_kind["2"]["correct"]) == (["math", "instructions"], False)


def test_the_rlzero_recipe_trains_a_base_model_on_four_tasks(tmp_path, monkeypatch):
    require("bubblewrap", "bwrap")
    model = tiny.save(tmp_path / "base", tiny.model(), chat=False)
    small = [
        f"model.name={model}",
        "steps=3",
        "sampling.max_tokens=4",
        "sampling.group_size=2",
        "eval.problems=8",
    ]
    with judge_server("Grade: 8") as judge:
        for name, value in judge.environment.items():
            monkeypatch.setenv(name, value)
        run = train(load_config("rlzero-mix", small), tmp_path / "run")
    names = {"math", "code", "instructions", "judged"}
    assert set(run.verdict()["tasks"]) == {task for step in run.metrics() for task in step["tasks"]} == names
    assert {
        (r["reward"], r["correct"]) for r in run.rollouts() if r["task"] == "judged" and r["text"].strip()
    } == {(0.8, True)}
    for step in run.metrics():
        assert sum(task["rollouts"] for task in step["tasks"].values()) == step["rollouts"] == 16


def test_sets_keep_their_own_schedule_and_samples_also_across_a_resume(vary, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": "7"} for i in range(6)]
    source = tiny.write_rows(tmp_path / "sevens.jsonl", rows)
    sets = [
        {"source": source, "name": "sampled", "samples": 6, "temperature": 1.0, "every": 2},
        {"source": source, "name": "short", "max_tokens": 1, "every": 0, "problems": 4},
    ]
    config = vary(steps=5, eval={"problems": 4, "every": 0, "sets": sets}, checkpoint={"every": 2})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=interrupt_at("checkpoint", 4))
    run = train(config, tmp_path / "run")

    assert [(row["set"], row["step"]) for row in run.sets()] == [
        *[("sampled", 0), ("short", 0), ("sampled", 2)],
        *[("sampled", 4), ("sampled", 5), ("short", 5)],
    ]
    sampled, short, *_ = run.sets()
    answers = [row for row in run.evals() if (row["set"], row["step"]) == ("sampled", 0)]
    right = [[row["correct"] for row in answers[i : i + 6]] for i in range(0, 36, 6)]
    assert 0 < sampled["accuracy"] == pytest.approx(fmean(map(fmean, right)))
    assert (list(sampled["pass_at"]), sampled["pass_at"]["6"]) == (
        ["1", "2", "4", "6"],
        fmean(map(any, right)),
    )
    assert (sampled["n"], short["n"], short["truncated"], short["temperature"]) == (6, 4, 4, 0)
    assert run.verdict()["n"] == 4
    assert validate(to_data(run.config)) == config


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.integers(1, 9))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_samples(outcomes, k):
    k = min(k, len(outcomes))
    assert pass_at(k, sum(outcomes), len(outcomes)) == pytest.approx(
        fmean(map(any, combinations(outcomes, k)))
    )
