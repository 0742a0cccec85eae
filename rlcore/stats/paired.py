"""Joins two evaluations by problem, and tests the change in one measure of their answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.stats.intervals import ALPHA, bootstrap_interval, mcnemar, paired_interval, sign_flip

Answer = Mapping[str, Any]  # a row of an evaluation
Matched = tuple[list[Answer], list[Answer]]  # one problem's samples, before and after
Figure = Callable[[Answer], float]
UNCLEAR = "no clear change"


def by_problem(rows: Iterable[Answer]) -> dict[str, list[Answer]]:
    problems = defaultdict(list)
    for row in rows:
        problems[row["problem_id"]].append(row)
    for samples in problems.values():
        samples.sort(key=lambda row: row.get("sample", 0))
    return dict(problems)


def restricted(matched: Iterable[Matched], keep: Callable[[Answer], bool]) -> list[Matched]:
    """The samples to keep, of the problems that then have some on both sides."""
    kept = ((list(filter(keep, old)), list(filter(keep, new))) for old, new in matched)
    return [(old, new) for old, new in kept if old and new]


def accuracy_change(matched: Sequence[Matched], right: Figure, sampled: bool) -> dict[str, Any]:
    if sampled:
        change = mean_change(matched, right, span=1)
        return change | {"interval": [max(-1.0, change["interval"][0]), min(1.0, change["interval"][1])]}
    outcomes = [(right(old), right(new)) for [old], [new] in matched]
    n, fixed, broken = len(matched), outcomes.count((False, True)), outcomes.count((True, False))
    before, after = (sum(side) / n for side in zip(*outcomes, strict=True))
    test = mcnemar(fixed, broken), paired_interval(fixed, broken, n)
    return _change("mcnemar", n, (before, after), (fixed, broken), *test)


def mean_change(matched: Sequence[Matched], measure: Figure, span: float | None = None) -> dict[str, Any]:
    """Test the change in a mean. Problems are the trials, each with the mean of its samples."""
    means = np.array([[sum(map(measure, side)) / len(side) for side in sides] for sides in matched])
    span = span or float(np.ptp(means)) or 1.0
    differences = means[:, 1] - means[:, 0]
    differences[np.abs(differences) < 1e-12 * np.abs(means).max(axis=1)] = 0  # the order of a sum
    # Signs can be flipped only if the sides are alike but for the change. One sample of a problem that is
    # seldom solved is nearly always below the mean of 32, so the test takes as many from each side.
    even = differences.copy()
    for index, (old, new) in enumerate(matched):
        if len(old) != len(new):
            gaps = [measure(b) - measure(a) for a, b in zip(old, new, strict=False)]
            even[index] = sum(gaps) / len(gaps)
    p_value = sign_flip(even) if even.sum() * differences.sum() > 0 else 1.0
    moved = int((differences > 0).sum()), int((differences < 0).sum())
    interval = bootstrap_interval(differences, span)
    return _change("bootstrap", len(matched), means.mean(axis=0).tolist(), moved, p_value, interval)


def _change(
    method: str,
    n: int,
    means: Sequence[float],
    moved: tuple[int, int],
    p_value: float,
    interval: tuple[float, float],
) -> dict[str, Any]:
    low, high = interval
    clear = p_value < ALPHA and not low <= 0 <= high
    if not clear:  # the interval is approximate, and must not rule out a 0 that the test allows
        low, high = min(low, 0.0), max(high, 0.0)
    return {
        "conclusion": ("better" if low > 0 else "worse") if clear else UNCLEAR,
        "method": method,
        "n": n,
        "before": means[0],
        "after": means[1],
        "fixed": moved[0],
        "broken": moved[1],
        "p_value": p_value,
        "interval": [low, high],
    }
