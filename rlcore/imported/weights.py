"""Works out TRL's `reward_weights`, which it does not log, from each function's scores and the advantages.

Advantages give the ratios of the weights. TRL adds 1e-4 to the deviation that it divides by, and that
gives their scale. An estimate counts only if, rounded, it gives back every advantage to float32's precision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# The values of `scale_rewards`, and the aggregation "normalize_then_sum".
Scaling = Literal["group", "none", "batch", "each"]
_EPSILON = 1e-4
_ROUNDING = 3e-7  # a few of float32's


@dataclass(frozen=True)
class Scored:
    """The numbers of one batch."""

    scores: Array  # [groups, samples, columns]; NaN where a function returned None
    advantages: Array  # [groups, samples]

    @property
    def varies(self) -> NDArray[np.bool_]:
        """Which columns differ within some group. Only their weights show in the advantages."""
        return np.ptp(np.nan_to_num(self.scores), axis=1).any(axis=0)

    @property
    def whole(self) -> NDArray[np.bool_]:
        """The groups with no unscored rollout, which TRL's versions treat differently."""
        return ~np.any(np.all(np.isnan(self.scores), axis=2), axis=1)

    def first(self, columns: int) -> "Scored":
        return Scored(self.scores[..., :columns], self.advantages)

    def terms(self, scaling: Scaling) -> Array:
        """What the weights multiply."""
        if scaling != "each":
            return np.nan_to_num(self.scores)
        known = np.ma.masked_invalid(self.scores)
        spread = known.std(axis=1, ddof=1, keepdims=True) + _EPSILON
        return ((known - known.mean(axis=1, keepdims=True)) / spread).filled(0)


def explains(weights: Sequence[float], scaling: Scaling, batch: Scored) -> bool:
    """Whether TRL would compute the batch's advantages from these weights of its first columns."""
    batch = batch.first(len(weights))
    if scaling in ("batch", "each") and not batch.whole.all():
        return True  # there is no telling
    terms = batch.terms(scaling)[batch.whole] * np.array(weights)
    rewards, advantages = terms.sum(axis=2), batch.advantages[batch.whole]
    scale: Array | float = 1.0
    if scaling != "none":
        scale = rewards.std(axis=1 if scaling == "group" else None, ddof=1, keepdims=True) + _EPSILON
    error = np.abs(_centred(rewards) / scale - advantages)
    largest = np.abs(terms).sum(axis=2).max(axis=1, keepdims=True, initial=0)
    slack = 30 if scaling == "each" else 1  # its terms have been through a division already
    return bool((error <= slack * _ROUNDING * (largest / scale + 1) * (1 + np.abs(advantages))).all())


def recover(batches: Sequence[Scored], counts: Sequence[int]) -> tuple[list[float], Scaling] | None:
    """The weights of the first few columns, and the scaling. `counts` says how many columns that may be.

    A weight that the batches say nothing of is 1.
    """
    for weights, scaling in _candidates(batches, counts):
        if all(explains(weights, scaling, batch) for batch in batches):
            return weights, scaling
    return None


def _candidates(batches: Sequence[Scored], counts: Sequence[int]) -> Iterator[tuple[list[float], Scaling]]:
    """The simplest come first."""
    for count in sorted(counts, reverse=True):
        yield from (([1.0] * count, scaling) for scaling in get_args(Scaling))
    for count in sorted(counts):
        own = [batch.first(count) for batch in batches if batch.whole.any()]
        varies = np.any([batch.varies for batch in own], axis=0)
        found: list[tuple[list[float], Scaling]] = []
        for scaling in get_args(Scaling) if np.any(varies) else ():
            with np.errstate(all="ignore"):
                estimates = [each for each in _estimates(own, scaling, varies) if np.isfinite(each).all()]
            for rounded in (rounded for each in estimates if each.any() for rounded in _roundings(each)):
                weights = np.ones(count)
                weights[varies] = rounded
                found.append((weights.tolist(), scaling))
        yield from sorted(found, key=lambda each: sum(map(_digits, each[0])))


def _estimates(batches: Sequence[Scored], scaling: Scaling, varies: NDArray[np.bool_]) -> Iterator[Array]:
    each_batch = [batch.terms(scaling)[batch.whole][..., varies] for batch in batches]
    if scaling in ("batch", "each"):  # each batch has a scale of its own
        for terms, batch in zip(each_batch, batches, strict=True):
            shrunk = _solved(_centred(terms), batch.advantages[batch.whole])
            yield shrunk * _EPSILON / (1 - (terms @ shrunk).std(ddof=1))
        return
    terms = np.concatenate([_centred(each) for each in each_batch])
    advantages = np.concatenate([batch.advantages[batch.whole] for batch in batches])
    if scaling == "none":
        yield _solved(terms, advantages)
        return
    # The advantages of a group whose rewards deviate by s themselves deviate by s / (s + epsilon).
    shortfall = 1 - advantages.std(axis=1, ddof=1)
    untied = shortfall < 0.5
    if not untied.any():
        return
    # Multiplied through by the shortfall, so that its rounding weighs alike in every group.
    shrunk, target = (terms * shortfall[:, None, None])[untied], _EPSILON * advantages[untied]
    rough = _solved(shrunk, target)
    # The ratios are far more exact than that: no part of the weighted scores lies across the advantages.
    along = np.where(untied[:, None], advantages / np.linalg.norm(advantages, axis=1, keepdims=True), 0)
    across = (terms - along[..., None] * np.einsum("gs,gsc->gc", along, terms)[:, None]).reshape(
        -1, len(rough)
    )
    sizes = np.linalg.norm(terms.reshape(across.shape), axis=0)
    spreads, directions = np.linalg.eigh((across / sizes).T @ (across / sizes))
    free = directions[:, spreads < 1e-10]
    exact = free @ (free.T @ (rough * sizes)) / sizes
    yield exact * _solved((shrunk @ exact)[..., None], target)[0]


def _roundings(weights: Array) -> Iterator[list[float]]:
    """People choose round weights, and the scale is known less exactly than the ratios."""
    ratios = weights / np.abs(weights).max()
    for top in dict.fromkeys([1.0, *(_rounded(np.abs(weights).max(), digits) for digits in (1, 2, 3, 6))]):
        for digits, least in product((1, 2, 3, 6), (1e-3, 1e-6)):
            yield [_rounded(top * each, digits) if abs(each) > least else 0.0 for each in ratios]
    yield [
        _rounded(each, 2) if abs(ratio) > 5e-3 else 0.0 for each, ratio in zip(weights, ratios, strict=True)
    ]


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _digits(value: float) -> int:
    return len(f"{abs(value):e}".partition("e")[0].replace(".", "").rstrip("0"))


def _solved(terms: Array, target: Array) -> Array:
    return np.linalg.lstsq(terms.reshape(-1, terms.shape[-1]), target.ravel(), rcond=1e-7)[0].astype(float)


def _centred(values: Array) -> Array:
    return values - values.mean(axis=1, keepdims=True)
