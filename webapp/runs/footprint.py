"""How much disk a run's directory takes, and for what."""

import shutil
import time
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rlcore.rundir import ROWS
from rlcore.system.disk import size_of

_FRESH_SECONDS = 10  # a live header is rendered far more often than this
_KINDS = {"checkpoint-": "Checkpoints", "snapshot-": "Snapshots", "model": "Final model", ROWS: "Samples"}
_OTHER = "Events, logs and the rest"


@dataclass(frozen=True)
class Footprint:
    """The bytes that a run's directory takes, and those free on its disk."""

    sizes: list[tuple[str, int]]  # bytes, by what takes them
    free: int

    @property
    def total(self) -> int:
        return sum(size for _, size in self.sizes)


def footprint(run: Path, status: str) -> Footprint | None:
    """Measures a run's directory, if there is one. The result is cached briefly, for each status."""
    return _measured(run, status, int(time.monotonic() / _FRESH_SECONDS))


def forget_footprints() -> None:
    """For when a user has just freed something, and looks at once."""
    _measured.cache_clear()


@lru_cache(maxsize=256)
def _measured(run: Path, *_: object) -> Footprint | None:
    sizes: Counter[str] = Counter()
    try:
        for path in [*(path for path in run.iterdir() if path.name != "attempts"), *run.glob("attempts/*/*")]:
            kind = next((kind for start, kind in _KINDS.items() if path.name.startswith(start)), _OTHER)
            sizes[kind] += size_of(path)
        free = shutil.disk_usage(run).free
    except OSError:
        return None
    return Footprint([(kind, sizes[kind]) for kind in (*_KINDS.values(), _OTHER) if sizes[kind]], free)
