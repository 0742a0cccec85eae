"""Tells a completion that ends in a loop."""

from collections.abc import Hashable, Sequence

_GRAM, _SHORTEST, _TAIL = 4, 20, 200


def is_repetitive(tokens: Sequence[Hashable]) -> bool:
    """Whether it ends in a loop: of the runs of four tokens near its end, over 60% have been there before."""
    tail = tuple(tokens[-_TAIL:])
    grams = [tail[i : i + _GRAM] for i in range(len(tail) - _GRAM + 1)]
    return len(tail) >= _SHORTEST and len(set(grams)) < 0.4 * len(grams)
