"""Calls a module's functions in separate processes, under hard time and memory limits.

These are plain child processes, not multiprocessing's: those would import the user's script
again, or inherit the trainer's memory.
"""

import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from queue import LifoQueue
from typing import Any, Literal

import psutil

from rlcore.system.secrets import plugin_environment
from rlcore.system.stopwatch import CLOCK_FACTOR, POLL_SECONDS, Stopwatch

_START_SECONDS = 120


@dataclass(frozen=True)
class Outcome:
    """What came of one call."""

    status: Literal["ok", "timeout", "memory", "error", "refused"]  # refused: it raised a UserError
    value: Any = None  # the result, or for an error its description


_DIED = Outcome("error", "the grading process died")


class Pool:
    """Spreads calls of the module's `handle` over several processes. `seconds` is CPU time."""

    def __init__(
        self, module: str, seconds: float, memory_bytes: int, environment: Mapping[str, str] | None = None
    ) -> None:
        self._seconds = seconds
        size = min(8, os.cpu_count() or 1)
        self._processes = [Process(module, memory_bytes, environment) for _ in range(size)]
        # Last in, first out, so that a process is started only when the running ones are busy.
        self._idle: LifoQueue[Process] = LifoQueue()
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(size)

    def map(self, calls: Iterable[Sequence[Any]]) -> list[Outcome]:
        return list(self._threads.map(self._call, calls))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.kill()

    def _call(self, arguments: Sequence[Any]) -> Outcome:
        process = self._idle.get()
        try:
            return process.call("handle", arguments, self._seconds, by_cpu=True)
        finally:
            self._idle.put(process)


class Process:
    """One child, started by the first call and again after any call that fails.

    Arguments are pickled, so they keep their types. Results are JSON, so the child runs nothing here.
    """

    def __init__(
        self, module: str, memory_bytes: int | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self._command = [sys.executable, "-P", "-m", "rlcore.system.pool_child", module]
        self._command.append(str(memory_bytes or 0))
        self._memory_bytes, self._environment = memory_bytes, environment or {}
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def call(self, function: str, arguments: Sequence[Any], seconds: float, by_cpu: bool = False) -> Outcome:
        request = pickle.dumps((function, arguments, seconds * CLOCK_FACTOR if by_cpu else seconds))
        outcome = None
        try:
            outcome = self._exchange(request, seconds, by_cpu)
            return outcome
        finally:
            # Also when interrupted: the late reply would be taken for the next call's.
            if outcome is None or outcome.status != "ok":
                self.kill()

    def kill(self) -> None:
        if (child := self._child) is None:
            return
        descendants = _family(child)[1:] if self.running else []
        self._child = None
        with suppress(BrokenPipeError), child:  # closes the pipes, and waits
            child.kill()
            for descendant in descendants:
                with suppress(psutil.Error):
                    descendant.kill()

    def _exchange(self, request: bytes, seconds: float, by_cpu: bool) -> Outcome:
        if not self.running:
            self.kill()
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**plugin_environment(), **self._environment},
            )
            if self._reply(self._child, _START_SECONDS).status != "ok":
                return Outcome("error", "the grading process did not start")
        assert self._child
        assert self._child.stdin
        stopwatch = Stopwatch([psutil.Process(self._child.pid)]) if by_cpu else None
        with suppress(BrokenPipeError):  # the missing reply reports it
            self._child.stdin.write(request)
            self._child.stdin.flush()
        return self._reply(self._child, seconds, stopwatch)

    def _reply(
        self, child: subprocess.Popen[bytes], seconds: float, stopwatch: Stopwatch | None = None
    ) -> Outcome:
        assert child.stdout
        began = time.monotonic()
        while not wait([child.stdout.fileno()], POLL_SECONDS):
            if child.poll() is not None:  # a fork of it may hold the pipe open
                return _DIED
            if stopwatch:
                stopwatch.look(_family(child))
            if (stopwatch.seconds if stopwatch else time.monotonic() - began) > seconds:
                return Outcome("timeout")
            with suppress(psutil.Error):  # macOS does not enforce the child's own memory limit
                if self._memory_bytes and psutil.Process(child.pid).memory_info().rss > self._memory_bytes:
                    return Outcome("memory")
        line = child.stdout.readline()
        return Outcome(*json.loads(line)) if line.endswith(b"\n") else _DIED


def _family(child: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """The child, and then its descendants."""
    with suppress(psutil.Error):
        process = psutil.Process(child.pid)
        return [process, *process.children(recursive=True)]
    return []
