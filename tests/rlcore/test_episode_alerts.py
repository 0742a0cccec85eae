"""The alerts about episodes, given the metrics that real episodes come to."""

import random
from pathlib import Path

import pytest

from rlcore.monitoring.alerts.alarm import Detector
from rlcore.rollouts.episode_records import episode_metrics
from rlcore.rundir.events import Event
from rlcore.types import Call, Episode

GOOD, BROKEN, MALFORMED = Call("add", 2), Call("fetch", 2, "exception"), Call(None, 2, "malformed")


def episode(*calls, ending="finished"):
    return Episode((), (1,), ending, calls)


def raised(play, steps=30, right=0.5):
    """`play` gives an episode, from the step and some random numbers."""
    detector, draw, alerts = Detector(Path(), 1), random.Random(0), []
    for step in range(1, steps + 1):
        episodes = [play(step, draw) for _ in range(32)]
        endings = [each.ending for each in episodes]
        data = {
            **{"groups": 8, "rollouts": 32, "correct": round(32 * right), "non_finite": []},
            "truncated": endings.count("token_limit"),
            "unscored": endings.count("crash") + endings.count("time_limit"),
            "episodes": episode_metrics(episodes),
        }
        alerts += detector.see(Event("step", 0, data, step))
    return alerts


def test_a_model_that_is_learning_its_tools_raises_none():
    def learning(step, draw):
        fails = 0.8 / step**0.5
        calls = [
            MALFORMED if draw.random() < fails else GOOD,
            BROKEN if draw.random() < 0.5 else Call("fetch", 2),
        ]
        ending = draw.choices(["finished", "turn_limit", "token_limit", "crash"], [1, fails / 2, 0.1, 0.005])[
            0
        ]
        return episode(*calls[: draw.randrange(3)], ending=ending)

    assert raised(learning, steps=200) == []
    assert raised(lambda step, draw: episode()) == []  # an environment that only talks


def test_a_tool_that_always_fails_is_named():
    [alert] = raised(lambda step, draw: episode(GOOD, BROKEN))
    assert (alert.code, alert.subject, alert.show) == (
        "tool_failing",
        "fetch",
        {"tool": "fetch", "error": "any"},
    )


def test_use_that_rises_and_then_dies_is_noticed_unless_the_task_is_solved():
    def play(step, draw):
        return episode(*[GOOD] * (10 < step < 20))

    assert [(alert.code, alert.show) for alert in raised(play)] == [("tool_use_dying", {"tool": "(none)"})]
    assert raised(play, right=1) == []


def test_calls_that_stay_invalid():
    assert [alert.code for alert in raised(lambda step, draw: episode(MALFORMED))] == ["invalid_calls"]


@pytest.mark.parametrize(
    ("ending", "advice"),
    [
        ("turn_limit", "max_turns"),
        ("token_limit", "sampling.max_tokens"),
        ("time_limit", "episode_seconds"),
        ("crash", "explanation"),
    ],
)
def test_each_ending_has_one_alert_with_its_own_advice(ending, advice):
    alerts = raised(lambda step, draw: episode(GOOD, ending=ending if step > 10 else "finished"))
    assert [alert.severity for alert in alerts] == ["warning", "severe"]
    assert all(alert.show == {"ending": ending} and advice in alert.fix for alert in alerts)
