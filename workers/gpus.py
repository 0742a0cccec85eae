"""Gives a child process its GPUs, and frees them only once everything that it started has ended.

A GPU's lock dies with the worker that has it, but the worker's children take a while longer, and
some have sessions of their own. So they all inherit a mark in their environment, which is noted beside
the lock. Whoever has the lock next ends what still bears that mark.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import psutil
from django.conf import settings
from filelock import FileLock, Timeout

from rlcore.system.gpus import VISIBLE, has_driver

_MARK = "_ROLLSCOPE_MARK"
_WAIT_SECONDS = 5
# On macOS, psutil raises the last two for some processes that it may not read.
_UNREADABLE = (psutil.Error, SystemError, OSError)


@contextmanager
def hold(gpus: Sequence[str]) -> Iterator[dict[str, str]]:
    """Yields the child's variables. Raises `filelock.Timeout` if one of the GPUs is still another's."""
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
    """By a living worker. What a dead one left on the GPU is ended."""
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
    """Returns when they are gone. Looking again catches those that were started meanwhile."""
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
    """An orphan stays a zombie where nobody reaps it, as in many containers. It then holds nothing."""
    with suppress(*_UNREADABLE):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
