"""Whole runs on tiny models, and the run directory that they leave."""

import json
import math
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlcore import RunDir, UserError
from rlcore.algo.advantages import compute_advantages
from rlcore.rollouts.records import Update, step_metrics
from rlcore.rundir import current_events
from rlcore.rundir.recorder import Recorder, claim_directory
from tests import tiny
from tests.support.runs import interrupt_at, train, untimed


def test_the_model_learns_and_the_verdict_says_so(trained):
    metrics, verdict = list(trained.metrics()), trained.verdict()
    assert [row["step"] for row in metrics] == list(range(1, 11))
    assert sum(row["reward"] for row in metrics[-3:]) > sum(row["reward"] for row in metrics[:3]) + 0.3
    assert (verdict["conclusion"], verdict["n"], verdict["final"]) == ("better", 50, True)
    assert sum(verdict["gain_by"].values()) == verdict["fixed"] - verdict["broken"]
    assert sorted({row["step"] for row in trained.evals()}) == [0, 5, 10]


def test_sampler_and_trainer_agree_after_every_update(trained):
    assert all(0 <= row["logprob_gap"] < 1e-4 for row in trained.metrics())


def test_metrics_count_every_rollout_and_no_problem_comes_twice(trained):
    rollouts = list(trained.rollouts())
    for metrics in trained.metrics():
        rows = [row for row in rollouts if row["step"] == metrics["step"]]
        assert (metrics["rollouts"], metrics["correct"]) == (24, sum(row["correct"] for row in rows))
        assert metrics["reward"] == pytest.approx(sum(row["reward"] for row in rows) / 24)
    assert len({row["problem_id"] for row in rollouts} - {row["problem_id"] for row in trained.evals()}) == 40
    assert {row["segments"][0]["policy_version"] - row["step"] for row in rollouts} == {-1}
    assert {row["trainer_logprobs"] is None for row in rollouts if row["advantage"]} == {False}


def test_recorded_logprobs_are_the_starting_models_at_the_runs_temperature(trained, lucky):
    model = AutoModelForCausalLM.from_pretrained(lucky.model.name)
    for row in (row for row in trained.rollouts() if row["step"] == 1):
        expected = tiny.plain_logprobs(model, row["prompt_ids"], row["token_ids"], 0.9)
        assert row["logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_saved_model_loads_and_gives_the_last_evaluations_answers(trained):
    model = AutoModelForCausalLM.from_pretrained(trained.model_path)
    tokenizer = AutoTokenizer.from_pretrained(trained.model_path)
    prompt = next(trained.rollouts())["prompt_ids"]
    reply = model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0, len(prompt) :]
    assert (
        tokenizer.decode(reply, skip_special_tokens=True) == list(trained.evals())[-1]["text"] == "Answer: 7"
    )
    assert tokenizer.chat_template == tiny.CHAT_TEMPLATE
    assert "rollscope" not in (trained.model_path / "config.json").read_text()


@pytest.fixture(scope="module")
def alone(vary, tmp_path_factory):
    config = vary(
        steps=5,
        checkpoint={"every": 2},
        eval={"every": 1},
        algorithm={"kl_weight": 0.1},
        groups={"refill_tries": 1},
    )
    return train(config, tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize(
    ("stopped_at", "steps_left"),
    [(("eval", 1), [1, 2, 3, 4, 5]), (("eval", 3), [3, 4, 5]), (("eval", 4), [5]), (("checkpoint", 5), [])],
)
def test_a_resumed_run_is_the_run_left_alone(stopped_at, steps_left, alone, tmp_path):
    config = alone.config
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "resumed", on_event=interrupt_at(*stopped_at))
    assert RunDir(tmp_path / "resumed").verdict()["final"] is False
    with (tmp_path / "resumed/attempts/1/events.jsonl").open("ab") as events:
        events.write(b'{"kind": "step", "ti')
    steps = []
    resumed = train(
        config, tmp_path / "resumed", on_event=lambda e: e.kind == "step" and steps.append(e.step)
    )
    assert steps == steps_left
    assert untimed(resumed) == untimed(alone)
    assert (list(resumed.rollouts()), list(resumed.evals())) == (list(alone.rollouts()), list(alone.evals()))
    assert (resumed.model_path / "model.safetensors").read_bytes() == (
        alone.model_path / "model.safetensors"
    ).read_bytes()
    assert [path.name for path in resumed.path.glob("**/*.pt")] == ["checkpoint-5.pt"]


def test_a_run_is_not_resumed_on_changed_data_and_the_refusal_loses_nothing(vary, lucky, tmp_path):
    source = shutil.copy(lucky.tasks[0].source, tmp_path / "a.jsonl")
    config = vary(tasks=[{"source": str(source)}])
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=interrupt_at("step", 2))
    source.write_text(source.read_text().replace("lucky", "happy"))
    with pytest.raises(UserError, match="has changed"):
        train(config, tmp_path / "run")
    assert len(list(RunDir(tmp_path / "run").metrics())) == 2


