"""What the pages and the live feed both show of a run."""

from itertools import groupby
from operator import attrgetter
from statistics import fmean
from typing import Any

from django.db.models import F

from webapp.pages.run.alerts import alerts_of
from webapp.runs.evaluations import evaluations_of
from webapp.runs.models import BEST_FIRST, Run
from webapp.scheduler.plan import turn_of
from webapp.scheduler.resuming import on_resuming

_LATEST_GROUPS = 8
_EXPORTS = {
    "grpo": [("metrics", "Metrics"), ("rollouts", "Rollouts"), ("evals", "Evaluation answers and notes")],
    "eval": [("evals", "Evaluation answers and notes")],
    "reward_model": [("metrics", "Metrics"), ("evals", "Evaluated pairs and notes")],
}


def header(run: Run) -> dict[str, Any]:
    notices = run.events.filter(kind="notice").order_by("seq").values_list("data", flat=True)
    return {
        "run": run,
        "verdict": run.evaluation and run.evaluation["verdict"],
        "scored": run.scored,
        "exports": _EXPORTS[run.config.kind],
        "alerts": alerts_of(run),
        "seconds_left": _seconds_left(run),
        "notices": list(dict.fromkeys(notice["message"] for notice in notices)),  # a resumed run repeats them
        "turn": turn_of(run),
        "on_resuming": on_resuming(run) if run.resumable else "",
    }


def sidebar(run: Run) -> tuple[str, dict[str, Any]]:
    """The template and context of what the overview shows beside its charts."""
    if run.config.ranks_pairs:
        return "run/_mistakes.html", {"run": run, **_worst_mistakes(run)}
    return "run/_latest.html", {"run": run, "groups": latest_groups(run), "scored": run.scored}


def sidebar_version(run: Run) -> tuple[int, bool]:
    evaluations = run.events.filter(kind__in=("eval", "set"))
    return evaluations.count() if run.config.ranks_pairs else run.step, run.active


def _worst_mistakes(run: Run) -> dict[str, Any]:
    """Of the evaluation that the header leads with."""
    for name, steps in evaluations_of(run).items():
        wrong = run.answers.filter(set=name, step=max(steps), correct=False)
        worst = wrong.order_by(F("chosen_score") - F("rejected_score"), "problem_id")[:_LATEST_GROUPS]
        return {"ranked": {"step": max(steps)}, "mistakes": worst}
    return {}


def latest_groups(run: Run) -> list[dict[str, Any]]:
    """The last step's first groups, each with its best and its worst rollout."""
    rollouts = run.rollouts.filter(step=run.step, group__lt=_LATEST_GROUPS).order_by(
        "group", BEST_FIRST, "sample"
    )
    groups = [list(members) for _, members in groupby(rollouts.defer("prompt"), attrgetter("group"))]
    return [
        {
            "task": members[0].task,
            "outcomes": [rollout.correct for rollout in members],
            "correct": sum(bool(rollout.correct) for rollout in members),
            "best": members[0],
            "shown": [members[0], members[-1]] if members[-1].advantage else [members[0]],
        }
        for members in groups
    ]


def _seconds_left(run: Run) -> float | None:
    if run.status != Run.Status.RUNNING or not 0 < run.step < run.config.steps:
        return None
    recent = run.events.filter(kind="step").order_by("-seq").values_list("data", flat=True)[:10]
    steps, every = run.config.steps, run.config.eval.every
    seconds = fmean([metrics["seconds"] for metrics in recent] or [0]) * (steps - run.step)
    if run.evaluation:
        evaluations = 1 + ((steps - 1) // every - run.evaluation["step"] // every if every else 0)
        seconds += evaluations * run.evaluation["seconds"]
    latest = {
        data["set"]: data for data in run.events.filter(kind="set", step=0).values_list("data", flat=True)
    }
    for label, each in zip(run.config.set_labels, run.config.eval.sets, strict=True):
        own = every if each.every is None else each.every
        evaluations = 1 + ((steps - 1) // own - run.step // own if own else 0)
        seconds += evaluations * latest.get(label, {}).get("seconds", 0)
    return seconds
