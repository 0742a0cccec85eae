"""How a process that trains asks the dashboard on this home folder to show its run, live.

The dashboard holds a lock in the home's following/ for as long as it runs. It takes each NAME.run there as
the path of a run directory to follow, and answers with NAME.link, the address of the run's page.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from filelock import FileLock, Timeout

from rlcore.system.home import home

FOLLOWING, LOCK = "following", ".lock"
REQUEST, ANSWER = ".run", ".link"
_PATIENCE_SECONDS, _LOOK_SECONDS = 5.0, 0.05


def live_page(run: Path) -> str | None:
    """The address at which the dashboard shows the run until its attempt ends. None without a dashboard."""
    with suppress(OSError):  # the home is another user's, say, which is no reason not to train
        if _is_running(folder := home() / FOLLOWING):
            request = folder / f"{token_hex(8)}{REQUEST}"
            write_whole(request, os.fsencode(run.resolve()))
            return _answer(request.with_suffix(ANSWER))
    return None


def write_whole(path: Path, content: bytes) -> None:
    (draft := path.with_suffix(".draft")).write_bytes(content)
    draft.replace(path)


def _is_running(folder: Path) -> bool:
    try:
        if folder.is_dir():
            with FileLock(folder / LOCK, blocking=False):
                pass
    except Timeout:
        return True
    return False


def _answer(path: Path) -> str | None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            return None
        time.sleep(_LOOK_SECONDS)
    address = path.read_text(encoding="utf-8")
    path.unlink()
    return address
