"""A worker's GPUs: which are free, and holding some for a child until all that it started has ended.

A GPU's lock dies with the worker that has it, but the worker's children take a while longer, and
some have sessions of their own. So they all inherit a mark in their environment, which is noted beside
the lock. Whoever has the lock next ends what still bears that mark.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil
from django.conf import settings
from filelock import FileLock, Timeout

from rlcore.preflight.machine import Machine, this_machine
from rlcore.system.gpus import PATIENCE_SECONDS, VISIBLE, Gpu, has_driver, read_gpus

_MARK = "_ROLLSCOPE_MARK"
_WAIT_SECONDS = 5
# On macOS, psutil raises the last two for some processes that it may not read.
_UNREADABLE = (psutil.Error, SystemError, OSError)
_READ_SECONDS = 2.0
logger = logging.getLogger(__name__)


@contextmanager
def hold(gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Lock the GPUs, and yield the child's variables. Raises `filelock.Timeout` if one is still another's."""
    mark = token_hex(16)
    with ExitStack() as stack:
        for uuid in sorted(gpus):
            stack.enter_context(_lock(uuid, _WAIT_SECONDS))
            _clear(uuid)
            _note(uuid).write_text(mark)
            stack.callback(_note(uuid).unlink, missing_ok=True)
        stack.callback(_end_marked, mark)
        # vLLM renames its processes, which overwrites their environment unless SPT_NOENV is set.
        variables = {_MARK: mark, "SPT_NOENV": "1"}
        # Without nvidia-smi, GPUs of other kinds are not the worker's to hide.
        yield variables | ({VISIBLE: ",".join(gpus)} if gpus or has_driver() else {})


def is_held(uuid: str) -> bool:
    """Whether a living worker holds the GPU. What a dead one left on it is ended."""
    try:
        if _note(uuid).exists():
            with _lock(uuid, 0):
                _clear(uuid)
    except Timeout:
        return True
    return False


def _lock(uuid: str, seconds: float) -> FileLock:
    return FileLock(_note(uuid).with_suffix(".lock"), timeout=seconds)


def _note(uuid: str) -> Path:
    return settings.HOME / "gpus" / f"{uuid}.holder"


def _clear(uuid: str) -> None:
    with suppress(FileNotFoundError):
        _end_marked(_note(uuid).read_text())
        _note(uuid).unlink()


def _end_marked(mark: str) -> None:
    """Kill the processes with the mark, and wait. Looking again catches those started meanwhile."""
    while marked := _marked(mark):
        for process in marked:
            with suppress(*_UNREADABLE):
                process.kill()
        while any(map(_lives, marked)):
            time.sleep(0.02)


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(*_UNREADABLE):  # it has ended, or is another user's
            if (process := psutil.Process(pid)).environ().get(_MARK) == mark:
                found.append(process)
    return found


def _lives(process: psutil.Process) -> bool:
    """Whether it may hold anything. An orphan stays a zombie where nobody reaps it, as in containers."""
    with suppress(*_UNREADABLE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class MachineMonitor:
    """Reads what a worker reports of its machine, in a thread of its own, as nvidia-smi can hang."""

    def __init__(self, patience: float = PATIENCE_SECONDS) -> None:
        self._patience = patience
        self._machine: Machine | None = None  # until the first reading
        self._states: dict[Gpu, str] = {}
        self._problem, self._read_at = "", time.monotonic()

    def keep_reading(self, shutting_down: threading.Event) -> None:
        while not shutting_down.is_set():
            try:
                self.read()
            except Exception:  # the report goes stale, and says so
                logger.exception("Reading the machine's GPUs failed.")
            shutting_down.wait(_READ_SECONDS)

    def read(self) -> None:
        # The locks come first: memory that a run had just before it ended is nobody else's.
        held = {gpu.uuid for gpu in self._states if is_held(gpu.uuid)}
        reading = read_gpus(self._patience)
        if reading.problem and reading.problem != self._problem:
            logger.warning("%s", reading.problem)
        if reading.problem and not reading.gpus:  # they are still there, so their runs must not go to the CPU
            states = dict.fromkeys(self._states, "unknown")
        else:
            states = {gpu: _state(gpu, gpu.uuid in held or is_held(gpu.uuid)) for gpu in reading.gpus}
        self._states, self._problem, self._read_at = states, reading.problem, time.monotonic()
        if not self._machine or (reading.gpus and not self._machine.gpus):
            self._machine = this_machine(reading.gpus)
            if self._machine.driver_mismatch:
                logger.warning("%s", self._machine.driver_mismatch)

    def report(self) -> dict[str, Any]:
        """The fields of a `Worker`, from the last reading. It never waits."""
        machine, states, problem = self._machine, self._states, self._problem
        if time.monotonic() - self._read_at > self._patience + 2 * _READ_SECONDS:
            # A call that is stuck in the driver outlives its timeout.
            states, problem = dict.fromkeys(states, "unknown"), "nvidia-smi is not answering."
        memory = psutil.virtual_memory()
        usage = {
            "host": socket.gethostname(),
            "cores": psutil.cpu_count(),
            "cpu": psutil.cpu_percent(),
            "memory": memory.total,
            "used": memory.total - memory.available,
            "gpus": [asdict(gpu) | {"state": state} for gpu, state in states.items()],
            "problem": problem,
        }
        return {"machine": machine and asdict(machine.with_gpus(list(states))), "usage": usage}


def _state(gpu: Gpu, held: bool) -> str:
    if held:
        return "locked"
    return "filled" if (gpu.used or 0) > settings.GPU_FILLED_MIB * 1024**2 else "free"
