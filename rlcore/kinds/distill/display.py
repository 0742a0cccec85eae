"""How the dashboard shows a distillation: as a GRPO run, led by the KL to the teacher."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.verifiers import TEACHER
from rlcore.kinds import grpo
from rlcore.kinds.display import Chart, Sections, by_task

_GRPO = grpo.GRPO.display
_KL = Chart(
    "teacher_kl",
    "KL to the teacher",
    "Reverse KL in nats a token, on each step's new problems. Should fall, and level off above 0.",
)
_HELD_OUT_KL = Chart(
    "teacher_kl",
    "Held-out KL to the teacher",
    "The same on held-out problems, with 95% intervals. Trust this one.",
    kind="eval",
    id="held-out-kl",
    empty="This run holds out no problems.",
)
_HEALTHY = {
    "correct": "Share of sampled answers that are right. Should rise towards the teacher's.",
    "entropy": "Should move towards the teacher's. A climb while the KL rises is divergence.",
}


def _graded_by_teacher(config: RunConfig, scored: frozenset[str]) -> set[str]:
    """The labels. Auto leads by a score only as the teacher, or as a set that follows a task's reward."""
    tasks = dict(zip(config.task_labels, config.tasks, strict=True))
    sets = dict(zip(config.set_labels, config.eval.sets, strict=True))
    own = {label for label, task in tasks.items() if task.all_verifiers[0].name in (TEACHER, "auto")}
    names = (TEACHER,) if scored & (tasks.keys() - own) else (TEACHER, "auto")
    return (own | {label for label, each in sets.items() if each.all_verifiers[0].name in names}) & scored


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    by_teacher = _graded_by_teacher(config, scored)
    has_verifier = not by_teacher.issuperset(config.task_labels)

    def adapted(chart: Chart) -> Chart:
        if chart.kind == "set" and chart.set in by_teacher:
            return replace(chart, key=_KL.key, healthy="Reverse KL to the teacher. Should fall.")
        if chart.key == "loss":
            return replace(
                chart, healthy="Follows the KL to the teacher, with any reward mixed in.", extra=True
            )
        if chart.id in ("", chart.key) and chart.key in _HEALTHY:
            return replace(chart, healthy=_HEALTHY[chart.key])
        is_idle = chart.key == "reward" and chart.kind == "step" and not config.teacher.reward_weight
        return replace(chart, extra=True) if is_idle or chart.key == "use" else chart

    sections = {
        title: list(map(adapted, charts)) for title, charts in _GRPO.charts(config, ready, scored).items()
    }
    tasks = by_task(config, _KL, "Each should fall. A task that stays high is beyond the model.")
    if has_verifier:
        return sections | {"Learning": [_KL, *sections["Learning"]], "Tasks": [*tasks, *sections["Tasks"]]}
    return sections | {"Learning": [_KL, _HELD_OUT_KL], "Tasks": [*tasks, *by_task(config, _HELD_OUT_KL)]}


DISPLAY = replace(
    _GRPO,
    template="kinds/distill.html",
    charts=_charts,
    compared=("teacher_kl", "correct", "accuracy", "entropy", "length"),
    compared_by_score=("teacher_kl", "held-out-kl", "score", "length", "entropy"),
)
