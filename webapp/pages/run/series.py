"""The curves of a run's charts, with no more points than can be seen."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlcore.kinds.display import Chart, Sections
from rlcore.units import duration
from webapp.pages.run.downsampling import Window, extremes, listed, means, middles
from webapp.runs.columns import Column, Metric, read_columns, total_of
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Run

_POINTS_ON_A_PAGE = 30_000
_MOST_BARS = 100
_USES = {
    "taught": "taught something",
    "tied": "were tied",
    "truncated": "were cut off",
    "unscored": "got no score",
}

Evaluations = list[tuple[str, Any, dict[str, Any]]]  # kind, step and data


@dataclass(frozen=True)
class _Curve:
    name: str  # empty for a chart's only one
    steps: NDArray[np.int64]
    values: Column
    intervals: list[Any] | None = None


def evaluation_curve(run: Run, chart: Chart) -> list[tuple[int, float]]:
    """Returns the first curve of a chart of evaluations, in about 1,000 points at most."""
    curves = _of_evaluations(chart, _evaluations(run, chart.kind))
    if not curves:
        return []
    thinned = _thinned(curves[0], Window())
    return [point for point in zip(thinned["x"], thinned["y"], strict=True) if point[1] is not None]


def chart_data(run: Run, window: Window) -> dict[str, Any]:
    """What the overview draws, for the steps in the window."""
    columns, evaluations = read_columns(run), _evaluations(run, "eval", "set")
    sections = sections_of(run)
    every = list(chain(*sections.values()))
    curves = {
        chart.id: _of_steps(chart, columns) if chart.kind == "step" else _of_evaluations(chart, evaluations)
        for chart in every
        if not chart.stacked
    }
    if not run.kind.is_ours:  # it may log only every so many steps, and a line joins those
        curves = {name: list(map(_without_gaps, own)) for name, own in curves.items()}
    room = _POINTS_ON_A_PAGE // max(1, sum(map(len, curves.values())))
    window = replace(window, most=max(4, min(window.most, room)))
    stacks, totals = _compute(
        columns, [(step, data.get("seconds") or 0) for _, step, data in evaluations], window
    )
    thinned = {name: [_thinned(each, window) for each in own] for name, own in curves.items()}
    return {
        "seq": run.seq,
        "step": run.step,
        "curves": thinned | stacks,
        "totals": totals,
        "layout": layout_of(run, sections),
        "extra": [chart.id for chart in every if chart.extra],
    }


def sections_of(run: Run) -> Sections:
    """The overview's charts. They can change once the run has read its tasks and loaded its model."""
    return run.display.sections(run.config, ready_of(run), run.scored, run.logged)


def layout_of(run: Run, sections: Sections) -> str:
    """Changes when other charts are due, as when a function turns out not to pay as pass or fail."""
    logged = [str(len(run.logs[key])) for key in ("curves", "logged", "parts") if key in run.logs]
    logged += run.logged
    charts = sorted(f"{chart.id}:{chart.key}" for chart in chain(*sections.values()))
    return "\t".join([*charts, *sorted(run.scored), *logged, *["evaluated"] * ("problems" in run.logs)])


def _without_gaps(curve: _Curve) -> _Curve:
    known = np.isfinite(curve.values)
    return curve if curve.intervals else _Curve(curve.name, curve.steps[known], curve.values[known])


def _evaluations(run: Run, *kinds: str) -> Evaluations:
    events = run.events.filter(kind__in=kinds).values_list("kind", "step", "data")
    return sorted(events, key=lambda event: event[1] or 0)  # in SQL, this tempts SQLite to scan every event


def _of_steps(chart: Chart, columns: dict[Metric, Column]) -> list[_Curve]:
    def read(name: str, path: Metric) -> _Curve:
        values = columns[(*path, chart.key) if chart.key else path]
        if chart.divisor:
            values = values / total_of(columns, path, chart.divisor, chart.without)
        if chart.count_in:
            values = np.nan_to_num(values) / columns[chart.count_in]
        return _Curve(name, np.arange(1, len(values)), values[1:])

    if chart.only:
        return [read("", (*chart.within, chart.only))]
    if not chart.within:
        return [read(name, (key,)) for name, key in chart.curves] or [read("", ())]
    depth = len(chart.within)
    names = dict.fromkeys(path[depth] for path in columns if path[:depth] == chart.within)
    return [
        read(name, (*chart.within, name)) for name in dict.fromkeys([*chart.order, *names]) if name in names
    ]


def _of_evaluations(chart: Chart, evaluations: Evaluations) -> list[_Curve]:
    points: dict[str, list[tuple[int, float | None, Any]]] = {name: [] for name in chart.order}
    for kind, step, data in evaluations:
        if kind == chart.kind and data.get("set", "") == chart.set:
            for name, value, interval in chart.scores_in(data):
                points.setdefault(name, []).append((step, value, interval))
    columns = {name: list(zip(*own, strict=True)) for name, own in points.items() if own}
    return [
        _Curve(name, np.array(steps), np.array(values, float), list(intervals) if any(intervals) else None)
        for name, (steps, values, intervals) in columns.items()
    ]


def _thinned(whole: _Curve, window: Window) -> dict[str, Any]:
    inside, known = window.inside(whole.steps), whole.values[np.isfinite(whole.values)]
    steps, values = whole.steps[inside], whole.values[inside]
    width = window.width(len(steps))
    kept = extremes(values, width)
    thinned = {"name": whole.name, "x": steps[kept].tolist(), "y": listed(values[kept])}
    thinned["latest"] = float(known[-1]) if len(known) else None
    if whole.intervals:
        intervals = whole.intervals[inside]
        thinned["intervals"] = [intervals[place] or [None, None] for place in kept]
    elif width > 1:  # smoothing only the extremes would be biased
        thinned["means"] = {"x": middles(steps, width), "y": listed(means(values, width)), "width": width}
    return thinned


def _compute(
    columns: dict[Metric, Column], evaluations: list[tuple[int, float]], window: Window
) -> tuple[dict[str, Any], str]:
    """Where the time and the rollouts went, as stacks and in words. An evaluation is a step and seconds."""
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
