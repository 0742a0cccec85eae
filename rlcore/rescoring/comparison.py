"""Tallies what a new reward changes, a step at a time, and keeps the rollouts that it changes most."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby, pairwise
from math import isclose, sqrt
from statistics import fmean
from typing import Any

from rlcore.rundir.marks import Marked

Row = Mapping[str, Any]
LISTED = 200  # rollouts in each list
_DUST = 1e-9  # what the order of a sum can leave of a difference
_PLACE = ("step", "group", "sample", "set", "task", "problem_id")
_COMPLETION = ("question", "reference", "prefill", "text", "length", "finish_reason")
_GRADING = ("reward", "reward_parts", "advantage", "correct", "score", "scores", "status", "explanation")


def side_by_side(old: Row, new: Row) -> dict[str, Any]:
    """A rollout or an answer, with both of its gradings."""
    sides = {"old": old, "new": new}
    checksum = {"checksum": Marked.of(old).checksum} if "group" in old else {}
    return (
        {name: old[name] for name in (*_PLACE, *_COMPLETION) if name in old}
        | checksum
        | {side: {name: row[name] for name in _GRADING if name in row} for side, row in sides.items()}
    )


def differ(old: float | None, new: float | None) -> bool:
    if old is None or new is None:
        return old != new
    return not isclose(old, new, rel_tol=_DUST, abs_tol=_DUST**2)


class Worst:
    """The `LISTED` rollouts with the largest keys. Of equals, the later ones, as an exploit grows."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, dict[str, Any]]] = []
        self._order = count()

    def add(self, key: float, old: Row, new: Row) -> None:
        if len(self._heap) < LISTED:
            heapq.heappush(self._heap, (key, next(self._order), side_by_side(old, new)))
        elif key >= self._heap[0][0]:
            heapq.heapreplace(self._heap, (key, next(self._order), side_by_side(old, new)))

    def listed(self) -> list[dict[str, Any]]:
        return [rollout for _, _, rollout in sorted(self._heap, reverse=True)]


@dataclass
class Spread:
    """A running standard deviation, by Welford's method."""

    n: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.n += 1
        gap = value - self.mean
        self.mean += gap / self.n
        self.squares += gap * (value - self.mean)

    @property
    def deviation(self) -> float:
        return sqrt(self.squares / self.n) if self.n else 0.0


@dataclass
class Comparison:
    """The old reward against the new, over the steps that it has been shown."""

    steps: list[dict[str, Any]] = field(default_factory=list)
    flips: Worst = field(default_factory=Worst)
    changes: Worst = field(default_factory=Worst)
    spreads: Mapping[str, Spread] = field(default_factory=lambda: {"old": Spread(), "new": Spread()})
    first_failure: str | None = None

    def add(self, old: Sequence[Row], new: Sequence[Row]) -> None:
        """The rows of one step."""
        tally = dict.fromkeys(("changed", "flipped", "unscored", "groups", "reranked"), 0)
        for _, members in groupby(zip(old, new, strict=True), lambda each: each[0]["group"]):
            pairs = list(members)
            tally["groups"] += 1
            tally["reranked"] += is_reranked([(was["reward"], now["reward"]) for was, now in pairs])
            for was, now in pairs:
                self._note(was, now, tally)
        means = {}
        for side, rows in (("old", old), ("new", new)):
            rewards = [row["reward"] for row in rows if row["reward"] is not None]
            means[side] = fmean(rewards) if rewards else None
            for reward in rewards:
                self.spreads[side].add(reward)
        self.steps.append({"step": old[0]["step"], **means, "rollouts": len(old), **tally})

    def total(self, name: str) -> int:
        return sum(step[name] for step in self.steps)

    def _note(self, was: Row, now: Row, tally: dict[str, int]) -> None:
        if differ(was["reward"], now["reward"]):
            tally["changed"] += 1
            self.changes.add(abs((was["reward"] or 0) - (now["reward"] or 0)), was, now)
        if now["reward"] is None and was["reward"] is not None:
            tally["unscored"] += 1
            self.first_failure = self.first_failure or now["explanation"]
        before, after = was["advantage"] or 0.0, now["advantage"]
        if before * after < 0 and min(abs(before), abs(after)) > _DUST:
            tally["flipped"] += 1
            self.flips.add(abs(before - after), was, now)


def is_reranked(rewards: Sequence[tuple[float | None, float | None]]) -> bool:
    """Whether any two rollouts that both rewards score change their order, or become or cease to be equal."""
    scored = sorted((old, new) for old, new in rewards if old is not None and new is not None)
    return any(
        differ(old, next_old) != differ(new, next_new) or (differ(new, next_new) and next_new < new)
        for (old, new), (next_old, next_new) in pairwise(scored)
    )
