"""How long a step takes to reach many sockets on one run: python benchmarks/sockets.py [--redis] [--pages].

It starts a dashboard with a home of its own, launches the tests' tiny model through the API, and watches that
over loopback. The delay is from the training process's record of a step to a socket's receiving it.
"""

import argparse
import asyncio
import json
import os
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import httpx2
from watching import free_port, running
from websockets.asyncio.client import connect
from websockets.typing import Origin

from rlcore.config import to_data
from rlcore.rundir import current_events

Arrivals = list[tuple[int, float]]  # a step, and when it came
_CHARTS = re.compile(r'\{"charts": ?\{"seq": ?(\d+), ?"step": ?(\d+)')  # parsing them whole would take a core
_PATIENCE_SECONDS = 600


async def watch_events(url: str, steps: int, **options: Any) -> Arrivals:
    """Is sent every step's metrics."""
    arrivals: Arrivals = []
    async with connect(f"{url}?after=0", **options) as feed:
        while not arrivals or arrivals[-1][0] < steps:
            text, now = await feed.recv(), time.time()
            events = json.loads(text).get("events", [])
            arrivals += [(event["step"], now) for event in events if event["kind"] == "step"]
    return arrivals


async def watch_charts(url: str, steps: int, **options: Any) -> Arrivals:
    """Asks for all the charts whenever there is news, as static/js/overview.js does."""
    arrivals: Arrivals = []
    newest, shown, waiting = 0, -1, False
    async with connect(f"{url}?overview", **options) as feed:
        while len(arrivals) < steps:
            text, now = str(await feed.recv()), time.time()
            if charts := _CHARTS.match(text):
                shown, waiting = int(charts[1]), False
                arrivals += [(step, now) for step in range(len(arrivals) + 1, int(charts[2]) + 1)]
                await asyncio.sleep(len(arrivals) / 2000)
            else:
                newest = json.loads(text).get("seq", newest)
            if not waiting and shown < newest:
                waiting = True
                await feed.send('{"charts": []}')
    return arrivals


def measure(folder: Path, sockets: int, steps: int, with_redis: bool, as_pages: bool) -> bool:
    config = _tiny_config(folder, steps)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ROLLSCOPE_")}
    environment |= {"ROLLSCOPE_HOME": str(folder / "home"), "REDIS_URL": "", "DATABASE_URL": ""}
    with ExitStack() as stack:
        if with_redis:
            redis = ["redis-server", "--bind", "127.0.0.1", "--port", port := free_port(), "--save", ""]
            stack.enter_context(running(redis, "Ready to accept", cwd=folder))
            environment["REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
        serve = [sys.executable, "-m", "rollscope", "serve", "--port", port := free_port()]
        link = stack.enter_context(running(serve, "/sign-in/", env=environment)).split()[-1]
        origin = f"http://127.0.0.1:{port}"
        browser = stack.enter_context(httpx2.Client(base_url=origin, trust_env=False, timeout=120))
        browser.get(link)
        csrf = next(value for name, value in browser.cookies.items() if "csrf" in name)
        run = browser.post("/api/runs", json={"config": config}, headers={"X-CSRFToken": csrf})
        url = f"ws://127.0.0.1:{port}/ws/runs/{run.raise_for_status().json()['id']}/"
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}
        options = {"origin": Origin(origin), "additional_headers": cookie, "proxy": None, "max_size": None}

        async def watch() -> list[Arrivals]:
            one = watch_charts if as_pages else watch_events
            watchers = [one(url, steps, open_timeout=60, **options) for _ in range(sockets)]
            return await asyncio.wait_for(asyncio.gather(*watchers), _PATIENCE_SECONDS)

        received = asyncio.run(watch())
    [directory] = (folder / "home" / "runs").iterdir()
    return _report(received, {event.step or 0: event.time for event in current_events(directory, "step")})


def _report(received: list[Arrivals], recorded: dict[int, float]) -> bool:
    whole = sum([step for step, _ in arrivals] == list(recorded) for arrivals in received)
    delays = [at - recorded[step] for arrivals in received for step, at in arrivals]
    prompt = sum(delay <= 1 for delay in delays) / len(delays)
    rate = (len(recorded) - 1) / (max(recorded.values()) - min(recorded.values()))
    print(f"{whole} of {len(received)} sockets got all {len(recorded)} steps, once and in order.")
    print(
        f"At {rate:.1f} steps a second, {prompt:.1%} came within a second: median {median(delays):.2f} s, "
        f"95th percentile {quantiles(delays, n=20)[-1]:.2f} s, longest {max(delays):.2f} s."
    )
    return whole == len(received) and prompt >= 0.95


def _tiny_config(folder: Path, steps: int) -> dict[str, Any]:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    tiny = import_module("tests.tiny")
    (models := folder / "home" / "models").mkdir(parents=True)
    (data := folder / "home" / "data").mkdir()
    source = str(tiny.write_lucky_numbers(data / "lucky.jsonl"))
    config = tiny.config(
        steps=steps,
        model={"name": str(tiny.save(models / "guesser", tiny.guesser())), "device": "cpu"},
        tasks=[{"source": source, "template": "answer_line", "examples": 0}],
        sampling={"prompts_per_step": 8, "group_size": 8, "temperature": 0.9, "max_tokens": 8},
        optimizer={"learning_rate": 3e-5},
        eval={"problems": 50},
    )
    return to_data(config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sockets", type=int, default=100)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--redis", action="store_true", help="with a Redis of its own")
    parser.add_argument("--pages", action="store_true", help="each socket asks for charts, as a page does")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        if not measure(Path(folder), options.sockets, options.steps, options.redis, options.pages):
            sys.exit("That falls short of every step on every socket, and 95% within a second.")


if __name__ == "__main__":
    main()
