"""The first process of a sandbox: forks one confined child at a time, which is far quicker than a new Python.

It is handed file descriptors and never reads from them, so no child inherits another's program or tests.
"""

import gc
import os
import random
import select
import signal
import site
import socket
import sys
from collections.abc import Callable

from . import judge, limits, runner, session

_ROLES: dict[bytes, Callable[..., None]] = {
    b"judge": judge.run_tests,
    b"module": runner.serve_module,
    b"script": runner.run_script,
    b"session": session.serve_session,
}
_WATCH_SECONDS = 0.02


def main(control: socket.socket) -> None:
    if os.getuid() == 0:  # the limit on threads does not bind root
        os.chmod("/tmp", 0o1777)  # noqa: PTH101
        os.setgroups([])
        os.setgid(limits.NOBODY)
        os.setuid(limits.NOBODY)
    limits.prctl(limits.PR_SET_PDEATHSIG, signal.SIGKILL)  # a change of user clears it
    limits.prctl(limits.PR_SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 only gets the signals that it handles
    site.setquit()
    gc.freeze()
    pristine = _scratch_state()
    while True:
        role, descriptors, _, _ = socket.recv_fds(control, 16, 3)
        if not role:
            os._exit(0)
        confined, confirm = os.pipe()
        if (child := os.fork()) == 0:
            os.close(confined)
            _become(role, descriptors, confirm, control)
            return
        for descriptor in (*descriptors, confirm):
            os.close(descriptor)
        if not os.read(confined, 1):
            os._exit(1)
        os.close(confined)
        while not select.select([control], [], [], _WATCH_SECONDS)[0]:
            if _scratch_overflows():
                os.kill(child, signal.SIGKILL)
        control.recv(16)
        os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        clean = _scratch_state() == pristine
        control.send(b"%d %d %d" % (code, clean, _scratch_overflows()))


def _become(role: bytes, descriptors: list[int], confirm: int, control: socket.socket) -> None:
    limits.confine()
    control.send(b"started")  # from here, so that the kernel tells the host which process to time
    control.close()
    os.dup2(1, 2)  # both are /dev/null from here on
    os.write(confirm, b"1")
    os.close(confirm)
    random.seed(role)  # so that a program gets the same score every time
    _ROLES[role](*descriptors)


def _scratch_state() -> tuple[int, ...]:
    status, usage = os.stat("/tmp"), os.statvfs("/tmp")  # noqa: PTH116
    return status.st_ctime_ns, status.st_mode, usage.f_ffree, usage.f_bfree


def _scratch_overflows() -> bool:
    """A tmpfs has no useful limit on files, and before bubblewrap 0.7 none on bytes."""
    usage = os.statvfs("/tmp")
    size, files = (usage.f_blocks - usage.f_bfree) * usage.f_frsize, usage.f_files - usage.f_ffree
    return size >= limits.SCRATCH_BYTES or files > limits.SCRATCH_FILES


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv.pop())) as inherited:
        lowest = inherited.dup()  # select() takes no descriptor above 1023
    main(lowest)
