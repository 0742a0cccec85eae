"""How the dashboard shows a run that was converted from another trainer's logs: only what those hold."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds import grpo
from rlcore.kinds.display import LEARNING_RATE, Chart, Sections, held_out_answers

_OF_ROLLOUTS = [
    Chart(
        "tied_fraction",
        "Tied groups",
        "Share of groups whose rewards are all equal, and so teach nothing. Should stay low.",
        format=".0%",
    ),
    Chart("characters", "Characters", "Mean length of a logged completion. Should be steady.", format=",.0f"),
    Chart(
        "repetitive",
        "Repetition",
        "Share of completions that end in a loop. Should stay near 0.",
        per_rollout=True,
        format=".0%",
        extra=True,
    ),
]
_OF_THE_TRAINER = [
    Chart(
        "truncated_fraction",
        "Truncation",
        "Share of rollouts cut off at the token limit. Should stay low, or fall.",
        format=".0%",
        extra=True,
    ),
    replace(LEARNING_RATE, healthy="As the trainer's schedule sets it.", extra=True),
    Chart("seconds", "Step time", "Seconds in a step. Should be steady.", extra=True),
]


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    logs, (task,) = ready.get("logs", {}), config.task_labels
    ours = grpo.DISPLAY.sections(config)
    usual = [replace(c, empty="") for c in chain(*ours.values()) if c.kind == "step" and not c.stacked]
    charts = [
        chart for chart in (*usual, *_OF_ROLLOUTS, *_OF_THE_TRAINER) if chart.key in logs.get("curves", ())
    ]
    if "length" in logs.get("curves", ()):
        shown = {"length": True, "characters": False}
        charts = [replace(c, extra=not shown[c.key]) if c.key in shown else c for c in charts]
    learning = [chart for chart in charts if chart.key in ("reward", "correct")]
    stability = [chart for chart in charts if chart not in learning]
    if len(logs.get("parts", ())) > 1:
        healthy = "Each one's mean, after its weight. Beware of one rising while the others do not."
        learning.append(
            Chart("", "Reward parts", healthy, within=("tasks", task, "reward_parts"), id="parts")
        )
    if config.eval.problems:
        learning.append(held_out_answers(config, scored))
    further = [
        Chart(
            "", name, f"As {task} logged it.", within=("logged",), only=name, id=f"logged-{index}", extra=True
        )
        for index, name in enumerate(logs.get("logged", ()))
    ]
    return {"Learning": learning, "Stability and speed": [*stability, *further]}


DISPLAY = replace(
    grpo.DISPLAY,
    template="kinds/imported.html",
    tabs={
        route: title
        for route, title in grpo.DISPLAY.tabs.items()
        if route not in ("run-model", "run-settings")
    },
    charts=_charts,
    compared=("reward", "correct", "accuracy", "entropy", "length", "tied_fraction"),
    compared_by_score=("reward", "score", "length", "entropy", "tied_fraction"),
    takes_questions=False,
)
