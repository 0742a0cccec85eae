"""Sampling ahead of training, on a real vLLM server."""

import os
import shutil
import signal
import threading

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM

from rlcore import RunDir
from rlcore.config import to_data
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.monitoring.alerts.rules import Window, logprob_gap, too_stale
from rlcore.rundir import current_events, current_snapshots, read_rows
from tests import tiny
from tests.support.episodes import notes, write_code
from tests.support.runs import interrupt_at, train
from tests.support.system import wait_for

real = pytest.mark.vllm
# It says which step it is grading, and waits while the test holds that step.
GATED = """
import pathlib, time

def right(completions, answer, trainer_state, **_):
    here, step = pathlib.Path(__file__).parent, trainer_state.global_step + 1
    (here / f"grading-{step}").touch()
    while (here / f"hold-{step}").exists():
        time.sleep(0.02)
    return [float(len(str(each)) % 2) for each in completions]
"""
ASKS_AGAIN = """
import asyncio, pathlib

class Again:
    def __init__(self):
        note("opened")

    def reset(self, **_):
        self.sevens = 0

    async def on_reply(self, text):
        self.sevens += "7" in text
        if (pathlib.Path(__file__).parent / "hang").exists():
            note("hanging")
            await asyncio.sleep(1000)
        return "Again."

    def get_reward(self):
        return self.sevens

    def close(self):
        note("closed")
"""


@pytest.fixture
def ahead(vary, pupil, served):
    served.start()

    def config(steps_ahead, sampling=None, **changes):
        usual = {
            "model": {"name": str(pupil)},
            "engine": {"mode": "server"},
            "sampling": {"max_prompt_tokens": 200, "group_size": 10, "ahead": steps_ahead} | (sampling or {}),
            "optimizer": {"learning_rate": 1e-3 if "lora" in changes else 5e-4},
        }
        return vary(**usual | changes)

    return config


def rollouts(run):
    return {event.step: read_rows(run.path, event) for event in current_events(run.path, "step")}


def versions(run):
    steps = ([each for row in rows for each in row["segments"]] for rows in rollouts(run).values())
    return [{each["policy_version"] for each in segments if each["trainable"]} for segments in steps]


def problems(run):
    return [row["problem_id"] for rows in rollouts(run).values() for row in rows if not row["sample"]]


def logprobs(model, row, temperature):
    logits = model(torch.tensor([row["prompt_ids"] + row["token_ids"]])).logits[0]
    own = (logits[len(row["prompt_ids"]) - 1 : -1] / temperature).log_softmax(-1)
    return own[range(len(own)), row["token_ids"]]


@real
def test_it_learns_with_lora_on_two_ranks(ahead, tmp_path):
    run = train(ahead(1, lora={"rank": 8}, hardware={"cpu_processes": 2}), tmp_path)
    assert versions(run) == [{max(0, step - 2)} for step in range(1, 11)]
    assert run.verdict()["conclusion"] == "better"
    assert "logprob_gap" not in [alert["code"] for alert in run.alerts()]


@real
def test_rollouts_the_gradient_and_evaluations_have_the_right_weights(ahead, pupil, tmp_path):
    gradients = []

    def name(weight):
        return tuple(weight.detach().flatten()[:4].tolist())

    def note(optimizer, *_):
        gradients.append({name(w): w.grad.clone() for each in optimizer.param_groups for w in each["params"]})

    def leave_as_if_killed(event):
        if (event.kind, event.step) == ("checkpoint", 4):
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    config = ahead(
        2,
        steps=7,
        algorithm={"importance_cap": 0, "normalize": "token"},
        optimizer={"learning_rate": 1e-3, "max_grad_norm": 0},
        checkpoint={"every": 1, "snapshots": 6},
        eval={"every": 4, "problems": 10, "samples": 8},
    )
    with register_optimizer_step_pre_hook(note):
        run = train(config, tmp_path / "run", on_event=leave_as_if_killed)
    folders = {0: pupil, **current_snapshots(run.path)}
    models = {step: AutoModelForCausalLM.from_pretrained(folder) for step, folder in folders.items()}
    temperature, sampled = config.sampling.temperature, rollouts(run)

    assert [row["staleness"] for row in run.metrics()] == [0, 1, 2, 2, 2, 2, 2]
    assert versions(run) == [{0}, {0}, {0}, {1}, {2}, {3}, {4}]
    for step, rows in sampled.items():
        for row in rows[::7]:
            expected = logprobs(models[max(0, step - 3)], row, temperature).tolist()
            assert row["logprobs"] == pytest.approx(expected, abs=1e-3)

    # Step 3 trains the weights of step 2 on rollouts of step 0's.
    model, kept = models[2], [row for row in sampled[3] if not row["left_out"]]
    loss, ratios = 0, []
    for row in kept:
        own = logprobs(model, row, temperature)
        ratios.append(ratio := (own.detach() - torch.tensor(row["logprobs"])).exp())
        loss -= (ratio.clamp(max=2) * row["advantage"] * own).sum() / sum(each["length"] for each in kept)
    loss.backward()
    assert torch.cat(ratios).log().abs().max() > 0.1  # or leaving the correction out would pass too
    for weight in (each for each in model.parameters() if each.ndim > 1):
        assert (gradients[2][name(weight)] - weight.grad).norm() <= 1e-3 * weight.grad.norm()

    # A resume begins with the evaluation of its checkpoint's weights, with the same random numbers.
    resumed = train(config, tmp_path / "killed")
    answers = [
        [row["token_ids"] for row in read_rows(each.path, current_events(each.path, "eval")[1])]
        for each in (run, resumed)
    ]
    assert answers[0] == answers[1]
    assert problems(resumed) == problems(run)
    assert versions(resumed)[4:] == [{4}, {4}, {4}]
    assert [row["staleness"] for row in resumed.metrics()][4:] == [0, 1, 2]


