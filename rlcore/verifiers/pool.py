"""Calls a module's `handle` function in separate processes, under hard time and memory limits.

These are plain child processes, not multiprocessing's: those would import the user's script
again, or inherit the trainer's memory.
"""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import LifoQueue
from typing import Any, Literal

import psutil

_START_SECONDS = 120
_WATCH_SECONDS = 0.05


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "timeout", "memory", "error"]
    value: Any = None  # the result, or for an error its description


class Pool:
    def __init__(self, module: str, seconds: float, memory_bytes: int) -> None:
        size = min(8, os.cpu_count() or 1)
        self._processes = [_Process(module, seconds, memory_bytes) for _ in range(size)]
        # Last in, first out, so that a process is started only when the running ones are busy.
        self._idle: LifoQueue[_Process] = LifoQueue()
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
            return process.call(arguments)
        finally:
            self._idle.put(process)


class _Process:
    def __init__(self, module: str, seconds: float, memory_bytes: int) -> None:
        self._command = [sys.executable, "-P", "-m", "rlcore.verifiers.pool_child", module]
        self._command += [str(seconds), str(memory_bytes)]
        self._seconds, self._memory_bytes = seconds, memory_bytes
        self._child: subprocess.Popen[bytes] | None = None

    def call(self, arguments: Sequence[Any]) -> Outcome:
        if self._child is None or self._child.poll() is not None:
            self.kill()
            self._child = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if self._reply(self._child, _START_SECONDS).status != "ok":
                self.kill()
                return Outcome("error", "the grading process did not start")
        assert self._child.stdin
        with suppress(BrokenPipeError):  # the missing reply reports it
            self._child.stdin.write(json.dumps(arguments).encode() + b"\n")
            self._child.stdin.flush()
        outcome = self._reply(self._child, self._seconds)
        if outcome.status != "ok":
            self.kill()
        return outcome

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.communicate()
            self._child = None

    def _reply(self, child: subprocess.Popen[bytes], seconds: float) -> Outcome:
        assert child.stdout
        deadline = time.monotonic() + seconds
        while not select.select([child.stdout], [], [], _WATCH_SECONDS)[0]:
            if time.monotonic() > deadline:
                return Outcome("timeout")
            with suppress(psutil.Error):  # macOS does not enforce the child's own memory limit
                if psutil.Process(child.pid).memory_info().rss > self._memory_bytes:
                    return Outcome("memory")
        line = child.stdout.readline()
        return Outcome(*json.loads(line)) if line else Outcome("error", "the grading process died")
