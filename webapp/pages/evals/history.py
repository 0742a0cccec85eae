"""Each evaluation problem across a run's evaluations, and the problems that may be mislabelled."""

from collections import Counter
from collections.abc import Iterable
from math import ceil
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from django.utils.text import capfirst
from django.views.decorators.cache import never_cache

from webapp.pages.evals import fates
from webapp.pages.filters import step_name
from webapp.pages.run.summaries import header
from webapp.runs.evaluations import evaluations_of
from webapp.runs.models import Run
from webapp.runs.search import Search

_COLUMNS, _CELLS_PER_PAGE, _ROWS_PER_PAGE = 250, 5000, 50
_TRAINING_LISTED = 50
_SEARCHED = ("problem_id", "question", "reference")
_FILTERS = {name: name.replace("-", " ").capitalize() for name in fates.FATES} | {
    "unscored": "Not judged",
    "mislabelled": "Possibly mislabelled",
    "flagged": "Flagged or noted",
}


@never_cache  # Back must show the notes that were made meanwhile
def by_problem(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if "history" not in run.display.tabs:
        return redirect("evaluation", pk)
    evaluations = evaluations_of(run)
    name = request.GET["set"] if request.GET.get("set") in evaluations else next(iter(evaluations), "")
    listed = evaluations.get(name, {})
    steps = tuple(listed)
    problems = fates.evaluated(run, name, steps, (run.folder, *sorted(run.unjudged), *listed.values()))

    tasks = sorted({problem.task for problem in problems})
    task = request.GET["task"] if request.GET.get("task") in tasks else None
    problems = [problem for problem in problems if task in (None, problem.task)]
    search = Search.typed(request.GET.get("q", "")[:300])
    if search.terms:
        asked = run.answers.filter(step__in=steps[:1], set=name, sample=0).values_list(*_SEARCHED)
        written = run.answer_notes.filter(set=name).values_list("problem_id", "text")
        found = _found(search, [*asked, *written])
        problems = [problem for problem in problems if problem.id in found]
    notes = set(run.answer_notes.filter(set=name).values_list("problem_id", "step"))
    noted = {problem for problem, _ in notes}
    classes = {p.id: (p.fate, p.doubt and "mislabelled", p.id in noted and "flagged") for p in problems}
    counts = Counter(each for own in classes.values() for each in own)
    show = request.GET["show"] if request.GET.get("show") in _FILTERS else None
    ordered = fates.by_doubt(problems) if show == "mislabelled" else sorted(problems, key=_by_fate)

    # Counted back from the last evaluation, so that both ends are kept.
    columns = sorted({*steps[:1], *steps[:: -max(1, ceil(len(steps) / _COLUMNS))]})
    size = min(_ROWS_PER_PAGE, _CELLS_PER_PAGE // max(1, len(columns)))
    matching = [problem for problem in ordered if not show or show in classes[problem.id]]
    place = next((n for n, problem in enumerate(matching) if problem.id == request.GET.get("problem")), 0)
    page = Paginator(matching, size).get_page(request.GET.get("page") or place // size + 1)
    first = run.answers.filter(step__in=steps[:1], set=name, sample=0, problem_id__in=[p.id for p in page])
    texts = {row["problem_id"]: row for row in first.values("problem_id", "question", "reference")}
    titles = {step: escape(capfirst(step_name(run, step))) for step in columns}
    context = {
        "sets": list(evaluations),
        "name": name,
        "steps": steps,
        "columns": columns,
        "tasks": tasks,
        "task": task,
        "filters": [
            {"name": each, "label": label, "count": counts[each]}
            for each, label in _FILTERS.items()
            if counts[each] or each != "unscored"
        ],
        "total": len(problems),
        "show": show,
        "searching": bool(search.terms),
        "page": page,
        "rows": [_row(run, name, problem, titles, notes) | texts.get(problem.id, {}) for problem in page],
        "training": _training(run, task, search) if show == "mislabelled" and run.step else None,
    }
    return render(request, "evals/history.html", header(run) | context)


def _found(search: Search, rows: Iterable[tuple[str, ...]]) -> set[str]:
    """The problems that match. Each row is a problem's id and then some of its texts."""
    return {row[0] for row in rows if search.matches("\n".join(row))}


def _by_fate(problem: fates.Problem) -> tuple[int, str, int]:
    """Within a class, those solved most often come first, so that learning reads as a staircase."""
    return fates.FATES.index(problem.fate), problem.task, -sum(right for right, _ in problem.counts.values())


def _row(
    run: Run, name: str, problem: fates.Problem, columns: dict[int, SafeString], notes: set[tuple[str, int]]
) -> dict[str, Any]:
    url = f"{reverse('evaluation', args=[run.pk])}?{urlencode({'set': name, 'problem': problem.id})}"
    noted = {step for each, step in notes if each == problem.id}
    cells = _cells(url, problem, columns, noted)
    return {"problem": problem, "label": _FILTERS[problem.fate], "url": url, "cells": cells}


def _cells(url: str, problem: fates.Problem, columns: dict[int, SafeString], noted: set[int]) -> SafeString:
    """Written here, since a template takes ten times as long over thousands. All but the URL is ours."""
    cells, href = [], escape(url)
    for step, title in columns.items():
        right, scored = problem.counts.get(step, (0, 0))
        if not scored:
            level, words = "unscored", "unscored"
        else:
            level = f"level-{4 if right == scored else ceil(3 * right / scored)}"
            words = f"{right} of {scored} right" if scored > 1 else "right" if right else "wrong"
        if step in noted:
            level, words = f"{level} noted", f"{words}, flagged or noted"
        link = f'href="{href}&amp;after={step}" title="{title}: {words}"'
        cells.append(f'<a class="{level}" {link} tabindex="-1"></a>')
    return mark_safe("".join(cells))


def _training(run: Run, task: str | None, search: Search) -> dict[str, Any]:
    doubted = [problem for problem in fates.doubted_in_training(run) if task in (None, problem.task)]
    if search.terms:
        asked = run.rollouts.filter(step__gte=fates.first_searched_step(run), sample=0)
        found = _found(search, asked.values_list(*_SEARCHED))
        doubted = [problem for problem in doubted if problem.id in found]
    listed = doubted[:_TRAINING_LISTED]
    latest = run.rollouts.filter(
        step__in={p.last_step for p in listed}, problem_id__in=[p.id for p in listed], sample=0
    )
    fields = latest.order_by("step").values("problem_id", "step", "group", "question", "reference")
    groups = {row["problem_id"]: row for row in fields}
    return {
        "from": fates.first_searched_step(run),
        "count": len(doubted),
        "rows": [{"problem": problem, **groups[problem.id]} for problem in listed],
    }
