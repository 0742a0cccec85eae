"""Score against length. static/js/lengths.js draws it."""

from typing import Any

import numpy as np

from webapp.pages.evals.ranks import Array, Ranks
from webapp.pages.run.downsampling import listed

_DRAWN, _EXTREMES = 1000, 10
_BINS, _FEWEST_IN_A_BIN = 12, 20


def length_plots(ranks: Ranks) -> dict[str, Any]:
    """The trends and correlations are of all pairs, however few are drawn."""
    drawn = ranks.only(_sample(ranks))
    scores, lengths = ranks.scores.ravel(), ranks.lengths.ravel()
    return {
        "pairs": len(ranks.ids),
        "ids": drawn.ids.tolist(),
        "right": drawn.right.tolist(),
        "scores": list(map(listed, drawn.scores)),
        "lengths": drawn.lengths.tolist(),
        "replies": {
            "trend": _trend(lengths, scores),
            "correlation": _cosine(lengths - lengths.mean(), scores - scores.mean()),
        },
        # Not centred, so that it does not matter which reply of a pair comes first.
        "differences": {
            "trend": _trend(ranks.longer_by, ranks.margins),
            "correlation": _cosine(ranks.longer_by, ranks.margins),
        },
    }


def _sample(ranks: Ranks) -> Array:
    """Ids are hashes, so the first pairs are a random sample. The outliers join them."""
    orders = [np.argsort(values) for values in (ranks.margins, ranks.longer_by)]
    ends = [end for order in orders for end in (order[:_EXTREMES], order[-_EXTREMES:])]
    return np.unique(np.concatenate([np.arange(min(_DRAWN, len(ranks.ids))), *ends]))


def _trend(x: Array, y: Array) -> dict[str, Any]:
    """The means of bins with about as many points each. Equal lengths share a bin."""
    count = min(_BINS, len(x) // _FEWEST_IN_A_BIN)
    bins = np.searchsorted(np.quantile(x, np.linspace(0, 1, count + 1)[1:-1]), x)
    sizes = np.bincount(bins)
    return {
        axis: listed(np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0])
        for axis, values in (("x", x), ("y", y))
    }


def _cosine(a: Array, b: Array) -> float | None:
    size = np.linalg.norm(a) * np.linalg.norm(b)
    return float(a @ b / size) if size else None
