"""Times other processes by their CPU time, so that a busy machine changes no score."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

POLL_SECONDS = 0.05
ASLEEP_FACTOR = 3  # how many times its limit a process may sleep or block
CLOCK_FACTOR = 20  # how many times its limit it may take by the clock, whatever it does
_LONGEST_POLL = 1.0  # a longer one means that we were suspended ourselves


class Stopwatch:
    """The time that some processes have used since it was made. Call `look` at least every POLL_SECONDS."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self._seen = {process: _cpu_seconds(process) for process in processes}
        self._looked_at = time.monotonic()
        self._cpu = self._asleep = self._clock = 0.0

    @property
    def seconds(self) -> float:
        """The time to hold against a limit, as of the last look."""
        return max(self._cpu, self._asleep / ASLEEP_FACTOR, self._clock / CLOCK_FACTOR)

    def look(self, processes: Iterable[psutil.Process]) -> None:
        """Count what they used since the last look. One that is new counts from its start."""
        seen = {process: _cpu_seconds(process) for process in processes}
        used = max(0.0, sum(seen.values()) - sum(self._seen.values()))
        now = time.monotonic()
        passed = min(now - self._looked_at, _LONGEST_POLL)
        self._seen, self._looked_at = seen, now
        self._cpu += used
        self._clock += passed
        if not used and all(map(_is_asleep, seen)):
            self._asleep += passed


def _cpu_seconds(process: psutil.Process) -> float:
    """The CPU time of all its threads, and of its children that have ended."""
    with suppress(psutil.Error):
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return 0.0


def _is_asleep(process: psutil.Process) -> bool:
    """Whether none of its threads waits for a core or a disk. Only Linux tells."""
    with suppress(OSError, IndexError):  # a thread has just ended
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        states = {(each / "stat").read_bytes().rpartition(b")")[2].split()[0] for each in threads}
        return not states & {b"R", b"D"}
    return False
