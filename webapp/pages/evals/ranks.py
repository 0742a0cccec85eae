"""A reward model's evaluation as arrays, so that 100,000 pairs are filtered and sorted at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from webapp.pages.evals.sides import Side
from webapp.runs.models import Run

Array = NDArray[Any]


@dataclass(frozen=True)
class Ranks:
    """In the order of the pairs' ids."""

    ids: Array
    tasks: Array
    right: Array
    scores: Array  # [2, pairs]: the chosen reply's, and the rejected one's
    lengths: Array  # the same, in characters

    @property
    def margins(self) -> Array:
        return self.scores[0] - self.scores[1]

    @property
    def longer_by(self) -> Array:
        return self.lengths[0] - self.lengths[1]

    def only(self, which: Array) -> "Ranks":
        return Ranks(*(values[..., which] for values in vars(self).values()))


# Each sorts from its lowest value.
ORDERS: dict[str, tuple[str, Callable[[Ranks], Array]]] = {
    "worst": ("Worst mistakes first", lambda ranks: ranks.margins),
    "best": ("Surest and right first", lambda ranks: -ranks.margins),
    "closest": ("Closest calls first", lambda ranks: np.abs(ranks.margins)),
    "longer": ("Chosen much longer first", lambda ranks: -ranks.longer_by),
    "shorter": ("Chosen much shorter first", lambda ranks: ranks.longer_by),
}


def ranks_of(side: Side) -> Ranks:
    return _read(side.run, side.set, side.step, (side.run.folder, side.steps[side.step].seq))


def outcomes(after: Ranks, before: Ranks | None) -> dict[str, Array]:
    """Which pairs pass each filter."""
    passing = {"wrong": ~after.right, "right": after.right}
    if before is None or not len(before.ids):
        return passing
    places = np.searchsorted(before.ids, after.ids).clip(max=len(before.ids) - 1)
    changed = (before.ids[places] == after.ids) & (before.right[places] != after.right)
    return passing | {"fixed": changed & after.right, "broken": changed & ~after.right}


@lru_cache(maxsize=8)
def _read(run: Run, name: str, step: int, _version: object) -> Ranks:
    fields = ("correct", "chosen_score", "rejected_score", "chosen_length", "rejected_length")
    rows = sorted(run.answers.filter(step=step, set=name).values_list("problem_id", "task", *fields))
    numbers = np.array([row[2:] for row in rows], float).reshape(-1, len(fields)).T
    ids, tasks = np.array([row[0] for row in rows], str), np.array([row[1] for row in rows], object)
    return Ranks(ids, tasks, numbers[0] == 1, numbers[1:3], numbers[3:].astype(int))
