"""Episodes on real vLLM."""

import pytest

from tests.engines.rigs import FORMS
from tests.support.episodes import assert_token_exact, call, episode_config
from tests.support.runs import train

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm")]


def test_episodes_are_token_exact_on_colocated_vllm(tmp_path):
    turns = {call("calculator", expression="3+4"): 3, "Answer: 7": 1, "Answer: 3": 1}
    config = episode_config(tmp_path, turns, {"tools": ["calculator"]}, steps=2, engine=FORMS["colocated"])
    run = train(config, tmp_path / "run")

    assert_token_exact([row for row in run.rollouts() if row["step"] == 1], config.model.name)
    assert all(step["episodes"]["turns"] > 1 and step["logprob_gap_max"] < 1e-3 for step in run.metrics())
