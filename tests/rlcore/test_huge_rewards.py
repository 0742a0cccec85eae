"""Rewards that would overflow a sum, a variance or float32."""

import math

import pytest

from rlcore.algo.advantages import MAX_REWARD, compute_advantages
from rlcore.config.sources import VerifierConfig
from rlcore.types import Problem
from rlcore.verifiers.standalone import grade_responses
from tests import tiny
from tests.support.runs import train


@pytest.mark.parametrize(
    ("weight", "huge", "usable"), [(1, ["1e308", "-1e39", "10**400"], "-1e15"), (1e300, ["1", "1e10"], "0")]
)
def test_it_is_an_error_score_that_says_why(tmp_path, weight, huge, usable):
    (tmp_path / "r.py").write_text("def reward(completions): return [eval(text) for text in completions]")
    config = VerifierConfig(name=f"{tmp_path}/r.py:reward", weight=weight)
    *refused, kept = grade_responses(config, [(Problem("Why?", ""), text) for text in (*huge, usable)])
    assert {(each["score"], each["status"]) for each in refused} == {(None, "error")}
    assert all("too large to train on" in each["explanation"] for each in refused)
    assert kept["score"] == float(usable)


def test_a_tasks_own_reward_is_bounded_too():
    config = tiny.config(tasks=[{"source": "sum_digits", "reward_correct": 1e308}])
    rollouts = compute_advantages(
        tiny.group([tiny.rollout(value=value) for value in (1, 1, 0)]), config
    ).rollouts
    assert [rollout.left_out for rollout in rollouts] == ["unscored", "unscored", "tied"]
    assert "too large to train on" in rollouts[0].score.explanation


def test_a_run_trains_on_the_largest_reward_and_leaves_out_a_larger(tmp_path):
    (tmp_path / "r.py").write_text(
        f"def reward(completions): return [(1e308, {MAX_REWARD}, {-MAX_REWARD}, 1e308)[i % 4] "
        "for i in range(len(completions))]"
    )
    config = tiny.config(
        model={"name": str(tiny.save(tmp_path / "model", tiny.model()))},
        tasks=[{"source": "sum_digits", "verifier": f"{tmp_path}/r.py:reward"}],
        algorithm={"advantage": "centered", "mask_truncated": False},
        sampling={"max_tokens": 4},
        steps=2,
    )
    run = train(config, tmp_path / "run")
    assert [0 < step["grad_norm"] < math.inf for step in run.metrics()] == [True, True]
    assert {row["reward"] for row in run.rollouts()} == {None, MAX_REWARD, -MAX_REWARD}
