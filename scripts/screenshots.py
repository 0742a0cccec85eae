"""Follows docs/tutorial.md and docs/rescoring.md in a browser, and writes their pictures to docs/images.

It trains their runs, unless the home folder already has them. The two pages quote the runs' figures, so
compare those with what this prints.
"""

import argparse
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH = 1200
PATIENCE_MS = 600_000
TRAINING_MS = 3_600_000

# The fields that the tutorial changes, by their names in the form.
ROUTING = {
    "name": "Routing",
    "tasks.0.instruction": "Route this message to billing, shipping or repairs. "
    'End with "Answer:" and the team.',
    "tasks.0.examples": "3",
    "steps": "15",
    "sampling.max_tokens": "16",
    "optimizer.learning_rate": "5e-6",
    "eval.problems": "100",
}
REPLIES = {
    "name": "Replies",
    "tasks.0.template": "plain",
    "tasks.0.instruction": "Reply to this customer in one sentence, and quote the order number.",
    "tasks.0.verifiers.0.name": "plugin:replies.quotes_order",
    "tasks.0.verifiers.1.name": "plugin:replies.brief",
    "tasks.0.verifiers.1.weight": "0.5",
    "steps": "10",
    "sampling.max_tokens": "40",
    "optimizer.learning_rate": "5e-6",
    "eval.problems": "100",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/screenshots", description=__doc__)
    parser.add_argument("home", nargs="?", type=Path, help="keeps the runs; a temporary folder by default")
    parser.add_argument("--only", choices=["tutorial", "rescoring"], help="the page to follow")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        home = given.home or Path(temporary)
        (home / "plugins").mkdir(parents=True, exist_ok=True)
        (home / "plugins/replies.py").write_text(python_in("tutorial.md")[0])
        with serving(home) as link, browsing(link) as page:
            if given.only != "rescoring":
                quickstart(page)
                own_data(page)
                own_reward(page)
            if given.only != "tutorial":
                repair(page, home / "plugins/style.py")


def python_in(name: str) -> list[str]:
    return re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)


def quickstart(page: Page) -> None:
    if not has_run(page, "Quickstart"):
        page.goto("/runs/new/?recipe=quickstart")
        start(page)
    run = open_finished(page, "Quickstart")
    page.locator("#chart-reward .point").first.wait_for()
    photograph(page, "run", height=840)
    page.goto(f"{run}evaluation/?show=fixed")
    photograph(page, "evaluation", top=".tab-row", height=706)
    page.goto(f"{run}rollouts/?step=1&group=6")
    photograph(page, "rollouts", top=".tab-row", height=810)


def own_data(page: Page) -> None:
    page.goto("/datasets/")
    if not page.get_by_role("link", name="tickets", exact=True).count():
        page.get_by_label("File", exact=True).set_input_files(DOCS / "examples/tickets.csv")
        page.get_by_role("button", name="Upload").click()
        page.get_by_role("link", name="Train on this").wait_for()
    is_trained = has_run(page, "Routing")
    open_tickets(page)
    photograph(page, "dataset", height=520)
    train_on_this(page)
    fill(page, ROUTING)
    page.get_by_role("button", name="Test this setup").click()
    page.locator("#estimate").wait_for()
    photograph(page, "preflight", top=".launch", height=760)
    if not is_trained:
        start(page)
    open_finished(page, "Routing")
    page.locator("#chart-reward .point").first.wait_for()
    photograph(page, "routing", height=600)


def own_reward(page: Page) -> None:
    if not has_run(page, "Replies"):
        open_tickets(page)
        train_on_this(page)
        with page.expect_navigation():
            page.get_by_role("button", name="+ Add a verifier").click()
        fill(page, REPLIES)
        start(page)
    run = open_finished(page, "Replies")
    page.goto(f"{run}rollouts/?step=1")
    photograph(page, "reward", top=".tab-row", height=790)
    page.goto(f"{run}evaluation/?show=fixed&diff=0")
    photograph(page, "copying", top=".segments", height=560)


