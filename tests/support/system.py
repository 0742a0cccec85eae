"""Real programs for tests: the `rollscope` command, and the servers that it works with."""

import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from rlcore.system.compiler import missing_compiler
from rollscope.cli import main

ROLLSCOPE = [str(Path(sys.executable).with_name("rollscope"))]


def rollscope(*arguments, **environment):
    return subprocess.run(
        [*ROLLSCOPE, *map(str, arguments)], capture_output=True, text=True, env={**os.environ, **environment}
    )


def rollscope_here(*arguments, **environment):
    """The same in this process, which has already imported what the command would take seconds to.

    It is not for `check`, which hides torch from its process, nor for what sets Django up.
    """
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    command = ["rollscope", *map(str, arguments)]
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        with (
            mock.patch.multiple(sys, argv=command, stdout=out, stderr=err),
            mock.patch.dict(os.environ, environment),
            pytest.raises(SystemExit) as ended,
        ):
            main()
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    return subprocess.CompletedProcess(
        command, ended.value.code, *(e.buffer.getvalue().decode() for e in (out, err))
    )


def require(package, *names):
    """The first of these programs that is installed. A skip must not pass unnoticed in CI."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    message = f"{package} is not installed"
    return pytest.fail(message) if os.environ.get("CI") == "true" else pytest.skip(message)


def require_compiler():
    if lack := missing_compiler():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(lack)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
