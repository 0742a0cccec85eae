import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import psutil
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.postgres import postgres_server
from tests.support.system import ROLLSCOPE, free_port, listening, require, rollscope, running, wait_for

PATIENCE_MS = 90_000


@pytest.fixture(scope="package")
def _browser():
    """Not for the whole session: while it runs, no other event loop can."""
    names = [os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    chromium = require("Chromium", *names, "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(_browser):
    """A page of a real browser, with cookies of its own. An error in its console fails the test."""
    page = _browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(PATIENCE_MS)
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept())
    yield page
    for context in _browser.contexts:
        context.close()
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
    with postgres_server() as url:
        yield url


@dataclass
class Dashboard:
    process: subprocess.Popen
    link: str  # signs in once
    home: Path
    _cookies: list = field(default_factory=list)

    def new_link(self):
        port = urlsplit(self.link).port
        return rollscope("link", "--port", port, ROLLSCOPE_HOME=str(self.home)).stdout.split()[-1]

    def sign_in(self, page):
        """Signs any number of browsers in as the owner. They share a session until one of them ends it."""
        page.context.add_cookies(self._cookies)
        page.goto(urljoin(self.link, "/runs/") if self._cookies else self.link)
        if "/sign-in/" in page.url:
            page.goto(self.new_link())
        self._cookies = page.context.cookies()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def trainer(self):
        [trainer] = [process for process in self.family() if "train" in process.cmdline()]
        return trainer


@contextmanager
def serving(home, port, **environment):
    environment = {**os.environ, "ROLLSCOPE_HOME": str(home), **environment}
    command = [*ROLLSCOPE, "serve", "--port", str(port)]
    with running(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield Dashboard(process, next(line for line in process.stdout if "http://" in line).split()[-1], home)


@pytest.fixture
def serve(tmp_path):
    """Starts `rollscope serve`, always on one port and one home."""
    port = free_port()
    with ExitStack() as servers:
        yield lambda **environment: servers.enter_context(serving(tmp_path / "home", port, **environment))


_INDEX = """
import django, shutil, sys, threading
django.setup()
from django.core.management import call_command
from rlcore import RunDir
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise
call_command("migrate", verbosity=0)
for name, path in zip(sys.argv[1::2], sys.argv[2::2]):
    shutil.copytree(path, enqueue(name, RunDir(path).config, None).path)
    supervise(claim_next("test"), threading.Event())
"""


@pytest.fixture(scope="session")
def _workbench(trained, rival, tmp_path_factory):
    home = tmp_path_factory.mktemp("workbench")
    environment = os.environ | {"ROLLSCOPE_HOME": str(home), "DJANGO_SETTINGS_MODULE": "webapp.settings"}
    runs = ["Lucky <i>run</i>", trained.path, "=Rival", rival.path]
    subprocess.run([sys.executable, "-c", _INDEX, *runs], env=environment, check=True)
    with serving(home, free_port()) as dashboard:
        yield dashboard


@pytest.fixture
def visit(_workbench, page):
    """Opens a path of a dashboard that tests share. Run 1 is `trained` and run 2 is `rival`: keep both."""
    _workbench.sign_in(page)
    return lambda path: page.goto(urljoin(_workbench.link, path))


def assert_accessible(page):
    """axe-core finds nothing serious in either theme, and the page fits a phone."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function(f"() => document.documentElement.dataset.theme == '{scheme}'")
        rules = {"runOnly": ["color-contrast"]} if scheme == "dark" else {}
        violations = Axe().run(page, options={"resultTypes": ["violations"], **rules}).response["violations"]
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == []
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth == 390", timeout=10_000)
    page.set_viewport_size(size)
