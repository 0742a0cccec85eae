"""What a worker reports of its machine. It is read in a thread of its own, as nvidia-smi can hang."""

import logging
import socket
import threading
import time
from dataclasses import asdict
from typing import Any

import psutil
from django.conf import settings

from rlcore.preflight.machine import Machine, this_machine
from rlcore.system.gpus import PATIENCE_SECONDS, Gpu, read_gpus
from workers.gpus import is_held

_READ_SECONDS = 2.0
logger = logging.getLogger(__name__)


class Gauges:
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
        self._machine = self._machine or this_machine(reading.gpus)

    def report(self) -> dict[str, Any]:
        """The fields of a `Worker`. It never waits."""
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
