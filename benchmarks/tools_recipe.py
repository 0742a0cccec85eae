"""Launches the tools recipe from the New run form in Chromium, and prints what GRPO gained on its start.

The time is from pressing Start to the end of both runs. The memory is the dashboard's, with its worker and
the training process.
"""

import os
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from shutil import which
from urllib.parse import urljoin

import psutil
from playwright.sync_api import Page, sync_playwright
from watching import free_port, resident, rollscope, running

from rlcore import RunDir

HEADER = (
    "| seed | before GRPO | after | gain | p | right answers with two calls | time | peak memory |\n"
    + "| --- " * 8
    + "|"
)


def launch(page: Page, link: str, fields: Mapping[str, str]) -> str:
    """Returns the API's address for the GRPO run."""
    page.set_default_timeout(300_000)
    page.goto(link)
    page.goto(urljoin(link, "/runs/new/"))
    page.locator('a[href$="recipe=tools"]').click()
    page.wait_for_url("**recipe=tools")
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    for name, value in fields.items():
        page.locator(f'[name="{name}"]').fill(value)
    page.locator("#preview pre").first.wait_for()  # preflight has had its say
    page.locator("#start").click()
    page.wait_for_url(lambda url: url.rstrip("/").rpartition("/")[2].isdecimal())
    return urljoin(link, f"/api/runs/{page.url.rstrip('/').rpartition('/')[2]}")


def measure(seed: int, fields: Mapping[str, str], home: Path) -> str:
    """A row under `HEADER`."""
    environment = os.environ | {"ROLLSCOPE_HOME": str(home), "DATABASE_URL": "", "REDIS_URL": ""}
    with (
        running(rollscope("serve", "--port", free_port()), "/sign-in/", env=environment) as line,
        sync_playwright() as playwright,
    ):
        [server] = [each for each in psutil.Process().children() if "serve" in each.cmdline()]
        page = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM", which("chromium"))
        ).new_page()
        address = launch(page, line.split()[-1], {"seed": str(seed), **fields})
        started, peak = time.monotonic(), 0
        while (state := page.context.request.get(address).json())["status"] in ("queued", "running"):
            for _ in range(6):
                with suppress(psutil.Error):
                    peak = max(peak, resident(server))
                page.wait_for_timeout(500)
        seconds = time.monotonic() - started
    if state["status"] != "finished":
        sys.exit(f"The run has {state['status']}. {state['reason']}")
    run = next(each for each in map(RunDir, home.glob("runs/*")) if each.config.kind == "grpo")
    if not (verdict := run.verdict()):
        sys.exit(f"There is no verdict. {run.why_no_verdict()}")
    right = [row for row in run.evals() if row["step"] == run.config.steps and row["correct"]]
    chained = sum([call["tool"] for call in row["calls"]] == ["price", "calculator"] for row in right)
    before, after = verdict["before"], verdict["after"]
    return (
        f"| {seed} | {before:.0%} | {after:.0%} | {100 * (after - before):+.0f} points "
        f"| {verdict['p_value']:.0e} | {chained} of {len(right)} | {seconds:.0f} s | {peak / 1e9:.1f} GB |"
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a field to fill in")
    parser.add_argument("--keep", type=Path, help="a new folder, for each seed's ROLLSCOPE_HOME")
    given = parser.parse_args()
    print(HEADER, flush=True)
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as folder:
            home = given.keep.resolve() / str(seed) if given.keep else Path(folder)
            print(measure(seed, dict(each.split("=", 1) for each in given.set), home), flush=True)
