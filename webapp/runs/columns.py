"""A run's step metrics as arrays. Full blocks of steps are stored packed; the rest come from their events."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from django.db.models import Max
from numpy.typing import NDArray

from webapp.runs.models import Run, Stretch

BLOCK = 250

Metric = tuple[str, ...]  # a path in a step event's data
Column = NDArray[np.float64]  # indexed by step, so [0] is NaN, like each step without a value


def pack_metrics(run: Run) -> None:
    """Store the blocks that have filled up."""
    for last in range(_packed(run) + BLOCK, run.step + 1, BLOCK):
        columns: dict[Metric, Column] = defaultdict(lambda: np.full(BLOCK, np.nan))
        for step, metric, value in _recorded(run, last - BLOCK, last):
            columns[metric][(step - 1) % BLOCK] = value
        Stretch.objects.bulk_create(
            Stretch(run=run, step=last, metric=json.dumps(metric), values=values.astype("<f8").tobytes())
            for metric, values in columns.items()
        )


def read_columns(run: Run, only: Sequence[Metric] = ()) -> dict[Metric, Column]:
    """Every metric, or `only` some. One that was never recorded reads as all NaN."""
    columns: dict[Metric, Column] = defaultdict(lambda: np.full(run.step + 1, np.nan))
    packed = _packed(run)
    stretches = run.stretches.filter(step__lte=packed).order_by("step", "pk")
    if only:
        stretches = stretches.filter(metric__in=[json.dumps(metric) for metric in only])
    paths: dict[str, Metric] = {}
    for last, name, values in stretches.values_list("step", "metric", "values"):
        if name not in paths:
            paths[name] = tuple(json.loads(name))
        columns[paths[name]][last - BLOCK + 1 : last + 1] = np.frombuffer(values, "<f8")
    for step, metric, value in _recorded(run, packed, run.step):
        columns[metric][step] = value
    return columns


def total_of(columns: dict[Metric, Column], path: Metric, key: str, without: Sequence[str] = ()) -> Column:
    """What to divide a count by: one metric less some others. It is NaN where nothing is left."""
    total = columns[*path, key] - sum(np.nan_to_num(columns[*path, each]) for each in without)
    return np.where(total > 0, total, np.nan)


def _packed(run: Run) -> int:
    return run.stretches.filter(step__lte=run.step).aggregate(last=Max("step"))["last"] or 0


def _recorded(run: Run, after: int, last: int) -> Iterator[tuple[int, Metric, float]]:
    events = run.events.filter(kind="step", step__gt=after, step__lte=last).order_by("step")
    for step, data in events.values_list("step", "data"):
        yield from ((step or 0, metric, value) for metric, value in _numbers(data, ()))


def _numbers(data: dict[str, Any], path: Metric) -> Iterator[tuple[Metric, float]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _numbers(value, (*path, key))
        elif isinstance(value, (int, float)):
            yield (*path, key), value
