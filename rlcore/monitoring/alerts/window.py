"""A stretch of steps, long enough that chance alone seldom raises an alert."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from statistics import fmean, median
from typing import Any

FEWEST_STEPS, FEWEST_GROUPS = 5, 30

Metrics = Mapping[str, Any]


@dataclass(frozen=True)
class Window:
    rows: Sequence[Metrics]  # in order, each with its step

    @classmethod
    def at_end(cls, history: Sequence[Metrics]) -> "Window":
        groups = 0
        for length, row in enumerate(reversed(history), start=1):
            groups += row["groups"]
            if length >= FEWEST_STEPS and groups >= FEWEST_GROUPS:
                return cls(history[-length:])
        return cls(history[:])

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= FEWEST_STEPS and self.total("groups") >= FEWEST_GROUPS

    @property
    def by_score(self) -> bool:
        """Whether the score leads, so that the counts of right answers mean nothing."""
        return self.rows[-1].get("led_by") == "score"

    @property
    def steps(self) -> tuple[int, int]:
        return self.rows[0]["step"], self.rows[-1]["step"]

    def __str__(self) -> str:
        first, last = self.steps
        return f"step {last}" if first == last else f"steps {first} to {last}"

    def total(self, key: str) -> int:
        return sum(row.get(key, 0) for row in self.rows)

    def share(self, key: str, of: str = "rollouts") -> float:
        return self.total(key) / self.total(of)

    def values(self, key: str) -> list[float]:
        return [row[key] for row in self.rows if row.get(key) is not None]

    def mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.values(key)) else None

    def median(self, key: str) -> float | None:
        return median(values) if (values := self.values(key)) else None

    def rise(self, key: str, since: "Window") -> tuple[float, float]:
        """How much the mean is above the earlier window's, and the standard error of that, by steps."""
        now, then = self.values(key), since.values(key)
        if len(now) < 2 or len(then) < 2:
            return 0.0, 0.0
        return fmean(now) - fmean(then), sqrt(_noise(now) / len(now) + _noise(then) / len(then))


def _noise(values: list[float]) -> float:
    """Their variance, from the differences between neighbours, so that a steady rise adds little to it."""
    return fmean((after - before) ** 2 for before, after in pairwise(values)) / 2
