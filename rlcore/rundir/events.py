"""What a run reports as it goes, and how it is written as JSON."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

Kind = Literal["start", "progress", "notice", "ready", "step", "eval", "set", "alert", "checkpoint", "end"]
Data = TypeVar("Data", covariant=True, default=Any)
# PostgreSQL stores neither NUL nor half a surrogate pair, and UTF-8 cannot hold the latter.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class Event(Generic[Data]):
    """One line of an attempt's `events.jsonl`. records.py has the shape of each kind's data."""

    kind: Kind
    time: float
    data: Data
    step: int | None = None
    rows: tuple[int, int] | None = None  # the bytes of `rows.jsonl` that hold its rollouts or answers
    attempt: int = 1
    checksum: int | None = None  # the CRC-32 of those bytes

    def superseded_by(self, ready: "Event") -> bool:
        """Whether a later attempt does this event's step again. One that never got ready changes nothing."""
        return self.step is not None and (ready.step is None or self.step > ready.step)


def storable(value: Any) -> Any:
    """The value with null for each non-finite number and U+FFFD for each unstorable character."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return value


def json_line(value: Any) -> bytes:
    return json.dumps(storable(value), separators=(",", ":"), allow_nan=False).encode() + b"\n"
