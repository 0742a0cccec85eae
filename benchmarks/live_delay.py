"""How long a step takes to reach an open page: python benchmarks/live_delay.py SIGN_IN_LINK.

Starts Quickstart in Chromium, on a dashboard that is already running on this machine with the
same ROLLSCOPE_HOME. The delay is from the training process's record of a step to its point
being drawn on the reward chart.
"""

import shutil
import sys
import time
from statistics import median

from playwright.sync_api import sync_playwright

from rlcore.rundir import current_events
from webapp.home import open_home

WATCH = """() => {
    window.drawnAt = [];
    const plot = document.querySelector("#chart-reward .plot");
    new MutationObserver(() => {
        const points = plot.querySelectorAll(".point").length;
        while (drawnAt.length < points) drawnAt.push(Date.now() / 1000);
    }).observe(plot, { childList: true, subtree: true });
}"""


def main(link: str) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(0)
        page.goto(link)
        page.get_by_role("navigation", name="Main").get_by_role("link", name="New run").click()
        page.locator("#preview pre").wait_for()
        started = time.monotonic()
        page.get_by_role("button", name="Start").click()
        page.locator("#chart-reward").wait_for()
        page.evaluate(WATCH)
        page.wait_for_function("() => !document.getElementById('stop-button')", polling=1000)
        seconds, drawn_at = time.monotonic() - started, page.evaluate("drawnAt")
        print(page.locator("#verdict .sentence").inner_text())
    run = max((open_home()[0] / "runs").iterdir(), key=lambda path: path.stat().st_mtime)
    delays = [drawn - step.time for drawn, step in zip(drawn_at, current_events(run, "step"), strict=True)]
    print(f"{len(delays)} steps: median delay {median(delays):.2f} s, longest {max(delays):.2f} s")
    print(f"From Start to Finished: {seconds:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1])
