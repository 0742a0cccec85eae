"""TRL's and verl's logs as run directories. TRL 1.0 wrote tests/logs/trl-old, and TRL 1.21 the rest."""

import json
import os
import shutil
import tracemalloc
from statistics import fmean

import numpy as np
import pyarrow.parquet
import pytest
from datasets import Dataset

from rlcore import RunDir, UserError, load_config, train
from rlcore.imported import find_logs
from rlcore.imported.converter import Converter
from rlcore.imported.following import followed
from rlcore.imported.weights import Scored, recover
from rlcore.report.page import report_html
from rlcore.rundir import last_ready
from rlcore.rundir.problems import StoredProblems
from rlcore.rundir.soundness import missing_steps
from tests.support.logs import LOGS, trl_copy, trl_file, trl_rows, verl_row, verl_run, write_trl, write_verl

WEIGHTED = {"correct": 2, "vowels": 0.5, "short": 0.25}


def weights_of(run):
    (weights,) = {tuple((s["verifier"], s["weight"]) for s in row["scores"]) for row in run.rollouts()}
    return dict(weights)


def sizes(run, step):
    groups = [row["group"] for row in run.rollouts() if row["step"] == step]
    return [groups.count(group) for group in sorted(set(groups))]


def notes(run):
    return " ".join(last_ready(run)["logs"]["notes"])


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("text", {"vowels": 1}),
        ("chat", WEIGHTED),
        ("reused", WEIGHTED),
        ("batch", WEIGHTED),
        ("normalized", dict.fromkeys(WEIGHTED, 1)),
        ("abstaining", {"short": 1}),
        ("old", {"vowels": 1, "short": 3}),
    ],
)
def test_trls_groups_and_weights_are_recovered_from_its_files_alone(name, weights, tmp_path):
    run = RunDir(folder := trl_copy(name, tmp_path, state=False))
    assert (weights_of(run), sizes(run, 1)) == (weights, [4, 4, 4])  # "text" begins with one prompt twice
    assert "does not give" not in notes(run)
    for row, theirs in zip(run.rollouts(), trl_rows(folder, 1), strict=False):
        assert row["advantage"] == pytest.approx(theirs["advantage"])
        assert [row[key] for key in ("length", "finish_reason", "formatted", "correct")] == [None] * 4
    assert not any({"loss", "length", "correct", "truncated"} & set(each) for each in run.metrics())


def test_the_rewards_are_those_that_trl_itself_logged_and_its_state_adds_curves():
    run = RunDir(LOGS / "trl-chat/completions")
    history = json.loads((LOGS / "trl-chat/checkpoint-6/trainer_state.json").read_text())["log_history"]
    for ours, theirs in zip(run.metrics(), history, strict=True):
        rewards = [row["reward"] for row in run.rollouts() if row["step"] == theirs["step"]]
        assert ours["reward"] == fmean(rewards) == pytest.approx(theirs["reward"], abs=1e-6)
        assert (ours["kl"], ours["logged"]["longest"]) == (theirs["kl"], theirs["longest"])
    row = next(run.rollouts())
    assert (run.finished, row["question"], row["reference"]) == (True, "What is 5 + 1?", "6")
    problem = StoredProblems.of_run(run.path).find("TRL", row["problem_id"])
    assert problem.columns == {"prompt": row["messages"], "answer": "6"}  # not what differs within a group
    assert row["logged"] == {"answer": "6", "characters": len(row["text"])}
    old = next(RunDir(LOGS / "trl-old").rollouts())
    assert old["messages"] == row["messages"]


def test_an_extracted_answer_is_no_reference_even_once_a_group_agrees_on_it(tmp_path):
    for step, answers in enumerate(["12", "22"], 1):
        rows = [{"prompt": "p", "completion": a, "r": 0.0, "answer": a, "advantage": 0.0} for a in answers]
        write_trl(tmp_path, step, rows)
    assert {row["reference"] for row in RunDir(tmp_path).rollouts()} == {""}


