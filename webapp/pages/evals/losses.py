"""The review of held-out demonstrations: each row's loss, and how far it has moved."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest

from webapp.pages.evals.sides import Side
from webapp.runs.evaluations import remembered_verdict

_ROWS_PER_PAGE = 20
_ORDERS = {"highest": "Highest loss first", "lowest": "Lowest loss first", "least": "Least improved first"}


def review_losses(request: HttpRequest, sides: list[Side]) -> dict[str, Any]:
    """The last side's rows. A side before it tells which got likelier."""
    query, after = request.GET, sides[-1]
    before = sides[0] if len(sides) == 2 else None
    answers = after.run.answers.filter(step=after.step, set=after.set)
    tasks = sorted(set(answers.values_list("task", flat=True)))
    task = query["task"] if query.get("task") in tasks else None
    now, then = _losses(after, task), _losses(before, task) if before else {}
    changes = {key: loss - then[key] for key, loss in now.items() if key in then}

    notes = {note.problem_id: note for note in after.run.answer_notes.filter(set=after.set, step=after.step)}
    only_noted = query.get("flagged") == "1"
    visible = [key for key in now if key in notes or not only_noted]
    ways = {"better": -1, "worse": 1} if changes else {}
    passing = {name: [key for key in visible if way * changes.get(key, 0) > 0] for name, way in ways.items()}
    show = query["show"] if query.get("show") in passing else ""
    orders = {name: label for name, label in _ORDERS.items() if changes or name != "least"}
    order = query["order"] if query.get("order") in orders else "highest"
    figures, sign = changes if order == "least" else now, 1 if order == "lowest" else -1
    ids = sorted(passing.get(show, visible), key=lambda key: (sign * figures.get(key, 0), key))
    place = ids.index(query["problem"]) if query.get("problem") in ids else 0
    page = Paginator(ids, _ROWS_PER_PAGE).get_page(query.get("page") or place // _ROWS_PER_PAGE + 1)

    rows = {row.problem_id: row for row in answers.filter(problem_id__in=list(page))}
    cards: list[dict[str, Any]] = [
        {"row": rows[key], "loss": now[key], "earlier": then.get(key), "note": notes.get(key)}
        for key in page
        if key in rows  # a resumed run may have just dropped it
    ]
    places = ((s.run, s.step, s.set, s.run.folder, s.steps[s.step].seq) for s in sides)
    return {
        "side": after,
        "comparison": before and remembered_verdict(*places),
        "tasks": tasks,
        "task": task,
        "noted": len(notes.keys() & now.keys()),
        "only_noted": only_noted,
        "filters": [
            {"name": name, "label": name.capitalize(), "count": len(own)} for name, own in passing.items()
        ],
        "total": len(visible),
        "show": show,
        "orders": orders,
        "order": order,
        "page": page,
        "cards": cards,
        "texts": sum(2 + len(card["row"].history or ()) for card in cards),
    }


def _losses(side: Side, task: str | None) -> dict[str, float]:
    rows = side.run.answers.filter(step=side.step, set=side.set)
    return {
        key: -score
        for key, own, score in rows.values_list("problem_id", "task", "score")
        if score is not None and task in (None, own)
    }
