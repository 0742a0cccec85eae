"""Lays a chart's curves out in the coordinates of its SVG. templates/parts.html draws the result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rlcore.kinds.display import Chart
from rlcore.report.curves import Curve
from rlcore.units import digits_apart

WIDTH, HEIGHT = 340, 170
LEFT, RIGHT, TOP, BOTTOM = 50, 320, 8, 148  # of the plot, inside its labels
MOST_POINTS = 150  # of a curve; past it, a point stands for several steps
_MOST_DOTS = 30


@dataclass(frozen=True)
class Line:
    """A curve as SVG's lists of points."""

    name: str
    colour: int
    latest: str
    points: str
    band: str  # a polygon: the 95% intervals, or the range of the steps that each point stands for
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Plot:
    """A chart that is ready to draw. A tick is a coordinate and its label."""

    chart: Chart
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    is_averaged: bool


def plot(chart: Chart, curves: Sequence[Curve]) -> Plot:
    """Takes at least one curve."""
    columns = [_thinned(curve) for curve in curves]  # each (steps, values, lows, highs) by point
    low, high = min(own[2].min() for own in columns), max(own[3].max() for own in columns)
    is_share = chart.format.endswith("%")
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        margin = abs(low) / 2 or 1.0
        low, high = (0.0, 1.0) if is_share else (low - margin * bool(low), high + margin)
    y_ticks, last = _ticks(low, high), max(1, *(curve.steps[-1] for curve in curves))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * float(step) / last, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * float((value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])), 1)

    def listed(steps: Iterable[float], values: Iterable[float]) -> str:
        return " ".join(f"{x(step):g},{y(value):g}" for step, value in zip(steps, values, strict=True))

    def label(value: float, digits: int) -> str:
        if is_share:
            return f"{100 * value:z.{digits}g}%"
        if 1000 <= abs(value) < 1e6 and (digits <= 3 or value == round(value)):
            return f"{value:,.0f}"
        return f"{value:z.{digits}g}"

    lines = [
        Line(
            curve.name,
            (chart.order.index(curve.name) if curve.name in chart.order else index) % 8,
            label(curve.values[-1], 3),
            listed(steps, values),
            f"{listed(steps, highs)} {listed(steps[::-1], lows[::-1])}" if (lows < highs).any() else "",
            [(x(step), y(value)) for step, value in zip(steps, values, strict=True)]
            if len(steps) <= (1 if chart.kind == "step" else _MOST_DOTS)
            else [],
        )
        for index, (curve, (steps, values, lows, highs)) in enumerate(zip(curves, columns, strict=True))
    ]
    return Plot(
        chart,
        lines,
        [(x(step), f"{step:,.0f}") for step in _ticks(0, max(last, 4)) if step <= last],
        [(y(value), label(value, digits_apart(y_ticks, 5))) for value in y_ticks],
        any(len(curve.steps) > MOST_POINTS for curve in curves),
    )


def _thinned(curve: Curve) -> np.ndarray:
    """The mean of each bucket of steps, with the bucket's extremes so that a spike still shows."""
    bounds = [interval or (v, v) for v, interval in zip(curve.values, curve.intervals, strict=True)]
    rows = np.column_stack([curve.steps, curve.values, bounds]).astype(float)
    buckets = np.array_split(rows, min(len(rows), MOST_POINTS))
    return np.array([(*own[:, :2].mean(axis=0), own[:, 1:].min(), own[:, 1:].max()) for own in buckets]).T


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    gap = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5)
    return [gap * n for n in range(math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9) + 1)]
