"""A reward model's evaluation, pair by pair."""

from typing import Any

import numpy as np
from django.core.paginator import Paginator
from django.http import HttpRequest, QueryDict

from webapp.pages.evals.lengths import length_plots
from webapp.pages.evals.ranks import ORDERS, Array, outcomes, ranks_of
from webapp.pages.evals.sides import Side
from webapp.pages.query import pin
from webapp.runs.evaluations import remembered_verdict

_PAIRS_PER_PAGE = 20


def review_pairs(request: HttpRequest, sides: list[Side]) -> dict[str, Any]:
    """The last side's pairs. A side before it tells which were fixed and broken."""
    query, after = request.GET, sides[-1]
    before = sides[0] if len(sides) == 2 else None
    ranks = ranks_of(after)
    tasks = sorted(set(ranks.tasks))
    task = query["task"] if query.get("task") in tasks else None
    ranks = ranks.only(ranks.tasks == task) if task else ranks

    notes = {note.problem_id: note for note in after.run.answer_notes.filter(set=after.set, step=after.step)}
    noted = np.isin(ranks.ids, list(notes))
    wanted = query.get("problem", "")[:64] if "page" not in query else ""
    if wanted in ranks.ids and wanted not in notes:  # a filter gives way to the pair that was asked for
        pin(request, flagged=None)
    only_noted = request.GET.get("flagged") == "1"
    listed = ranks.only(noted) if only_noted else ranks
    passing = outcomes(listed, ranks_of(before) if before else None)
    show = query.get("show", "")
    if show not in passing or wanted in listed.ids[~passing[show]]:
        show = ""
        pin(request, show=None)
    matching = listed.only(passing[show]) if show else listed
    order = query["order"] if query.get("order") in ORDERS else "worst"
    page = _page(query, matching.ids[np.argsort(ORDERS[order][1](matching), kind="stable")])

    shown = list(map(str, page))
    later, earlier = _answers(after, shown), _answers(before, shown) if before else {}
    cards = [
        {"pair": later[each], "earlier": earlier.get(each), "note": notes.get(each)}
        for each in shown
        if each in later  # a resumed run may have just dropped it
    ]
    return {
        "side": after,
        "comparison": before and _verdict(before, after),
        "plots": length_plots(ranks) if len(ranks.ids) else None,
        "tasks": tasks,
        "task": task,
        "noted": int(noted.sum()),
        "only_noted": only_noted,
        "filters": [
            {"name": name, "label": name.capitalize(), "count": int(which.sum())}
            for name, which in passing.items()
        ],
        "total": len(listed.ids),
        "show": show,
        "orders": {name: label for name, (label, _) in ORDERS.items()},
        "order": order,
        "page": page,
        "cards": cards,
        "texts": sum(3 + len(card["pair"].history) for card in cards),
    }


def _page(query: QueryDict, ids: Array) -> Any:
    """The one asked for, or else the one that has the pair asked for."""
    places = np.flatnonzero(ids == query.get("problem", "")[:64])
    number = query.get("page") or (int(places[0]) // _PAIRS_PER_PAGE + 1 if len(places) else 1)
    return Paginator(ids, _PAIRS_PER_PAGE).get_page(number)


def _answers(side: Side, ids: list[str]) -> dict[str, Any]:
    answers = side.run.answers.filter(step=side.step, set=side.set, problem_id__in=ids)
    return {answer.problem_id: answer for answer in answers}


def _verdict(before: Side, after: Side) -> dict[str, Any] | None:
    if (before.run, before.step) == (after.run, 0):
        return after.summary["verdict"]
    return remembered_verdict(
        *((s.run, s.step, s.set, s.run.folder, s.steps[s.step].seq) for s in (before, after))
    )
