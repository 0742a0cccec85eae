"""What the dashboard and an open page add to a step, in turns with `rollscope train`."""

import os
import subprocess
import tempfile
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from shutil import which
from statistics import fmean
from urllib.parse import urljoin

from playwright.sync_api import sync_playwright
from speed import tables, workloads
from speed.ours import steps_of
from speed.trial import Trial
from watching import free_port, rollscope, running

from rlcore.config import RunConfig, to_data, to_toml


def run_alone(config: RunConfig) -> Trial:
    """With nothing beside it: even a watch on its memory would slow it."""
    with tempfile.TemporaryDirectory() as folder:
        file, run = Path(folder, "config.toml"), Path(folder, "run")
        file.write_text(to_toml(config))
        subprocess.run(rollscope("train", file, "--out", run), check=True, capture_output=True)
        return Trial(steps_of(run, config), [], 0)


def run_watched(config: RunConfig, with_page: bool) -> Trial:
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"ROLLSCOPE_HOME": home, "DATABASE_URL": "", "REDIS_URL": ""}
        with (
            running(rollscope("serve", "--port", free_port()), "/sign-in/", env=environment) as line,
            sync_playwright() as playwright,
        ):
            browser = playwright.chromium.launch(
                executable_path=os.environ.get("CHROMIUM", which("chromium"))
            )
            page = browser.new_context().new_page()
            page.goto(link := line.split()[-1])
            csrf = next(each["value"] for each in page.context.cookies() if "csrf" in each["name"])
            api = page.context.request
            api.post(
                urljoin(link, "/api/runs"), data={"config": to_data(config)}, headers={"X-CSRFToken": csrf}
            )
            page.goto(urljoin(link, "/runs/1/") if with_page else "about:blank")
            while (run := api.get(urljoin(link, "/api/runs/1")).json())["status"] in ("queued", "running"):
                page.wait_for_timeout(10_000)
        if run["status"] != "finished":
            raise SystemExit(run["reason"])
        return Trial(steps_of(next(Path(home).glob("runs/*")), config), [], 0)


def mean_step(trials: Sequence[Trial]) -> float:
    """The steps are the same ones on every side, so their mean is steadier than their median."""
    return fmean(step.seconds for trial in trials for step in trial.steps)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = workloads.change(workloads.short(Path(folder)), steps=given.steps)
        rounds = [
            (run_alone(config), run_watched(config, False), run_watched(config, True))
            for _ in range(given.rounds)
        ]
    alone, *others = map(list, zip(*rounds, strict=True))
    print(tables.header("", "mean step", "over `rollscope train`"))
    for name, trials in zip(("from the dashboard", "with its page open"), others, strict=True):
        print(tables.row(name, f"{mean_step(trials):.2f} s", tables.ratio(mean_step, trials, alone)))
    print(f"\nAlone: {', '.join(f'{mean_step([each]):.2f} s' for each in alone)}.")
