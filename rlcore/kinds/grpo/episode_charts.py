"""The charts of a run whose tasks have tools, an environment or an agent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import Chart
from rlcore.rundir.transcript import ENDINGS

_STEP, _TOOLS, _COUNT = ("episodes",), ("episodes", "tools"), ("episodes", "count")
_NO_CALLS = "No tool has been called."
EPISODES = [
    Chart(
        "",
        "Turns",
        "Mean turns in an episode. Should settle at what the task needs, clear of the turn limit.",
        within=_STEP,
        only="turns",
        id="turns",
    ),
    Chart(
        "calls",
        "Calls of each tool",
        "Mean calls in an episode. Should not fall to 0 for a tool that the task needs.",
        within=_TOOLS,
        count_in=_COUNT,
        empty=_NO_CALLS,
    ),
    Chart(
        "errors",
        "Errors of each tool",
        "Share of its calls that fail or have wrong arguments. Should fall; near 100%, it may be broken.",
        within=_TOOLS,
        per="calls",
        format=".0%",
        empty=_NO_CALLS,
    ),
    Chart(
        "",
        "Endings",
        "Share of episodes. Nearly all should finish. A crash or the time limit leaves one unscored.",
        within=(*_STEP, "endings"),
        count_in=_COUNT,
        order=tuple(ENDINGS),
        format=".0%",
        id="endings",
    ),
    Chart(
        "",
        "Tool use",
        "Share of episodes in which a call reached a tool. Should near 100% where the task needs one.",
        within=_STEP,
        only="calling",
        count_in=_COUNT,
        format=".0%",
        id="calling",
    ),
    Chart(
        "",
        "Invalid calls",
        "Per episode: malformed, of an unknown tool or with wrong arguments. Should fall to 0.",
        within=_STEP,
        only="invalid_calls",
        count_in=_COUNT,
        id="invalid-calls",
    ),
    Chart(
        "",
        "Longest wait",
        "Seconds that the slowest episode spent outside the model. Should stay far below its time limit.",
        within=_STEP,
        only="waiting_seconds",
        extra=True,
        id="waiting",
    ),
    Chart(
        "",
        "Branches",
        "Per episode. It is 1 unless a template or an agent rewrites the context, which costs tokens.",
        within=_STEP,
        only="branches",
        extra=True,
        id="branches",
    ),
]
_OF_CALLS = ("calls", "errors", "calling", "invalid-calls")
# Those that a comparison of runs opens with, and their words there, where a run's tools are one curve.
COMPARED: dict[str, dict[str, Any]] = {
    "turns": {},
    "calls": {"title": "Tool calls", "healthy": "Mean calls in an episode, of all its tools."},
    "errors": {"title": "Tool errors", "healthy": "Share of the calls that fail or have wrong arguments."},
}
_REWORDED = {
    "length": {"healthy": "Mean tokens that the model wrote, over all its turns. Results are not counted."},
    "unscored": {
        "title": "Unscored",
        "healthy": "Share of rollouts lost to a crash, the time limit or a failing verifier. Should be 0.",
    },
}


def episode_charts(config: RunConfig, ready: Mapping[str, Any]) -> list[Chart]:
    """None for single answers, and none about calls for environments that turn out to have no tools."""
    played = {
        label: task
        for label, task in zip(config.task_labels, config.tasks, strict=True)
        if task.episode_parts
    }
    offers = {label: used.get("episodes", {}) for label, used in ready.get("tasks", {}).items()}
    may_call = any(task.agent or offers.get(label, {}).get("tools", True) for label, task in played.items())
    return [chart for chart in EPISODES if played and (may_call or (chart.id or chart.key) not in _OF_CALLS)]


def for_episodes(chart: Chart) -> Chart:
    """One of the usual charts, in words that are true of episodes."""
    return replace(chart, **_REWORDED.get(chart.key, {}))  # type: ignore[arg-type]