def test_a_rollout_that_no_function_scored_has_no_reward():
    run = RunDir(LOGS / "trl-abstaining")
    theirs = [row["short"] for step in (1, 2, 3) for row in trl_rows(LOGS / "trl-abstaining", step)]
    unscored = [row["reward"] is None for row in run.rollouts()]
    assert any(unscored)
    assert unscored == [score is None or score != score for score in theirs]


def test_a_batch_that_serves_two_steps_counts_once():
    assert [each["step"] for each in RunDir(LOGS / "trl-reused").metrics()] == [1, 3, 5]


@pytest.mark.parametrize("state", [True, False])
def test_an_evaluation_that_trl_wrote_over_a_step_is_not_taken_for_rollouts(state, tmp_path):
    run = RunDir(trl_copy("evaluated", tmp_path, state=state))
    assert {row["step"] for row in run.rollouts()} == {2, 6}
    assert {(row["step"], row["reference"]) for row in run.evals()} == {
        (step, answer) for step in (0, 4, 8) for answer in ("20", "21")
    }
    history = json.loads((LOGS / "trl-evaluated/checkpoint-8/trainer_state.json").read_text())["log_history"]
    theirs, score = [each["eval_reward"] for each in history if "eval_reward" in each], run.verdict()["score"]
    assert [score["before"], score["after"]] == pytest.approx([theirs[0], theirs[-1]], abs=1e-6)
    assert missing_steps(run.path) is None


def test_a_weight_is_found_once_its_scores_differ_and_earlier_steps_follow(tmp_path):
    def write(step, right):
        scores = np.array([[1, 0.1], [1, 0.3], [right, 0.2], [1, 0.9]])
        rewards = (scores @ [3, 1]).astype("float32")
        advantages = (rewards - rewards.mean()) / (rewards.std(ddof=1) + np.float32(1e-4))
        rows = [
            {"prompt": "p", "completion": f"{step}", "right": a, "style": b, "advantage": float(advantage)}
            for (a, b), advantage in zip(scores, advantages, strict=True)
        ]
        write_trl(tmp_path, step, rows)

    write(10, right=1)
    assert "assumed for right" in notes(RunDir(tmp_path))
    write(20, right=0)
    assert (weights_of(run := RunDir(tmp_path)), "assumed" in notes(run)) == ({"right": 3, "style": 1}, False)
    write_trl(tmp_path, 30, [row | {"advantage": -row["advantage"]} for row in trl_rows(tmp_path, 10)])
    assert (weights_of(run := RunDir(tmp_path)), "does not give" in notes(run)) == (
        {"right": 3, "style": 1},
        True,
    )


@pytest.mark.parametrize("scaling", ["group", "none", "batch"])
@pytest.mark.parametrize("size", [2, 4, 16])
@pytest.mark.parametrize("weights", [[1, 1, 1], [2, 2, 2], [1, 0.2, -0.5], [0.75, 0.25, 0], [5, 1, 0.01]])
def test_weights_come_back_exactly_from_float32_advantages(weights, size, scaling):
    draw = np.random.default_rng(size)
    columns = [draw.integers(0, 2, (8, size)), draw.random((8, size)), draw.integers(0, 5, (8, size)) / 4]
    scores = np.stack(columns, axis=2).astype("float32")
    rewards = (scores * np.float32(weights)).sum(axis=2)
    advantages = rewards - rewards.mean(axis=1, keepdims=True)
    if scaling != "none":
        advantages /= rewards.std(axis=1 if scaling == "group" else None, ddof=1, keepdims=True) + np.float32(
            1e-4
        )
    assert recover([Scored(scores.astype(float), advantages.astype(float))], [3]) == (weights, scaling)


def test_tool_calls_and_images_as_trl_stores_them(tmp_path):
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "add", "arguments": {}}}],
    }
    episode = [
        call,
        {"role": "tool", "name": "add", "content": "4"},
        {"role": "assistant", "content": "Four"},
    ]
    thought = [{"role": "assistant", "content": "5", "reasoning_content": "Hm"}]
    blocks = [{"type": "image"}, {"type": "text", "text": "Add"}]
    prompt = [{"role": "system", "content": "Hi"}, {"role": "user", "content": blocks}]
    table = {
        "prompt": [prompt] * 2,
        "completion": [episode, thought],
        "r": [1.0, 0.0],
        "advantage": [0.5, -0.5],
    }
    (tmp_path / "completions").mkdir()
    stored = Dataset.from_dict(table, on_mixed_types="use_json").data.table
    pyarrow.parquet.write_table(stored, trl_file(tmp_path, 1))
    assert [(row["question"], row["text"]) for row in RunDir(tmp_path).rollouts()] == [
        ("[image]\nAdd", '<tool_call>{"name": "add", "arguments": {}}</tool_call>\n<tool>4</tool>\nFour'),
        ("[image]\nAdd", "<think>Hm</think>\n5"),
    ]