@real
def test_refills_and_skips_lose_no_problem_over_a_resume_and_an_extension(ahead, lucky, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": "3379"[i % 4]} for i in range(12)]
    changes = {
        "tasks": [to_data(lucky)["tasks"][0] | {"source": tiny.write_rows(tmp_path / "few.jsonl", rows)}],
        "sampling": {"group_size": 2},
        "groups": {"drop_tied": True, "refill_tries": 2, "skip_mastered": 0.9},
        "eval": {"problems": 0},
        "checkpoint": {"every": 2},
    }
    with pytest.raises(KeyboardInterrupt):
        train(ahead(3, steps=5, **changes), tmp_path / "run", on_event=interrupt_at("step", 3))
    train(ahead(1, steps=5, **changes), tmp_path / "run")
    run = train(config := ahead(2, steps=8, **changes), tmp_path / "run")

    steps = list(run.metrics())
    assert [row["staleness"] for row in steps] == [0, 1, 0, 1, 1, 0, 1, 2]
    assert sum(row["skipped"] for row in steps) > 0
    assert max(row["groups"] for row in steps) > config.sampling.prompts_per_step
    for event in current_events(run.path, "checkpoint"):
        assert event.data["drawn"] == sum(row["groups"] + row["skipped"] for row in steps[: event.step])


@real
def test_later_steps_are_sampled_during_an_update_and_a_stop_does_not_wait_for_them(
    ahead, lucky, tmp_path, monkeypatch
):
    monkeypatch.setattr("rlcore.kinds.grpo.ahead._CLOSING_SECONDS", 0.1)  # the held step never ends
    (tmp_path / "r.py").write_text(GATED)
    (tmp_path / "hold-3").touch()
    task = to_data(lucky)["tasks"][0] | {"verifier": f"{tmp_path}/r.py:right"}
    updates = []

    def listen(event):
        if event.kind == "progress" and event.data["activity"] == "Step 1: updating the model":
            wait_for((tmp_path / "grading-2").exists)
            updates.append(1)
        if event.kind == "progress" and event.data["activity"] == "Step 2: updating the model":
            wait_for((tmp_path / "grading-3").exists)
            updates.append(2)
        elif event.kind == "progress" and event.data["activity"] == "Step 3: grading" and updates == [1, 2]:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(ahead(1, tasks=[task], eval={"problems": 0}), tmp_path / "run", on_event=listen)
    [checkpoint] = current_events(tmp_path / "run", "checkpoint")
    assert (checkpoint.step, checkpoint.data["drawn"]) == (2, 8)
    assert [row["step"] for row in RunDir(tmp_path / "run").metrics()] == [1, 2]


@real
def test_an_episodes_turns_have_one_version_and_a_stop_closes_those_sampled_ahead(ahead, tmp_path):
    rows = tiny.write_rows(tmp_path / "rows.jsonl", [{"prompt": "Name lucky number."}] * 50)
    task = {"source": rows, "environment": f"{write_code(tmp_path, ASKS_AGAIN)}:Again", "max_turns": 3}
    sampling = {"prompts_per_step": 2, "group_size": 3, "max_tokens": 100}

    def stop_once_one_hangs():
        wait_for(lambda: "hanging" in notes(tmp_path))
        os.kill(os.getpid(), signal.SIGINT)

    def listen(event):
        if (event.kind, event.step) == ("step", 3):
            (tmp_path / "hang").touch()
            threading.Thread(target=stop_once_one_hangs, daemon=True).start()

    config = ahead(1, sampling, tasks=[task], eval={"problems": 0})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=listen)
    run = RunDir(tmp_path / "run")
    assert max(row["turns"] for row in run.rollouts()) > 1
    assert versions(run)[:3] == [{0}, {0}, {1}]
    assert notes(tmp_path).count("opened") == notes(tmp_path).count("closed")


def test_it_needs_a_server_and_no_teacher(vary):
    with pytest.raises(UserError, match=r"Set engine\.mode to server"):
        vary(sampling={"ahead": 1})
    with pytest.raises(UserError, match="distillation cannot sample ahead"):
        vary(kind="distill", teacher={"name": "a/b"}, engine={"mode": "server"}, sampling={"ahead": 1})


@pytest.mark.parametrize("steps", [0, 2])
def test_only_such_a_run_charts_its_staleness(steps, vary):
    config = vary(engine={"mode": "server"}, sampling={"ahead": steps})
    charts = kind_of(config).display.charts(config, {}, frozenset())["Stability and speed"]
    assert ("staleness" in [chart.key for chart in charts]) == bool(steps)


@pytest.mark.parametrize(
    ("staleness", "gap", "capped", "codes"),
    [(0, 0.1, 0.0, ["logprob_gap"]), (2, 0.1, 0.01, []), (2, 0.4, 0.1, ["too_stale"])],
)
def test_a_gap_to_older_weights_is_no_fault_of_the_samplers(staleness, gap, capped, codes):
    row = {"groups": 8, "staleness": staleness, "logprob_gap": gap, "capped_fraction": capped}
    window = Window([row | {"step": step} for step in range(5, 10)])
    assert [alert.code for rule in (logprob_gap, too_stale) if (alert := rule(window, None))] == codes
