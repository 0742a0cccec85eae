"""Two evaluations, of one run or of two, problem by problem."""

from collections import Counter
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from rlcore.stats.gain import CAUSES
from rlcore.stats.measures import Measure, recorded
from webapp.accounts.access import allows
from webapp.pages.evals import pairs
from webapp.pages.evals.preferences import review_pairs
from webapp.pages.evals.sides import Side, before_side, cautions, is_reversed, rivals_of
from webapp.pages.query import nearest, pin
from webapp.pages.run.summaries import header
from webapp.runs.evaluations import compare_evaluations, evaluations_of
from webapp.runs.models import Run

_PROBLEMS_PER_PAGE, _SAMPLES_PER_PAGE = 20, 160
_TOKENS_PER_PAGE = 120_000  # of the answers that are diffed, which are shown whole
_CAUSES = dict(zip(CAUSES, ("Cut-off answers", "Format", "The rest"), strict=True))


@never_cache  # Back must show the notes as they are now
def side_by_side(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    evaluations = evaluations_of(run)
    if not evaluations:
        return render(request, "evals/evaluation.html", header(run))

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
    if run.display.review == "pairs":
        return render(request, "evals/preferences.html", header(run) | context | review_pairs(request, sides))

    verdict = None
    if len(sides) == 2:
        compared = compare_evaluations(before.run, before.step, run, after.step, name, before.set)
        verdict = compared.verdict
        context |= {"no_verdict": compared.no_verdict, "graders_differ": compared.graders_differ}
    context |= {
        "cautions": cautions(before, after) if rival else [],
        "comparison": verdict,
        "causes": verdict
        and verdict["gain_by"]
        and [
            {
                "name": cause,
                "label": label,
                "net": verdict["gain_by"][cause],
                "change": verdict["change_by"][cause],
            }
            for cause, label in _CAUSES.items()
        ],
    }
    return render(
        request,
        "evals/evaluation.html",
        header(run) | context | _listing(request, sides, verdict, context.get("graders_differ", False)),
    )


def of_a_set(request: HttpRequest, pk: int) -> HttpResponse:
    """Where a point on a set's chart leads."""
    run = get_object_or_404(Run.existing(), pk=pk)
    name = request.GET.get("set") or next(iter(run.config.set_labels), "")
    query = urlencode({"set": name[:200], "after": request.GET.get("step", "")[:20]})
    return redirect(f"{reverse('evaluation', args=[pk])}?{query}")


def _listing(
    request: HttpRequest, sides: list[Side], verdict: dict[str, Any] | None, graders_differ: bool
) -> dict[str, Any]:
    shared = {p: rows[0]["task"] for p, rows in sides[-1].problems.items() if p in sides[0].problems}
    tasks = list(dict.fromkeys(shared.values()))
    task = request.GET["task"] if request.GET.get("task") in tasks else None
    noted = {
        problem
        for side in sides
        for problem in side.run.answer_notes.filter(set=side.set, step=side.step).values_list(
            "problem_id", flat=True
        )
    }
    by_score = sides[-1].summary.get("led_by") == "score"
    measures = recorded(sides[-1].summary)
    wanted = request.GET.get("problem", "") if "page" not in request.GET else ""
    if wanted in shared and wanted not in noted:  # a filter gives way to the problem that was asked for
        pin(request, flagged=None)
    only_noted = request.GET.get("flagged") == "1"
    in_task = [problem for problem, own in shared.items() if task in (None, own)]
    classes = {
        problem: ["apart"]
        if graders_differ
        else pairs.classes(
            [side.problems[problem] for side in sides], measures.get(shared[problem], Measure())
        )
        for problem in in_task
        if problem in noted or not only_noted
    }
    counts = Counter(name for own in classes.values() for name in own)

    filters = {} if graders_differ else pairs.labels(sides)
    filters |= {"unscored": "Unscored"} if counts["unscored"] else {}
    if verdict and not by_score and any(own["score"] for own in verdict["tasks"].values()):
        filters |= {"score-up": "Score up", "score-down": "Score down"}
    show = request.GET.get("show", "")
    if verdict and not by_score and show in _CAUSES:
        filters[show] = f"Changed: {_CAUSES[show].lower()}"
    if show not in filters or show not in classes.get(wanted, [show]):
        show = ""
        pin(request, show=None)

    matching = [problem for problem, own in classes.items() if not show or show in own]
    samples = sum(side.summary["samples"] for side in sides)
    tokens = sum(side.summary["max_tokens"] for side in sides)
    size = max(1, min(_PROBLEMS_PER_PAGE, _SAMPLES_PER_PAGE // samples, _TOKENS_PER_PAGE // tokens))
    number = request.GET.get("page") or (matching.index(wanted) // size + 1 if wanted in matching else 1)
    page = Paginator(matching, size).get_page(number)
    diff = request.GET.get("diff") != "0"
    return {
        "tasks": tasks,
        "task": task,
        "noted": len(noted.intersection(in_task)),
        "only_noted": only_noted,
        "filters": [{"name": name, "label": label, "count": counts[name]} for name, label in filters.items()],
        "total": len(classes),
        "show": show,
        "diff": diff,
        "page": page,
        "texts": len(page) * (samples + 1),
        "problems": pairs.cards(sides, {problem: classes[problem][0] for problem in page}, diff),
    }