def test_a_resumed_run_replaces_the_steps_after_its_checkpoint(tmp_path):
    folder = trl_copy("text", tmp_path)
    for step in range(1, 7):
        os.utime(trl_file(folder, step), (step, step))
    first = list(RunDir(folder).rollouts())
    for step in (4, 5, 6):
        write_trl(folder, step, [row | {"completion": f"again {step}"} for row in trl_rows(folder, step)])
        rows = list(RunDir(folder).rollouts())
        assert rows[:36] == first[:36]
        assert {row["text"] for row in rows[36:]} == {f"again {each}" for each in range(4, step + 1)}


def test_a_half_written_file_is_named_and_the_rest_is_read(tmp_path, caplog):
    trl, verl = trl_copy("text", tmp_path / "trl"), verl_run(tmp_path / "verl")
    for folder, file, steps in [
        (trl, trl_file(trl, 3), [1, 2, 4, 5, 6]),
        (verl, verl / "rollouts/3.jsonl", [1, 2]),
    ]:
        whole = file.read_bytes()
        for size in (0, len(whole) - 9):
            file.write_bytes(whole[:size])
            caplog.clear()
            assert [each["step"] for each in RunDir(folder).metrics()] == steps
            assert f"{file} is half written" in caplog.text
        file.write_bytes(whole)
        assert [each["step"] for each in RunDir(folder).metrics()] == sorted([*steps, 3])
    (alone := tmp_path / "alone").mkdir()
    (alone / "1.jsonl").write_text('{"input": "a", "out')
    with pytest.raises(UserError, match=r"1\.jsonl is half written"):
        RunDir(alone)


def test_what_cannot_be_read_is_refused_by_its_cause(tmp_path):
    write_trl(tmp_path / "distilled", 1, [{"step": 1, "prompt": "a", "completion": "b"}])
    write_verl(tmp_path / "other", 1, [{"prompt": "a", "response": "b", "score": 1}])
    for name in ("a", "b"):
        write_verl(tmp_path / "two" / name, 1, [verl_row(1, True)])
    shutil.rmtree(trl_copy("chat", tmp_path / "unlogged") / "completions")
    trl_copy("text", tmp_path / "early", steps=())
    for name, message in {
        "distilled": "lacks the column advantage, so it is from another version",
        "other": "lacks input and output, so it is from another version",
        "two": "more than one run, in a and b",
        "unlogged": r"log_completions=True",
        "early": "no completions in .* yet",
    }.items():
        with pytest.raises(UserError, match=message):
            RunDir(tmp_path / name)


def test_its_config_cannot_be_trained(tmp_path):
    run = RunDir(LOGS / "trl-text")
    with pytest.raises(UserError, match="cannot be trained"):
        train(run.config, tmp_path)
    with pytest.raises(UserError, match="'imported' is not available"):
        load_config(run.path / "config.toml")


def test_verls_shuffled_rows_are_grouped_and_its_validation_gives_a_verdict(tmp_path):
    run = RunDir(verl_run(tmp_path))
    assert [sizes(run, step) for step in (1, 2, 3)] == [[4, 4, 4]] * 3
    assert [(each["reward"], each["correct"]) for each in run.metrics()] == [(0.25, 3), (0.5, 6), (0.75, 9)]
    row = next(row for row in run.rollouts() if row["correct"])
    assert (row["question"][:8], row["advantage"]) == ("What is ", pytest.approx(1.5, abs=1e-5))
    problem = StoredProblems.of_run(run.path).find("verl", row["problem_id"])
    assert problem.columns["ground_truth"] == row["reference"]
    verdict = run.verdict()
    assert [verdict[key] for key in ("before", "after", "conclusion", "gain_by")] == [
        0.25,
        0.75,
        "better",
        None,
    ]
    assert (list(RunDir(tmp_path / "rollouts").evals()), list(RunDir(tmp_path / "val").rollouts())) == (
        [],
        [],
    )