def test_a_finished_run_is_left_alone_and_another_config_is_refused(trained, lucky, vary):
    events = []
    train(lucky, trained.path, on_event=events.append)
    assert events == []
    with pytest.raises(UserError, match="seed is 0 there and 1 here"):
        train(vary(seed=1), trained.path)


def test_a_mistake_can_be_corrected_in_the_same_directory(vary, tmp_path):
    with pytest.raises(UserError, match="neither a folder nor a hub id"):
        train(vary(model={"name": "/no/such/model"}), tmp_path)
    run = train(vary(steps=1, eval={"problems": 0}), tmp_path)
    assert (run.finished, run.config.steps, run.verdict()) == (True, 1, None)


def test_a_directory_in_use_or_with_other_files_is_refused(lucky, tmp_path):
    with claim_directory(tmp_path / "run", lucky), pytest.raises(UserError, match="Another process"):
        train(lucky, tmp_path / "run")
    with pytest.raises(UserError, match="holds other files"):
        train(lucky, tmp_path)


def test_running_out_of_memory_is_explained_and_keeps_the_steps(lucky, tmp_path):
    events = []

    def hog(event):
        events.append(event)
        if (event.kind, event.step) == ("step", 2):
            torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(UserError, match="ran out of memory"):
        train(lucky, tmp_path, on_event=hog)
    assert (events[-1].kind, events[-1].data["status"]) == ("end", "failed")
    assert len(list(RunDir(tmp_path).metrics())) == 2


def test_refilling_replaces_dropped_groups_a_bounded_number_of_times(vary, tmp_path):
    run = train(
        vary(steps=6, groups={"refill_tries": 2}, sampling={"group_size": 2}, eval={"problems": 0}), tmp_path
    )
    for row in run.metrics():
        assert row["rollouts"] == 2 * row["groups"] <= 2 * 4 * 3
        assert row["groups"] - row["tied_groups"] <= 4
    assert any(row["groups"] > 4 and row["groups"] - row["tied_groups"] == 4 for row in run.metrics())


@pytest.mark.parametrize("architecture", ["gpt2", "mamba", "bloom"])
def test_base_models_train_and_the_run_says_how(architecture, tmp_path):
    config = tiny.config(
        steps=2,
        model={"name": str(tiny.save(tmp_path / "model", tiny.model(architecture), chat=False))},
        sampling={"prompts_per_step": 2, "group_size": 2, "max_tokens": 4},
        groups={"drop_tied": False},
        algorithm={"entropy_bonus": 0.1},
        eval={"problems": 2},
    )
    events = []
    run = train(config, tmp_path / "run", on_event=events.append)
    notices = " ".join(event.data["message"] for event in events if event.kind == "notice")
    assert "plain text" in notices
    assert ("unshared path" in notices) == (architecture == "bloom")
    assert [row["updates"] for row in run.metrics()] == [1, 1]


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", "bfloat16"),
        pytest.param("cuda", "auto", marks=pytest.mark.cuda),
        pytest.param(
            "mps",
            "auto",
            marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device"),
        ),
    ],
)
def test_it_learns_on_other_devices_and_precisions(device, dtype, vary, tmp_path):
    run = train(vary(model={"device": device, "dtype": dtype}), tmp_path)
    assert run.verdict()["conclusion"] == "better"
    assert max(row["logprob_gap"] for row in run.metrics()) < 0.03
    [ready] = current_events(run.path, "ready")
    untaken = {name for name, reason in ready.data["fast_paths"].items() if reason}
    assert untaken == ({"compiled layers", "compiled decoding"} if device == "cuda" else set())


def test_non_finite_numbers_and_unstorable_text_are_recorded_safely(lucky, tmp_path):
    groups = [compute_advantages(tiny.group([tiny.rollout(), tiny.rollout(value=None)]), lucky)]
    metrics = step_metrics(groups, Update(1e-6, losses=[math.nan], grad_norms=[math.inf]), 1.0, 1.0)
    with claim_directory(tmp_path, lucky) as run:
        Recorder(tmp_path).record("step", metrics, 1, [{"text": "a\x00b\ud800"}])
    [row] = run.metrics()
    assert (row["loss"], row["non_finite"], row["unscored"], row["updates"]) == (
        None,
        ["loss", "grad_norm"],
        1,
        0,
    )
    assert list(run.rollouts()) == [{"text": "a\ufffdb\ufffd"}]


def test_a_newer_or_damaged_directory_is_named_as_such(trained, tmp_path):
    copy = shutil.copytree(trained.path, tmp_path / "copy")
    (copy / "attempts/1/rows.jsonl").write_text("")
    with pytest.raises(UserError, match="damaged"):
        list(RunDir(copy).rollouts())
    (copy / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer Rollscope"):
        RunDir(copy)
