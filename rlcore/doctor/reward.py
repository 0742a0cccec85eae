"""The trial run's reward."""

from typing import Any
from zlib import crc32


def arbitrary(completions: list[Any], **_: Any) -> list[float]:
    """Score each completion by its hash, so that no group is tied and every rollout is trained on."""
    return [crc32(str(completion).encode()) / 2**32 for completion in completions]
