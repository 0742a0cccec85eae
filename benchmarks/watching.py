"""Runs a command, and measures it from outside."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from rlcore.system.gpus import read_gpus

_LOOK_SECONDS = 0.2


class Watched(NamedTuple):
    started: float  # by the clock
    seconds: float
    peak: int  # bytes


class Failed(SystemExit):
    """With the command's last words."""


def watch(command: Sequence[str], enough: Callable[[], bool] = bool, gpu: bool = False) -> Watched:
    """Until it exits or `enough`. The peak is its and its children's resident size, or the GPUs' use."""
    with tempfile.TemporaryFile() as log:
        started, peak = time.time(), 0
        child = psutil.Popen(command, stdout=log, stderr=log)
        while child.poll() is None and not enough():
            with suppress(psutil.Error):
                peak = max(peak, _on_gpus() if gpu else resident(child))
            time.sleep(_LOOK_SECONDS)
        seconds = time.time() - started
        if child.poll() is None:
            child.terminate()
            child.wait()
        elif child.returncode:
            log.seek(0)
            last_words = log.read().decode(errors="replace")[-2000:]
            raise Failed(f"{subprocess.list2cmdline(command)} failed:\n{last_words}")
    return Watched(started, seconds, peak)


def rollscope(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "rollscope", *map(str, arguments)]


@contextmanager
def running(command: list[str], ready: str, **options: Any) -> Iterator[str]:
    """Gives the line with which it says that it is ready."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield next(line for line in process.stdout or () if ready in line)
        finally:
            process.terminate()


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def resident(process: psutil.Process) -> int:
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])


def _on_gpus() -> int:
    return sum(gpu.used or 0 for gpu in read_gpus().gpus)
