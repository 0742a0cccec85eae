"""A reward that breaks every tie, so that each rollout needs its backward pass. Both trainers call it."""

from random import Random
from typing import Any

_random = Random(0)


def jitter(completions: list[Any], **_: Any) -> list[float]:
    return [_random.random() / 100 for _ in completions]
