"""Checks what will decide whether a source's answers are correct, and says so."""

from collections.abc import Iterator

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL
from rlcore.config.tasks import TaskConfig
from rlcore.plugins import is_python
from rlcore.preflight.findings import Finding
from rlcore.tasks.assignment import Assignment
from rlcore.verifiers.grader import describe_deciders


def check_deciders(config: RunConfig, task: Assignment) -> Iterator[Finding]:
    if len(task.verifiers) > 1 or is_python(task.verifiers[0].name):
        fix = "Nothing to fix."
        if not task.decider:
            fix = "For an accuracy, give the task a threshold."
        if task.verifiers[1:]:
            fix = "To choose what says that an answer is right, turn on that verifier's decides."
        yield Finding(
            "info",
            "verdict_measure",
            f"{task.label}: {describe_deciders(task.verifiers)}",
            fix,
            f"{task.key}.verifiers.0.decides" if task.config.verifiers else f"{task.key}.threshold",
        )
    if config.steps and not any(each.weight for each in task.verifiers):
        message = f"With every weight at 0, each reward of {task.label} is 0."
        yield Finding(
            "error", "useless_weight", message, "Use a weight above 0.", f"{task.key}.verifiers.0.weight"
        )
    for place, each in enumerate(task.verifiers):
        if not each.decides or each.is_reward:
            continue
        if config.steps and each.weight < 0:
            message = f"A weight of {each.weight:g} on {each.name} trains {task.label} towards wrong answers."
            key = f"{task.key}.verifiers.{place}.weight"
            yield Finding("error", "useless_weight", message, "Use a weight above 0.", key)
        if each.threshold is not None and each.threshold <= 0:
            message = (
                f"With a threshold of {each.threshold:g}, every answer to {task.label} counts as correct."
            )
            fix = "Use a threshold above 0, and at most 1."
            yield Finding("error", "useless_threshold", message, fix, f"{task.key}.threshold")
    if not task.decider and [each.name for each in task.verifiers] != [REWARD_MODEL]:
        yield from _check_needs_a_decider(config, task)


def _check_needs_a_decider(config: RunConfig, task: Assignment) -> Iterator[Finding]:
    is_task = isinstance(task.config, TaskConfig)
    settings = {
        f"{task.key}.threshold": task.config.threshold is not None,
        f"{task.key}.format_bonus": getattr(task.config, "format_bonus", 0),
        "groups.shorten_when_solved": is_task and config.groups.shorten_when_solved,
    }
    for key in (key for key, is_set in settings.items() if is_set):
        message = f"No verifier of {task.label} decides what is correct, so {key} does nothing for it."
        yield Finding("warning", "idle_settings", message, "Turn on decides for one of them.", key)
