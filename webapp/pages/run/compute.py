"""Where a run's time and rollouts went: two stacked charts, and their totals in words."""

import math
from typing import Any

import numpy as np

from rlcore.units import duration
from webapp.pages.run.downsampling import Window, listed, means, middles
from webapp.runs.columns import Column, Metric

_MOST_BARS = 100
_USES = {
    "taught": "taught something",
    "tied": "were tied",
    "truncated": "were cut off",
    "unscored": "got no score",
}


def compute_of(
    columns: dict[Metric, Column], evaluations: list[tuple[int, float]], window: Window
) -> tuple[dict[str, Any], str]:
    """`evaluations` has each one's step and seconds."""
    sampling, grading, updating = (
        np.nan_to_num(columns[f"{phase}_seconds",]) for phase in ("sampling", "grading", "updating")
    )
    evaluating = np.zeros_like(sampling)
    for step, seconds in evaluations:
        evaluating[min(step, len(evaluating) - 1)] += seconds
    time = {
        "sampling": np.maximum(sampling - grading, 0),
        "grading": grading,
        "updating": updating,
        "evaluating": evaluating,
    }
    counts = {name: columns["use", name] for name in _USES}
    shares = {name: count / columns["rollouts",] for name, count in counts.items()}
    totals = _in_words(_totals(time), _totals(counts)) if len(sampling) > 1 else ""
    return {"time": _stack(time, window), "use": _stack(shares, window)}, totals


def _totals(layers: dict[str, Column]) -> dict[str, float]:
    return {name: total for name, values in layers.items() if (total := float(np.nansum(values)))}


def _in_words(time: dict[str, float], counts: dict[str, float]) -> str:
    words = f"Of {duration(sum(time.values()))}: {_shares(time)}." if time else ""
    if counts:
        uses = {_USES[name]: count for name, count in counts.items()}
        words += f" Of {sum(counts.values()):,.0f} rollouts: {_shares(uses)}."
    return words


def _shares(parts: dict[str, float]) -> str:
    shares = {name: part / sum(parts.values()) for name, part in parts.items()}
    return ", ".join(
        f"{share:.0%} {name}" if share >= 0.01 else f"under 1% {name}" for name, share in shares.items()
    )


def _stack(layers: dict[str, Column], window: Window) -> list[dict[str, Any]]:
    """Layers must add up, so a bucket is their means, not their extremes."""
    steps = np.arange(1, len(next(iter(layers.values()))))
    inside = window.inside(steps)
    width = max(1, math.ceil(len(steps[inside]) / _MOST_BARS))
    x = middles(steps[inside], width)
    return [
        {"name": name, "x": x, "y": listed(means(values[1:][inside], width)), "width": width}
        for name, values in layers.items()
        if np.isfinite(values[1:]).any()
    ]
