"""DPO on several ranks, each with its shard of the reference."""

import pytest

from tests.support.reward_models import changed
from tests.support.runs import train

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rank", [0, 4])
def test_two_ranks_give_the_rewards_of_one(rank, preferring, tmp_path):
    config = changed(preferring, steps=2, lora={"rank": rank}, eval={"problems": 3})
    one = train(config, tmp_path / "one")
    two = train(changed(config, hardware={"cpu_processes": 2}), tmp_path / "two")
    expected = [row["chosen_score"] for row in one.evals()]
    assert any(expected)
    assert [row["chosen_score"] for row in two.evals()] == pytest.approx(expected, abs=1e-3)
