"""One step's groups, and one group's rollouts."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from django.core.paginator import Paginator
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from webapp.pages.query import nearest, pin
from webapp.pages.run.shading import shading
from webapp.pages.run.summaries import header
from webapp.runs.models import BEST_FIRST, Run
from webapp.runs.rows import add_prefills

_GROUPS_LISTED = _ROLLOUTS_SHOWN = 64


def by_step(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if "rollouts" not in run.display.tabs:
        return redirect("evaluation", pk)
    step = nearest(request, "step", range(1, run.step + 1), default=run.step)
    # Another trainer may have logged rollouts at only some steps.
    steps = run.rollouts.order_by("step").values_list("step", flat=True)
    step = steps.filter(step__gte=step).first() or steps.last() or step
    event = run.events.filter(kind="step", step=step).first()
    if event is None or not event.data["rollouts"]:
        return render(request, "run/rollouts.html", header(run))

    pin(request, step=step)
    count = event.data["groups"]
    group = nearest(request, "group", range(count), default=0)
    members = run.rollouts.filter(step=step, group=group).order_by(BEST_FIRST, "sample")
    alone = nearest(request, "sample", range(members.count()), default=-1)
    shown = members if alone < 0 else members.filter(sample=alone)
    page = Paginator(shown.defer("searched"), _ROLLOUTS_SHOWN).get_page(request.GET.get("page"))
    rollouts = list(page)
    add_prefills(run, rollouts)
    token = nearest(request, "token", range(max(rollout.length or 0 for rollout in rollouts) or 1), default=0)
    first = group - group % _GROUPS_LISTED
    context = {
        "step": step,
        "previous_step": steps.filter(step__lt=step).last(),
        "next_step": steps.filter(step__gt=step).first() or (step + 1 if run.active else None),
        "metrics": event.data,
        "groups": _groups(run, step, first),
        "earlier": first - 1 if first else None,
        "later": first + _GROUPS_LISTED if first + _GROUPS_LISTED < count else None,
        "group": group,
        "rollouts": rollouts,
        "page": page,
        "alone": alone >= 0,
        "texts": len(rollouts) + 1,
        "shading": shading(run, rollouts, request.GET.get("shade", ""), token),
        "prompt": members.values_list("prompt", flat=True).get(sample=0),
        "tied": not any(members.values_list("advantage", flat=True)),
    }
    return render(request, "run/rollouts.html", header(run) | context)


def _groups(run: Run, step: int, first: int) -> list[dict[str, Any]]:
    listed = run.rollouts.filter(step=step, group__gte=first, group__lt=first + _GROUPS_LISTED)
    questions = dict(listed.filter(sample=0).values_list("group", Left("question", 200)))
    rows = listed.order_by("group", BEST_FIRST, "sample").values("group", "task", "correct", "reward")
    groups = {group: list(members) for group, members in groupby(rows, itemgetter("group"))}
    return [
        {
            "index": index,
            "question": questions[index],
            "task": members[0]["task"],
            "outcomes": [each["correct"] for each in members],
            "correct": sum(bool(each["correct"]) for each in members),
            "rewards": sorted(each["reward"] for each in members if each["reward"] is not None),
        }
        for index, members in groups.items()
    ]
