import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.algo.advantages import compute_advantages, group_advantages
from tests import tiny


def weighed(rollouts, field, **tables):
    config = tiny.config(sampling={"max_tokens": 100}, **tables)
    return [getattr(rollout, field) for rollout in compute_advantages(tiny.group(rollouts), config).rollouts]


def of_length(length, value=1.0):
    return tiny.rollout((5,) * length, value)


@pytest.mark.parametrize("kind", ["standardized", "centered"])
@given(reward=st.floats(-10, 10), size=st.integers(1, 16))
def test_tied_rewards_give_exactly_zero(kind, reward, size):
    assert group_advantages([0.35] * 8, kind) == [0.0] * 8
    assert group_advantages([reward] * size, kind) == [0.0] * size


@given(st.lists(st.integers(-20, 20).map(lambda n: n / 10), min_size=2, max_size=16))
def test_advantages_sum_to_zero_and_keep_the_order(rewards):
    values = group_advantages(rewards, "standardized")
    assert sum(values) == pytest.approx(0, abs=1e-9)
    assert sorted(values) == [value for _, value in sorted(zip(rewards, values, strict=True))]


def test_the_deviation_is_the_samples():
    assert group_advantages([1, -1], "standardized") == pytest.approx([0.70711, -0.70711], abs=1e-5)


def test_an_unscored_rollout_is_outside_the_baseline():
    rollouts = [tiny.rollout(value=value) for value in (0, 0, None)]
    assert weighed(rollouts, "reward") == [-1, -1, None]
    assert weighed(rollouts, "advantage") == [0, 0, 0]
    assert weighed(rollouts, "left_out") == ["tied", "tied", "unscored"]
    assert weighed([*rollouts[1:], tiny.rollout()], "advantage", algorithm={"preset": "dr_grpo"}) == [
        -1,
        0,
        1,
    ]


def test_sum_digits_pays_its_bonus_only_when_right_and_in_format():
    rollouts = [
        tiny.rollout(value=value, formatted=formatted) for value in (1, 0) for formatted in (True, False)
    ]
    assert weighed(rollouts, "reward", tasks=[{"source": "sum_digits"}]) == [1.2, 1, -1, -1]


def test_short_completions_are_left_out():
    rollouts = [of_length(7), of_length(8), of_length(9, 0)]
    tables = {"groups": {"min_tokens": 8}, "algorithm": {"preset": "dr_grpo"}}
    assert weighed(rollouts, "left_out", **tables) == ["too_short", None, None]
    assert weighed(rollouts, "advantage", **tables) == [0, 1, -1]


def test_a_solved_group_is_pushed_to_be_shorter():
    rollouts, rule = [of_length(length) for length in (10, 50, 75, 100)], {"shorten_when_solved": True}
    assert weighed(rollouts, "reward", groups=rule) == [1, 1, 0.5, 0]
    assert weighed([*rollouts, of_length(5, 0)], "reward", groups=rule) == [1, 1, 1, 1, -1]
    assert weighed(rollouts, "reward") == [1, 1, 1, 1]


def test_the_overlong_penalty_grows_over_the_last_stretch():
    rollouts = [of_length(length) for length in (80, 90, 100)]
    assert weighed(rollouts, "reward", algorithm={"overlong_tokens": 20}) == [1, 0.5, 0]
