"""Cuts a curve down to what a chart can show."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from webapp.runs.columns import Column


@dataclass(frozen=True)
class Window:
    """The steps on show, and how many points a curve may have there."""

    first: float = 0
    last: float = math.inf
    most: int = 1000

    def inside(self, steps: NDArray[np.int64]) -> slice:
        """With one more point on each side, so that lines reach the edges."""
        start, stop = np.searchsorted(steps, self.first), np.searchsorted(steps, self.last, "right")
        return slice(max(0, int(start) - 1), int(stop) + 1)

    def width(self, count: int) -> int:
        """How many points go into each bucket. A bucket gives two."""
        return 1 if count <= self.most else math.ceil(count / (self.most // 2))


def extremes(values: Column, width: int) -> NDArray[np.int64]:
    """The places of each bucket's lowest and highest value, so that spikes stay, and of both ends."""
    if width == 1:
        return np.arange(len(values))
    buckets = _buckets(values, width)
    blank, starts = np.isnan(buckets), np.arange(len(buckets)) * width
    lowest = np.where(blank, np.inf, buckets).argmin(axis=1)
    highest = np.where(blank, -np.inf, buckets).argmax(axis=1)
    return np.unique(np.concatenate([[0, len(values) - 1], starts + lowest, starts + highest]))


def means(values: Column, width: int) -> Column:
    buckets = _buckets(values, width)
    with np.errstate(invalid="ignore"):  # an empty bucket is a gap
        return np.nansum(buckets, axis=1) / np.isfinite(buckets).sum(axis=1)


def middles(steps: NDArray[np.int64], width: int) -> list[int]:
    return means(steps.astype(float), width).astype(int).tolist()


def listed(values: Column) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _buckets(values: Column, width: int) -> Column:
    return np.append(values, np.full(-len(values) % width, np.nan)).reshape(-1, width)
