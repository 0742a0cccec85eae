"""One step's groups, and one group's rollouts."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from webapp.runs.models import Run
from webapp.runs.summaries import header
from webapp.runs.views.query import nearest

_GROUPS_LISTED = 64


def by_step(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    step = nearest(request, "step", range(1, run.step + 1), default=run.step)
    event = run.events.filter(kind="step", step=step).first()
    if event is None:
        return render(request, "runs/rollouts.html", header(run))

    count = event.data["groups"]
    group = nearest(request, "group", range(count), default=0)
    rollouts = list(run.rollouts.filter(step=step, group=group).order_by("-advantage", "sample"))
    first = group - group % _GROUPS_LISTED
    context = {
        "step": step,
        "metrics": event.data,
        "groups": _groups(run, step, first),
        "earlier": first - 1 if first else None,
        "later": first + _GROUPS_LISTED if first + _GROUPS_LISTED < count else None,
        "group": group,
        "rollouts": rollouts,
        "prompt": next(rollout.prompt for rollout in rollouts if rollout.sample == 0),
        "tied": not any(rollout.advantage for rollout in rollouts),
    }
    return render(request, "runs/rollouts.html", header(run) | context)


def _groups(run: Run, step: int, first: int) -> list[dict[str, Any]]:
    listed = run.rollouts.filter(step=step, group__gte=first, group__lt=first + _GROUPS_LISTED)
    questions = dict(listed.filter(sample=0).values_list("group", "question"))
    rows = listed.order_by("group", "-advantage", "sample").values_list("group", "correct")
    outcomes = {group: [correct for _, correct in members] for group, members in groupby(rows, itemgetter(0))}
    return [
        {"index": index, "question": questions[index], "outcomes": marks, "correct": marks.count(True)}
        for index, marks in outcomes.items()
    ]
