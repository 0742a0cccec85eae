"""The curves of compared runs. static/js/overlay.js smooths them and joins seeds."""

from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
from django.urls import reverse
from django.utils.http import urlencode

from rlcore.kinds.display import Chart
from rlcore.kinds.grpo.episode_charts import COMPARED, EPISODES
from webapp.pages.compare.lines import Line
from webapp.pages.run.downsampling import means
from webapp.pages.run.series import evaluation_curve
from webapp.runs.columns import Column, Metric, read_columns, total_of
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Run

_POINTS_ON_A_PAGE, _POINTS_IN_A_CURVE = 40_000, 500
_OF_EPISODES = {chart.id or chart.key for chart in EPISODES}

Curve = list[tuple[int, float]]


def charts_for(runs: list[Run]) -> list[Chart]:
    """The charts with one curve for each run, and those of the sets that two of the runs share."""
    charts = {chart.id: chart for run in runs for chart in _own_charts(run)}
    unit = unit_of(runs)
    share = f"Share of {'pairs' if unit == 'pair' else 'samples'} that are right."
    sets = [
        Chart("score", name, "The mean total reward.", kind="set", set=name, id=f"set-{index}")
        if all(name in run.scored for run in runs if name in run.config.set_labels)
        else Chart("accuracy", name, share, kind="set", format=".0%", set=name, id=f"set-{index}")
        for index, name in enumerate(common_sets(runs))
    ]
    shown = dict.fromkeys(name for run in runs for name in _compared(run)[: 5 if sets else 6])
    shown |= dict.fromkeys(COMPARED)
    first = [replace(charts.pop(name), extra=False) for name in shown if name in charts]
    ordered = [*first[:3], *sets, *first[3:], *(replace(chart, extra=True) for chart in charts.values())]
    return [replace(c, healthy=f"On the held-out {unit}s.") if c.kind == "eval" else c for c in ordered]


def unit_of(runs: list[Run]) -> str:
    """Returns what the runs' evaluations count. Where they differ, each is called a problem."""
    units = {run.kind.unit for run in runs}
    return units.pop() if len(units) == 1 else "problem"


def _own_charts(run: Run) -> list[Chart]:
    every = list(chain(*run.display.sections(run.config, ready_of(run), run.scored).values()))
    single = [chart for chart in every if not (chart.within or chart.set or chart.stacked or chart.curves)]
    of_episodes = [c for c in every if c.id in _OF_EPISODES and (c.only or c.id in COMPARED)]
    return [*single, *(replace(chart, **COMPARED.get(chart.id, {})) for chart in of_episodes)]


def _compared(run: Run) -> tuple[str, ...]:
    return run.display.compared_by_score if run.led_by_score else run.display.compared


def common_sets(runs: list[Run]) -> list[str]:
    labels = [label for run in runs for label in run.config.set_labels]
    return [label for label in dict.fromkeys(labels) if labels.count(label) >= min(2, len(runs))]


def overlay(
    lines: list[Line], charts: list[Chart], offsets: dict[int, int], zoom: tuple[int, int] | None
) -> dict[str, Any]:
    runs = [run for line in lines for run in line.runs]
    end = max(run.step + offsets.get(run.pk, 0) for run in runs)
    low, high = zoom or (0, end)
    most = max(4, min(_POINTS_IN_A_CURVE, _POINTS_ON_A_PAGE // (len(runs) * len(charts) or 1)))
    width = max(1, ceil((min(high, end) - low) / most))

    def drawn(run: Run) -> dict[str, Any]:
        offset = offsets.get(run.pk, 0)
        window = (low - offset, min(high - offset, run.step))
        return {
            "name": f"seed {run.config.seed}",
            "offset": offset,
            "curves": _curves(run, (run.folder, run.seq), tuple(charts), window, width, most),
            "links": {chart.id: _link(run, chart) for chart in charts},
        }

    return {
        "end": end,
        "width": width,
        "lines": [
            {"name": line.name, "color": line.color, "dash": line.dash, "runs": list(map(drawn, line.runs))}
            for line in lines
        ],
    }


@lru_cache(maxsize=64)
def _curves(
    run: Run, version: object, charts: tuple[Chart, ...], window: tuple[int, int], width: int, most: int
) -> dict[str, Curve]:
    """Means of `width` steps, cut at the same steps in every run so that seeds can be averaged."""
    keys = (key for chart in charts if chart.kind == "step" for key in (chart.key, *chart.without))
    # Only the record knows the names of an agent's tools.
    columns = read_columns(run, [] if run.config.has_episodes else [(key,) for key in ("rollouts", *keys)])
    low, high = window
    steps = np.arange(1 + max(0, low // width - 1) * width, min(run.step, high + width) + 1)
    curves, own = {}, {chart.id for chart in _own_charts(run)}
    for chart in charts:
        if not (chart.set or chart.id in own):  # a policy's loss and a reward model's only share a name
            points = []
        elif chart.kind == "step":
            values = _values(chart, columns, run.step)
            ends = np.minimum(steps[::width] + width - 1, run.step)
            points = list(zip(ends.tolist(), means(values[steps], width).tolist(), strict=True))
        else:
            points = evaluation_curve(run, chart)
            points = points[: -1 : ceil(len(points) / most) or 1] + points[-1:]
        curves[chart.id] = [(step, float(f"{value:.5g}")) for step, value in points if np.isfinite(value)]
    return curves


def _values(chart: Chart, columns: dict[Metric, Column], steps: int) -> Column:
    """One curve for the run. Where its own page has one for each tool, they are taken together."""
    if not chart.within:
        total = total_of(columns, (), "rollouts", chart.without) if chart.per_rollout else 1
        return columns[chart.key,] / total

    def summed(key: str) -> Column:
        own = (values for path, values in columns.items() if (path[:-2], path[-1]) == (chart.within, key))
        return sum(map(np.nan_to_num, own), np.zeros(steps + 1))

    values = columns[*chart.within, chart.only] if chart.only else summed(chart.key)
    if chart.per:
        values = values / np.where((whole := summed(chart.per)) > 0, whole, np.nan)
    return np.nan_to_num(values) / columns[chart.count_in] if chart.count_in else values


def _link(run: Run, chart: Chart) -> str:
    """Returns the address that a point of the chart opens, which lacks only the step."""
    has_rollouts = chart.kind == "step" and "rollouts" in run.display.tabs
    page, name = ("rollouts", "step") if has_rollouts else ("evaluation", "after")
    return (
        f"{reverse(page, args=[run.pk])}?{urlencode(({'set': chart.set} if chart.set else {}) | {name: ''})}"
    )
