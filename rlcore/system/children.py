"""Starts and ends child processes, which also end when their parent dies, however it died.

The parent holds the child's standard input open and never writes to it. The system closes it
when the parent goes, even on SIGKILL.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

_VARIABLE = "_ROLLSCOPE_LIFELINE"
GRACE_SECONDS = 10.0
SHUTDOWN_SECONDS = 90.0  # for a run to save a checkpoint when its worker is told to end


def start_child(
    module: str, *arguments: str, output: IO[Any] | None = None, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run a module in a process group of its own, tied to this process's life."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env={**os.environ, **(env or {}), _VARIABLE: "1", "PYTHONUNBUFFERED": "1"},
        start_new_session=True,
    )


def end_child(child: subprocess.Popen[bytes], grace: float = GRACE_SECONDS) -> None:
    """End a child by SIGTERM, then it and what is left of its group by SIGKILL, and wait for it."""
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace)
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
        os.killpg(child.pid, signal.SIGKILL)
    child.communicate()


def explain_death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, most likely because memory ran out"
    return "crashed with " + (
        f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
    )


def follow_parent(grace: float = GRACE_SECONDS) -> bool:
    """In a process that `start_child` started, end when the parent does. Says whether this is one."""
    if not os.environ.pop(_VARIABLE, None):
        return False

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return True
