"""The recipes on a real model from the hub."""

import pytest

from rlcore import RunDir
from tests.system import rollscope

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def train(recipe, out, *overrides):
    flags = [part for override in overrides for part in ("--set", override)]
    result = rollscope("train", recipe, "--out", out, *flags, HF_HUB_OFFLINE="0", OMP_NUM_THREADS="2")
    assert result.returncode == 0, result.stderr
    return RunDir(out)


def test_quickstart_gains_twenty_points(tmp_path):
    run = train("quickstart", tmp_path)
    verdict = run.verdict()
    assert verdict["n"] >= 200
    assert verdict["after"] - verdict["before"] >= 0.2
    assert verdict["p_value"] < 0.01
    assert max(row["logprob_gap"] for row in run.metrics()) < 1e-3


@pytest.mark.parametrize("recipe", ["sum-digits", "arithmetic-chain"])
def test_the_published_recipes_run_on_the_small_model(recipe, tmp_path):
    small = ["model.name=HuggingFaceTB/SmolLM2-135M-Instruct", "sampling.prompts_per_step=2"]
    run = train(recipe, tmp_path, *small, "steps=1", "eval.problems=4")
    assert [row["rollouts"] for row in run.metrics()] == [16]
    assert any(row["formatted"] for row in run.rollouts())
