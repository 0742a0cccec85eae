"""Intervals and tests: exact ones for right-or-wrong outcomes, and seeded resampling for means."""

from functools import lru_cache
from math import comb, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson(successes: float, n: int) -> tuple[float, float]:
    """Wilson's 95% score interval for a proportion."""
    centre = (successes + Z**2 / 2) / (n + Z**2)
    half = Z * sqrt(successes * (n - successes) / n + Z**2 / 4) / (n + Z**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == n else centre + half


def pass_at(k: int, correct: int, samples: int) -> float:
    """The chance that `k` of the samples, drawn without replacement, hold a right one: unbiased pass@k."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value for "a change is as likely to fix a problem as to break one"."""
    if fixed == broken:
        return 1.0
    from scipy.special import bdtr  # a third of the start of every command, most of which never come here

    return min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)))


def paired_interval(fixed: int, broken: int, n: int) -> tuple[float, float]:
    """Bonett and Price's 95% interval for the change in accuracy on the same `n` problems.

    It is Wald's interval after adding one fixed and one broken problem, which keeps its coverage
    when few problems change.
    """
    up, down = (fixed + 1) / (n + 2), (broken + 1) / (n + 2)
    half = Z * sqrt((up + down - (up - down) ** 2) / (n + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


Floats = NDArray[np.float64]

_RESAMPLES = 4095
_EXACT = 12  # up to this many differences, every pattern of signs is tried
_BLOCKS = 256  # more problems are resampled in this many random blocks, which bounds time and memory
_FEWEST = 6  # problems that differ from the commonest difference; with fewer, many resamples have no spread


def bootstrap_interval(differences: Floats, span: float) -> tuple[float, float]:
    """The 95% studentized bootstrap interval. `span` is how far one problem's score could move."""
    scaled = np.round(differences / span, 12)
    n, mean = len(scaled), float(differences.mean())
    if n - np.unique(scaled, return_counts=True)[1].max() < _FEWEST:
        # Bonett and Price's adjustment: one more problem that went all the way up, and one down.
        padded = np.append(scaled, [1, -1])
        low, high = span * (padded.mean() + np.array([-Z, Z]) * padded.std() / np.sqrt(n + 2))
    else:
        residuals = _in_blocks(scaled - scaled.mean())
        draws = _draws(len(residuals))
        sums = draws @ residuals
        spreads = np.sqrt(np.maximum(draws @ residuals**2 - sums**2 / len(residuals), 1e-24))
        pivots = np.quantile(sums / spreads, [1 - ALPHA / 2, ALPHA / 2])
        low, high = mean - span * pivots * np.linalg.norm(residuals) / n
    return min(float(low), mean), max(float(high), mean)


def sign_flip(differences: Floats) -> float:
    """The two-sided p-value for "each problem was as likely to move this far the other way"."""
    moved = _in_blocks(differences[differences != 0])
    sums = np.abs(_signs()[:, : len(moved)] @ moved)
    return float(np.mean(sums >= sums[0] - 1e-9 * np.abs(moved).sum()))


def _in_blocks(values: Floats) -> Floats:
    if len(values) <= _BLOCKS:
        return values
    blocks = np.random.default_rng(0).permutation(len(values)) % _BLOCKS
    return np.bincount(blocks, values).astype(float)


@lru_cache(maxsize=2)
def _draws(n: int) -> Floats:
    """(resamples, n): how often each resample holds each problem."""
    drawn = np.random.default_rng(1).integers(n, size=(_RESAMPLES, n)) + n * np.arange(_RESAMPLES)[:, None]
    return np.bincount(drawn.ravel(), minlength=_RESAMPLES * n).reshape(-1, n).astype(float)


@lru_cache(maxsize=1)
def _signs() -> Floats:
    """(patterns, blocks). The first pattern is the one observed.

    The first columns count in binary, so they hold all their patterns equally often. The rest are random.
    """
    flips = np.random.default_rng(2).integers(2, size=(2**_EXACT, _BLOCKS))
    flips[:, :_EXACT] = np.arange(2**_EXACT)[:, None] >> np.arange(_EXACT) & 1
    flips[0] = 0
    return np.asfortranarray(1.0 - 2 * flips)
