"""The recipes on a real model from the hub."""

import pytest

from rlcore import RunDir
from tests.support.judge_server import judge_server
from tests.support.system import rollscope

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def train(recipe, out, *overrides, **environment):
    flags = [part for override in overrides for part in ("--set", override)]
    result = rollscope("train", recipe, "--out", out, *flags, HF_HUB_OFFLINE="0", **environment)
    assert result.returncode == 0, result.stderr
    return RunDir(out)


def test_quickstart_gains_twenty_points(tmp_path):
    run = train("quickstart", tmp_path, "eval.every=0")
    verdict = run.verdict()
    assert verdict["n"] >= 200
    assert verdict["after"] - verdict["before"] >= 0.2
    assert verdict["p_value"] < 0.01
    assert [alert["code"] for alert in run.alerts() if alert["severity"] != "info"] == []
    assert max(row["logprob_gap"] for row in run.metrics()) < 1e-3


def test_a_few_supervised_steps_teach_the_calls_that_grpo_then_samples(tmp_path):
    start = ["steps=8", "rows_per_step=2", 'settings=["eval.problems=0", "checkpoint.every=0"]']
    small = ["steps=1", "eval.problems=0", "sampling.prompts_per_step=1", "checkpoint.every=0"]
    run = train("tools", tmp_path, *small, *(f"supervised_start.{each}" for each in start))
    [step] = run.metrics()
    assert step["episodes"]["tools"]["price"]["calls"] >= 4
    assert step["logprob_gap"] < 1e-3


@pytest.mark.parametrize("recipe", ["sum-digits", "arithmetic-chain"])
def test_the_published_recipes_run_on_the_small_model(recipe, tmp_path):
    small = ["model.name=HuggingFaceTB/SmolLM2-135M-Instruct", "sampling.prompts_per_step=1"]
    run = train(recipe, tmp_path, *small, "steps=1", "eval.problems=2", "sampling.max_tokens=64")
    assert [row["rollouts"] for row in run.metrics()] == [8]
    assert any(row["formatted"] for row in run.rollouts())


def test_the_base_model_trains_on_a_mix_of_four(tmp_path):
    with judge_server(lambda request: f"Grade: {1 + len(request.text) % 10}") as judge:
        small = ["steps=1", "eval.problems=4", "sampling.prompts_per_step=4", "sampling.group_size=4"]
        run = train("rlzero-mix", tmp_path, *small, "sampling.max_tokens=24", **judge.environment)
    assert set(run.verdict()["tasks"]) == {"math", "code", "instructions", "judged"}
    assert [(row["updates"], row["unscored"]) for row in run.metrics()] == [(1, 0)]
