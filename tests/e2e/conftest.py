import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from glob import glob
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.system import ROLLSCOPE, free_port, listening, require, running, wait_for

PATIENCE_MS = 90_000


@pytest.fixture
def page():
    """A page of a real browser. An error in its console fails the test."""
    names = [os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    chromium = require("Chromium", *names, "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1440, "height": 900}
        )
        page.set_default_timeout(PATIENCE_MS)
        errors = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert [error for error in errors if "ERR_CONNECTION_REFUSED" not in error] == []


@pytest.fixture
def redis_url(tmp_path):
    port = free_port()
    command = [require("Redis", "redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running(command, cwd=tmp_path, stdout=subprocess.DEVNULL):
        wait_for(lambda: listening(port))
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture
def postgres_url():
    initdb = Path(require("PostgreSQL", *glob("/usr/lib/postgresql/*/bin/initdb"), "initdb"))  # noqa: PTH207
    port, user = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **user}
        subprocess.run(
            [initdb, "-D", "data", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync"],
            check=True,
            **options,
        )
        server = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with running(server, **options):
            ready = [initdb.with_name("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "test"]
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            yield f"postgres://test@127.0.0.1:{port}/postgres"


@dataclass
class Dashboard:
    process: subprocess.Popen
    link: str

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def trainer(self):
        [trainer] = [process for process in self.family() if "train" in process.cmdline()]
        return trainer


@pytest.fixture
def serve(tmp_path):
    """Starts `rollscope serve`, always on one port and one home."""
    port = free_port()

    @contextmanager
    def serving(**environment):
        environment = {**os.environ, "ROLLSCOPE_HOME": str(tmp_path / "home"), **environment}
        command = [*ROLLSCOPE, "serve", "--port", str(port)]
        with running(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            yield Dashboard(process, next(line for line in process.stdout if "http://" in line).split()[-1])

    with ExitStack() as servers:
        yield lambda **environment: servers.enter_context(serving(**environment))
