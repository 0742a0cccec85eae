import subprocess
import sys

import psutil
import pytest


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def start(tmp_path):
    """Starts a module. Whatever is left of it at the end of the test is killed."""
    started = []

    def run(*arguments):
        log = tmp_path / f"process-{len(started)}.log"
        with log.open("wb") as output:
            command = [sys.executable, "-m", *map(str, arguments)]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        process.output = log.read_text
        started.append(process)
        return process

    yield run
    for process in started:
        if process.poll() is None:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
            process.wait()
