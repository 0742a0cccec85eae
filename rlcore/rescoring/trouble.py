"""Finds the step from which a run climbed its old reward, and left the new one behind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_FEWEST_STEPS = 4
_SMALLEST_DRIFT = 0.25  # in standard deviations of a rollout's reward
_ONSET = 0.2  # the share of the whole drift at which it counts as begun


def trouble_step(steps: Sequence[Mapping[str, Any]], deviations: Mapping[str, float]) -> int | None:
    """The first step whose rollouts show it; None if the two rewards do not part beyond the noise.

    Each reward is measured in its own standard deviations, so that a change of scale is no trouble.
    """
    steps = [each for each in steps if each["old"] is not None and each["new"] is not None]
    if len(steps) < _FEWEST_STEPS:
        return None
    old, new = (np.array([each[side] for each in steps]) / (deviations[side] or 1) for side in ("old", "new"))
    gaps, width = old - new, max(2, len(steps) // 10)

    def smoothed(values: Any) -> Any:
        return np.convolve(values, np.ones(width) / width, "valid")

    level = smoothed(gaps)
    peak = int(level.argmax())
    drift = level[peak] - level[0]
    # From the differences between neighbours, so that the drift itself adds little to it.
    noise = np.median(np.abs(np.diff(gaps))) * 1.05 * np.sqrt(2 / width)
    old_rise, new_rise = (smoothed(side)[peak] - smoothed(side)[0] for side in (old, new))
    if drift < max(_SMALLEST_DRIFT, 4 * noise) or new_rise > old_rise / 2:
        return None
    mark = level[0] + _ONSET * drift
    calm = int(np.flatnonzero(level[:peak] <= mark)[-1])  # the last window before it
    later = np.flatnonzero(gaps[calm + 1 :] > mark)
    return int(steps[calm + 1 + later[0]]["step"])