def repair(page: Page, plugin: Path) -> None:
    gameable, repaired, *_ = python_in("rescoring.md")
    plugin.write_text(gameable)
    if not has_run(page, "Tidy"):
        page.goto("/runs/new/?recipe=quickstart")
        with page.expect_navigation():
            page.get_by_role("button", name="+ Add a verifier").click()
        page.locator('[name="name"]').fill("Tidy")
        page.locator('[name="tasks.0.verifiers.1.name"]').select_option("plugin:style.no_chatter")
        page.locator('[name="tasks.0.verifiers.1.weight"]').fill("3")
        start(page)
    run = open_finished(page, "Tidy")
    print(*page.locator("[data-alert]").all_text_contents(), sep="")
    page.locator("#chart-reward .point").first.wait_for()
    page.locator("[data-alert=reward_without_correctness] summary").click()
    photograph(page, "gamed", height=820)

    for query, mark in (("outcome=wrong&min_reward=2", "wrong"), ("outcome=right", "right")):
        page.goto(f"{run}explorer/?{query}", wait_until="networkidle")
        for button in page.locator(f"[data-mark={mark}]").all()[:5]:
            if button.get_attribute("aria-pressed") == "false":
                button.click()
            expect(button).to_have_attribute("aria-pressed", "true")
    plugin.write_text(repaired)
    page.goto(f"{run}rescore/")
    page.get_by_role("button", name="Rescore").click()
    page.locator("#chart-reward .point").first.wait_for()
    print(page.locator("#found").inner_text(), flush=True)
    photograph(page, "rescore", top=".tab-row", height=1090)
    rescored = page.url
    if not has_run(page, "Tidy (fork)"):
        page.goto(rescored)
        page.get_by_role("link", name="Fork with this reward").click()
        page.locator("#preview pre").wait_for()
        print(page.locator("#notice").inner_text(), flush=True)
        start(page)
    open_finished(page, "Tidy (fork)")


def has_run(page: Page, name: str) -> bool:
    page.goto("/runs/")
    return page.get_by_role("link", name=name, exact=True).count() > 0


def open_finished(page: Page, name: str) -> str:
    """Waits for the newest run of that name to finish, prints its verdict and returns its address."""
    page.goto("/runs/")
    page.get_by_role("link", name=name, exact=True).first.click()
    status = page.locator("#status")
    expect(status).to_have_text(re.compile("Finished|Failed|Stopped|Paused"), timeout=TRAINING_MS)
    if "Finished" not in status.inner_text():
        sys.exit(f"{name} did not finish. {page.locator('#banners').inner_text()}")
    page.reload()
    print(f"{name}:", *page.locator("#verdict").inner_text().split(), flush=True)
    return page.url


def open_tickets(page: Page) -> None:
    page.goto("/datasets/")
    page.get_by_role("link", name="tickets", exact=True).click()
    page.get_by_role("link", name="Train on this").wait_for()


def train_on_this(page: Page) -> None:
    page.evaluate("sessionStorage.clear()")  # or the form would carry on with a draft that was not started
    page.get_by_role("link", name="Train on this").click()
    page.locator("#preview pre").wait_for()


def fill(page: Page, values: dict[str, str]) -> None:
    """Fills in the form, and waits until preflight shows the prompt with the new instruction."""
    more = page.locator('[id="more-tasks.0"] > summary')
    more.click()
    for name, value in values.items():
        field = page.locator(f'[name="{name}"]')
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)
    more.click()
    expect(page.locator("#preview pre")).to_contain_text(values["tasks.0.instruction"], timeout=PATIENCE_MS)


def start(page: Page) -> None:
    page.get_by_role("button", name="Start", exact=True).click()
    page.wait_for_url(re.compile(r"/runs/\d+/$"))


def photograph(page: Page, name: str, *, height: int, top: str | None = None) -> None:
    """Saves `height` pixels of the page, from its top or from the element `top`, in 256 colours."""
    page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    page.mouse.move(0, 0)
    page.wait_for_load_state("networkidle")
    box = page.locator(top).bounding_box() if top else None
    y = box["y"] - 4 if box else 0
    picture = page.screenshot(full_page=True, clip={"x": 0, "y": y, "width": WIDTH, "height": height})
    (DOCS / "images").mkdir(exist_ok=True)
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(DOCS / f"images/{name}.png", optimize=True)


@contextmanager
def serving(home: Path) -> Iterator[str]:
    """Runs `rollscope serve` on a free loopback port, and yields its sign-in link."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "rollscope", "serve", "--port", str(port)]
    shared = ("DATABASE_URL", "REDIS_URL")  # they would put these runs into someone's real dashboard
    environment = {name: value for name, value in os.environ.items() if name not in shared}
    environment["ROLLSCOPE_HOME"] = str(home)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = (line for line in server.stdout or () if line.startswith("Sign in: "))
            yield (next(lines, None) or sys.exit("The dashboard did not start.")).split()[-1]
        finally:
            server.send_signal(signal.SIGTERM)
            server.communicate()


@contextmanager
def browsing(link: str) -> Iterator[Page]:
    """Yields a page of Chromium that has signed in by `link`."""
    names = [os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"]
    chromium = next(filter(None, map(shutil.which, names)), None)
    if not chromium:
        sys.exit("Install Chromium, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            base_url=urljoin(link, "/"), viewport={"width": WIDTH, "height": 1400}, color_scheme="light"
        )
        page.set_default_timeout(PATIENCE_MS)
        page.goto(link)
        yield page


if __name__ == "__main__":
    main()
