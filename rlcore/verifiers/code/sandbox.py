"""A bubblewrap sandbox that shows Python and nothing else, and runs one confined process at a time."""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from rlcore.verifiers.code.inside.limits import NOBODY, SCRATCH_BYTES

_REPLY_SECONDS = 60
_CREDENTIALS = struct.Struct("iII")  # a sender's process, user and group, as the host knows them
# The extension modules that link to libraries of their own.
_LINKED = re.compile(r"(_?(ctypes|decimal|hashlib|ssl|bz2|lzma|zstd|sqlite3|uuid)|zlib|pyexpat|math)\.")
_ENVIRONMENT = {
    "PYTHONPATH": "/sandbox",
    "PYTHONHASHSEED": "0",  # the order of a set must not change a score from one run to the next
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    "MALLOC_ARENA_MAX": "1",  # or each thread would reserve 64 MB of the memory limit
}


class SandboxError(Exception):
    """The sandbox failed, whatever ran in it."""


@dataclass(frozen=True)
class Exit:
    """How a sandboxed process ended."""

    code: int  # negative for a signal
    filled_scratch: bool


class Sandbox:
    """One sandbox, started on first use. It dies with the thread that started it, so use it from one."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._control: socket.socket | None = None

    def start(self, role: str, *descriptors: int) -> psutil.Process:
        """Fork a process for one of the supervisor's roles, and hand it these descriptors."""
        _, pid = self._request(role.encode(), descriptors)
        try:
            return psutil.Process(pid)
        except psutil.Error:
            self.close()
            raise SandboxError("its process ended at once") from None

    def stop(self) -> Exit:
        """End that process, if it has not ended."""
        code, clean, filled = map(int, self._request(b"stop", ())[0].split())
        if not clean:  # the next program must not find this one's files
            self.close()
        return Exit(code, bool(filled))

    def close(self) -> None:
        self._control = None
        self._resources.close()

    def _request(self, message: bytes, descriptors: tuple[int, ...]) -> tuple[bytes, int]:
        """The reply, and the id of the process that sent it."""
        errors, cause = None, "it stopped answering"
        try:
            if self._control is None:
                errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                self._control = self._launch(errors.fileno())
            socket.send_fds(self._control, [message], descriptors)
            reply, attached, _, _ = self._control.recvmsg(64, socket.CMSG_SPACE(_CREDENTIALS.size))
            if reply:
                return reply, _CREDENTIALS.unpack(attached[0][2])[0]
        except OSError as error:
            cause = str(error)
        if errors:
            errors.seek(0)
            cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2] or cause
        self.close()
        raise SandboxError(cause)

    def _launch(self, errors: int) -> socket.socket:
        options, command, environment = _layout()
        with ExitStack() as starting:
            control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            info, their_info = socket.socketpair()
            for end in (theirs, info, their_info):
                starting.enter_context(end)
            self._resources.enter_context(control)
            _, their_go = map(starting.enter_context, socket.socketpair())  # closing ours lets it go on
            passed = [theirs, their_info]
            options = [*options, "--info-fd", str(their_info.fileno())]
            if as_root := os.geteuid() == 0:
                # Root may be needed to reach Python's folder; the supervisor then becomes nobody.
                options += ["--userns-block-fd", str(their_go.fileno())]
                options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
                passed.append(their_go)
            process = subprocess.Popen(
                [*options, *command, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[end.fileno() for end in passed],
                env=environment,
                start_new_session=True,
            )
            self._resources.callback(_end, process, control)
            for end in passed:
                end.close()
            info.settimeout(_REPLY_SECONDS)
            with info.makefile("rb") as stream:
                started = stream.read()
            if as_root and started:
                for name in ("uid_map", "gid_map"):
                    path = Path("/proc", str(json.loads(started)["child-pid"]), name)
                    path.write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")
        control.settimeout(_REPLY_SECONDS)
        return control


def _end(process: subprocess.Popen[bytes], control: socket.socket) -> None:
    """Left to end by itself, bubblewrap exits only once everything in it has."""
    with suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@cache
def _layout() -> tuple[list[str], list[str], dict[str, str]]:
    """Bubblewrap with its options, the command that it runs, and the environment."""
    bwrap = shutil.which("bwrap") or "bwrap"
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # not a virtual environment's
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    extensions = [path for path in stdlib.glob("lib-dynload/*.so") if _LINKED.match(path.name)]
    listing = subprocess.run(["ldd", python, *extensions], capture_output=True, text=True).stdout
    libraries = {
        os.path.normpath(path) for path in re.findall(r"(?:^\t|=> )(/.*) \(0x", listing, re.MULTILINE)
    }

    options = [bwrap, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1"]
    options += ["--cap-drop", "ALL", "--hostname", "sandbox"]
    if "--size" in subprocess.run([bwrap, "--help"], capture_output=True, text=True).stdout:
        options += ["--size", str(SCRATCH_BYTES)]
    options += ["--tmpfs", "/tmp", "--chdir", "/tmp"]
    shown = [str(python), str(stdlib), *sorted(libraries)]
    # Folders that bubblewrap makes on its own are closed to other users, such as nobody.
    for folder in sorted({parent for path in shown for parent in Path(path).parents[:-1]}):
        options += ["--dir", str(folder)]
    for path in shown:
        options += ["--ro-bind", path, path]
    for packages in map(str, stdlib.glob("*-packages")):
        options += ["--tmpfs", packages, "--remount-ro", packages]
    options += ["--dir", "/dev", "--dir", "/sandbox"]
    for device in ("/dev/null", "/dev/zero", "/dev/urandom"):
        options += ["--dev-bind", device, device]
    options += ["--ro-bind", str(Path(__file__).with_name("inside")), "/sandbox/inside", "--remount-ro", "/"]
    search = ":".join(sorted({str(Path(path).parent) for path in libraries}))
    command = [str(python), "-S", "-P", "-B", "-m", "inside.supervisor"]
    return options, command, {**_ENVIRONMENT, "LD_LIBRARY_PATH": search}
