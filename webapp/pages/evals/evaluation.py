"""The Evaluation tab: one or two evaluations, of one run or of two, row by row."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from webapp.accounts.access import allows
from webapp.pages.evals.answers import (
    review_answers,
)
from webapp.pages.evals.losses import review_losses
from webapp.pages.evals.preferences import review_pairs
from webapp.pages.evals.sides import Side, before_side, is_reversed, rivals_of
from webapp.pages.query import nearest, pin
from webapp.pages.run.summaries import header
from webapp.runs.evaluations import evaluations_of
from webapp.runs.models import Run

_REVIEWS = {
    "answers": ("evals/answers.html", review_answers),
    "pairs": ("evals/preferences.html", review_pairs),
    "loss": ("evals/losses.html", review_losses),
}


@never_cache  # Back must show the notes as they are now
def side_by_side(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    evaluations = evaluations_of(run)
    if not evaluations:
        return render(request, "evals/answers.html", header(run))

    name = request.GET["set"] if request.GET.get("set") in evaluations else next(iter(evaluations))
    steps = evaluations[name]
    after = Side("after", run, name, steps, nearest(request, "after", list(steps), default=max(steps)))
    against = request.GET.get("against", "")
    rivals = rivals_of(after, against)
    rival = next((each for each in rivals if str(each.run.pk) == against), None)
    before = before_side(request, after, rival)
    pin(request, after=after.step, **({"before": before.step} if rival else {}))
    sides = [before, after] if rival or before.step != after.step else [after]
    context: dict[str, Any] = {
        "sets": list(evaluations),
        "name": name,
        "rivals": rivals,
        "rival": rival,
        "no_rival": not rival and against not in ("", str(pk)),
        "pickers": [before, after] if rival or len(steps) > 1 else [after],
        "sides": sides,
        "is_reversed": is_reversed(before, after),
        "may_note": [side.run for side in sides if allows(request.user, "change", side.run)],
    }
    template, review = _REVIEWS[after.summary.get("score_is") or run.display.review]
    return render(request, template, header(run) | context | review(request, sides))


def of_a_set(request: HttpRequest, pk: int) -> HttpResponse:
    """Where a point on a set's chart leads."""
    run = get_object_or_404(Run.existing(), pk=pk)
    name = request.GET.get("set") or next(iter(run.config.set_labels), "")
    query = urlencode({"set": name[:200], "after": request.GET.get("step", "")[:20]})
    return redirect(f"{reverse('evaluation', args=[pk])}?{query}")
