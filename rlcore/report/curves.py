"""The curves of the charts that a kind of run lists, read from the run's events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlcore.kinds.display import Chart
from rlcore.rundir.events import Event


@dataclass
class Curve:
    """One line of a chart."""

    name: str  # empty for a chart's only one
    steps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    intervals: list[Sequence[float] | None] = field(default_factory=list)


def curves_of(chart: Chart, events: Sequence[Event]) -> list[Curve]:
    """Leaves out the steps that lack a value, and the curves that have none."""
    curves = {name: Curve(name) for name in chart.order}
    events = [event for event in events if (event.kind, event.data.get("set", "")) == (chart.kind, chart.set)]
    counted = {name: 0 for e in events for name, _, _ in _of_step(chart, e.data)} if chart.count_in else {}
    for event in events:
        points = _of_step(chart, event.data) if chart.kind == "step" else chart.scores_in(event.data)
        if chart.count_in:
            total, counts = _at(event.data, chart.count_in), counted | {name: n for name, n, _ in points}
            points = iter([(name, (n or 0) / total, None) for name, n in counts.items() if total])
        for name, value, interval in points:
            if isinstance(value, int | float):
                curve = curves.setdefault(name, Curve(name))
                curve.steps.append(event.step or 0)
                curve.values.append(value)
                curve.intervals.append(interval)
    return [curve for curve in curves.values() if curve.steps]


def _of_step(chart: Chart, data: Mapping[str, Any]) -> Iterator[tuple[str, Any, None]]:
    if chart.curves:
        yield from ((name, data.get(key), None) for name, key in chart.curves)
        return
    data = _at(data, chart.within)
    if chart.only:
        yield "", data.get(chart.only), None
        return
    for name, part in data.items() if chart.within else [("", data)]:
        value = part.get(chart.key) if chart.key else part
        if chart.divisor and value is not None:
            total = (part.get(chart.divisor) or 0) - sum(part.get(key) or 0 for key in chart.without)
            value = value / total if total else None
        yield name, value, None


def _at(data: Any, path: Sequence[str]) -> Any:
    for key in path:
        data = data.get(key) or {}
    return data
