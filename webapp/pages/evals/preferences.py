"""The review of evaluated preference pairs, with plots of score against length."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from django.core.paginator import Paginator
from django.http import HttpRequest, QueryDict
from numpy.typing import NDArray

from webapp.pages.evals.sides import Side
from webapp.pages.query import pin
from webapp.pages.run.downsampling import listed
from webapp.runs.evaluations import remembered_verdict
from webapp.runs.models import Run

_PAIRS_PER_PAGE = 20
_DRAWN, _EXTREMES = 1000, 10
_BINS, _FEWEST_IN_A_BIN = 12, 20

Array = NDArray[Any]


@dataclass(frozen=True)
class ScoredPairs:
    """An evaluation's pairs in the order of their ids, as arrays, so that 100,000 are filtered at once."""

    ids: Array
    tasks: Array
    credit: Array  # 1 if it is right and 0 if it is wrong. A tie may be a half
    scores: Array  # [2, pairs]: the chosen reply's, and the rejected one's
    lengths: Array  # the same, in characters

    @property
    def right(self) -> Array:
        return self.credit == 1

    @property
    def margins(self) -> Array:
        return self.scores[0] - self.scores[1]

    @property
    def longer_by(self) -> Array:
        return self.lengths[0] - self.lengths[1]

    def only(self, which: Array) -> "ScoredPairs":
        return ScoredPairs(*(values[..., which] for values in vars(self).values()))


# Each sorts from its lowest value.
_ORDERS: dict[str, tuple[str, Callable[[ScoredPairs], Array]]] = {
    "worst": ("Worst mistakes first", lambda pairs: pairs.margins),
    "best": ("Surest and right first", lambda pairs: -pairs.margins),
    "closest": ("Closest calls first", lambda pairs: np.abs(pairs.margins)),
    "longer": ("Chosen much longer first", lambda pairs: -pairs.longer_by),
    "shorter": ("Chosen much shorter first", lambda pairs: pairs.longer_by),
}


def _scored_pairs(side: Side) -> ScoredPairs:
    return _read(side.run, side.set, side.step, (side.run.folder, side.steps[side.step].seq))


def _outcomes(after: ScoredPairs, before: ScoredPairs | None) -> dict[str, Array]:
    """Which pairs pass each filter."""
    passing = {"wrong": after.credit == 0, "right": after.right}
    if before is None or not len(before.ids):
        return passing
    places = np.searchsorted(before.ids, after.ids).clip(max=len(before.ids) - 1)
    change = (before.ids[places] == after.ids) * (after.credit - before.credit[places])
    return passing | {"fixed": change > 0, "broken": change < 0}


@lru_cache(maxsize=8)
def _read(run: Run, name: str, step: int, _version: object) -> ScoredPairs:
    fields = ("score", "chosen_score", "rejected_score", "chosen_length", "rejected_length")
    rows = sorted(run.answers.filter(step=step, set=name).values_list("problem_id", "task", *fields))
    numbers = np.array([row[2:] for row in rows], float).reshape(-1, len(fields)).T
    ids, tasks = np.array([row[0] for row in rows], str), np.array([row[1] for row in rows], object)
    return ScoredPairs(ids, tasks, numbers[0], numbers[1:3], numbers[3:].astype(int))


def review_pairs(request: HttpRequest, sides: list[Side]) -> dict[str, Any]:
    """The last side's pairs. A side before it tells which were fixed and broken."""
    query, after = request.GET, sides[-1]
    before = sides[0] if len(sides) == 2 else None
    pairs = _scored_pairs(after)
    tasks = sorted(set(pairs.tasks))
    task = query["task"] if query.get("task") in tasks else None
    pairs = pairs.only(pairs.tasks == task) if task else pairs

    notes = {note.problem_id: note for note in after.run.answer_notes.filter(set=after.set, step=after.step)}
    noted = np.isin(pairs.ids, list(notes))
    wanted = query.get("problem", "")[:64] if "page" not in query else ""
    if wanted in pairs.ids and wanted not in notes:  # a filter gives way to the pair that was asked for
        pin(request, flagged=None)
    only_noted = request.GET.get("flagged") == "1"
    visible = pairs.only(noted) if only_noted else pairs
    passing = _outcomes(visible, _scored_pairs(before) if before else None)
    show = query.get("show", "")
    if show not in passing or wanted in visible.ids[~passing[show]]:
        show = ""
        pin(request, show=None)
    matching = visible.only(passing[show]) if show else visible
    order = query["order"] if query.get("order") in _ORDERS else "worst"
    page = _page(query, matching.ids[np.argsort(_ORDERS[order][1](matching), kind="stable")])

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
        "plots": _length_plots(pairs) if len(pairs.ids) else None,
        "tasks": tasks,
        "task": task,
        "noted": int(noted.sum()),
        "only_noted": only_noted,
        "filters": [
            {"name": name, "label": name.capitalize(), "count": int(which.sum())}
            for name, which in passing.items()
        ],
        "total": len(visible.ids),
        "show": show,
        "orders": {name: label for name, (label, _) in _ORDERS.items()},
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


def _length_plots(pairs: ScoredPairs) -> dict[str, Any]:
    """What static/js/lengths.js draws. The trends and correlations are of all pairs, drawn or not."""
    drawn = pairs.only(_sample(pairs))
    scores, lengths = pairs.scores.ravel(), pairs.lengths.ravel()
    return {
        "pairs": len(pairs.ids),
        "ids": drawn.ids.tolist(),
        "right": drawn.right.tolist(),
        "scores": list(map(listed, drawn.scores)),
        "lengths": drawn.lengths.tolist(),
        "replies": {
            "trend": _trend(lengths, scores),
            "correlation": _cosine(lengths - lengths.mean(), scores - scores.mean()),
        },
        # Not centred, so that it does not matter which reply of a pair comes first.
        "differences": {
            "trend": _trend(pairs.longer_by, pairs.margins),
            "correlation": _cosine(pairs.longer_by, pairs.margins),
        },
    }


def _sample(pairs: ScoredPairs) -> Array:
    """Ids are hashes, so the first pairs are a random sample. The outliers join them."""
    orders = [np.argsort(values) for values in (pairs.margins, pairs.longer_by)]
    ends = [end for order in orders for end in (order[:_EXTREMES], order[-_EXTREMES:])]
    return np.unique(np.concatenate([np.arange(min(_DRAWN, len(pairs.ids))), *ends]))


def _trend(x: Array, y: Array) -> dict[str, Any]:
    """The means of bins with about as many points each. Equal lengths share a bin."""
    count = min(_BINS, len(x) // _FEWEST_IN_A_BIN)
    bins = np.searchsorted(np.quantile(x, np.linspace(0, 1, count + 1)[1:-1]), x)
    sizes = np.bincount(bins)
    return {
        axis: listed(np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0])
        for axis, values in (("x", x), ("y", y))
    }


def _cosine(a: Array, b: Array) -> float | None:
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / size) if size else None