def test_verls_uids_tell_equal_prompts_episodes_and_padding_apart(tmp_path):
    uids = ["a_0_0", "a_1_0", "a_1_1", "b_0_0", "b_1_0", f"pad{'0' * 32}_0_0"]
    write_verl(tmp_path, 1, [verl_row(1, uid == "a_1_1", uid=uid) for uid in uids])
    run = RunDir(tmp_path)
    assert sizes(run, 1) == [2, 2]
    assert [(row["text"], row["reward"], row["correct"]) for row in run.rollouts()][1] == (
        "It is 1.\n\nIt is 2.",
        1,
        None,
    )


def test_verls_acc_is_correctness_only_while_it_is_0_or_1_and_dapos_penalty_counts_once(tmp_path):
    named = verl_row(1, True, acc="True", overlong_reward=-0.25)  # its function's own score is logged
    plain = verl_row(1, True, acc=1.0, overlong_reward=-0.25) | {"score": 0.75}
    write_verl(tmp_path, 1, [named, plain])
    assert [(row["reward"], row["correct"]) for row in RunDir(tmp_path).rollouts()] == [(0.75, True)] * 2
    write_verl(tmp_path, 2, [verl_row(1, False, acc=0.4)])
    assert {row["correct"] for row in RunDir(tmp_path).rollouts()} == {None}


def test_alerts_rest_only_on_what_was_logged(tmp_path):
    for step in range(1, 13):
        loop = {"output": "yes no " * 40} if step > 6 else {}
        rows = [
            verl_row(n, k == 0, acc=k == 0) | {"score": (k == 0) + 0.1 * step + 0.01 * k} | loop
            for n in range(8)
            for k in range(4)
        ]
        write_verl(tmp_path / "gamed", step, rows)
        write_verl(tmp_path / "tied", step, [verl_row(n, False) for n in range(8) for _ in range(4)])
    gamed, tied = (list(RunDir(tmp_path / name).alerts()) for name in ("gamed", "tied"))
    assert {alert["code"] for alert in gamed} == {"reward_without_correctness", "repetition"}
    assert {(alert["code"], "wrong" in alert["seen"]) for alert in tied} == {("no_signal", False)}
    assert not any("fork" in alert["fix"].lower() or "algorithm." in alert["fix"] for alert in gamed + tied)


def test_following_gives_each_rollout_once_and_ends_with_the_run(tmp_path):
    def cut():
        trl_file(folder, 3).write_bytes(trl_file(LOGS / "trl-chat", 3).read_bytes()[:99])

    folder, said = tmp_path / "job", []
    stages = iter(
        [lambda: trl_copy("chat", folder, (1, 2), state=False), cut, lambda: trl_copy("chat", folder)]
    )
    rows = list(followed(folder, "rollouts", said.append, lambda: next(stages)()))
    whole = RunDir(LOGS / "trl-chat").rollouts()
    assert rows == [{key: value for key, value in row.items() if key != "columns"} for row in whole]
    assert ["Waiting" in said[0], "half written" in said[1], len(said)] == [True, True, 2]


def test_a_report_shows_no_settings(tmp_path):
    for folder in (verl_run(tmp_path / "job"), LOGS / "trl-evaluated", LOGS / "trl-text"):
        page = report_html(RunDir(folder))
        assert (f"<h1>{folder.name}</h1>" in page, "learning_rate" in page, "format" in page) == (
            True,
            False,
            False,
        )


def test_only_one_step_is_held_in_memory(tmp_path):
    for step in range(1, 21):
        write_verl(
            tmp_path / "logs", step, [verl_row(step, right) | {"output": "x" * 100_000} for right in (0, 1)]
        )
    tracemalloc.start()
    Converter(find_logs(tmp_path / "logs"), tmp_path / "run").update()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # half of what the files hold
