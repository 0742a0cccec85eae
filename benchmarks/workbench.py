"""How quickly a long run's pages answer: python benchmarks/workbench.py [--home DIR] [--steps N].

Seeds a run of 10,000 steps and 1,000,000 rollouts, and in a database of its own a run a tenth the size.
Times are the median of three requests after a first one, through Django's test client, with no network.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

MOST_MS, MOST_BYTES = 300, 2_000_000
FILTERS = {
    "no filter": "",
    "steps": "from={middle}&to={last}",
    "steps, no match": "from=999999",
    "task, common": "task=arithmetic_chain",
    "task, rare": "task=sum_digits",
    "task, no match": "task=other",
    "outcome, common": "outcome=right",
    "outcome, rare": "outcome=unscored",
    "finish": "finish=length",
    "reward, common": "min_reward=0.5",
    "reward, rare": "max_reward=-0.5",
    "reward, no match": "min_reward=0.2&max_reward=0.8",
    "repetitive, rare": "repetitive=1",
    "four filters": "from={middle}&task=sum_digits&outcome=wrong&finish=length",
    "right and cut off, no match": "outcome=right&finish=length",
    "wrong and high reward, no match": "outcome=wrong&min_reward=0.5",
    "deep page": "outcome=wrong&after={deep}",
    "deep page, backwards": "outcome=wrong&before={deep}",
    "search, common word": "q=the",
    "search, rare word": "q=quokka",
    "search, phrase": 'q="the answer is"',
    "search, rare phrase": 'q="the quokka"',
    "search, no match": "q=wombat",
    "search, common words in no such order": 'q="answer the"',
    "search with filters": "q=total&outcome=wrong&finish=length&from={middle}",
    "search with a rare filter": "q=the&outcome=unscored",
    "search with a filter, no match": "q=boxed&finish=length",
    "search, deep page": "q=the&after={deep}",
}


class Cost(NamedTuple):
    ms: float
    cpu_ms: float
    size: int
    queries: int


def cost(answer: Callable[[], int]) -> Cost:
    from django.db import connection

    queries, walls, cpus = [], [], []

    def counted(execute: Callable[..., object], *query: object) -> object:
        queries.append(query)
        return execute(*query)

    with connection.execute_wrapper(counted):
        size = answer()
    for _ in range(3):
        connection.close()  # as the server does after each request
        wall, cpu = time.perf_counter(), time.process_time()
        answer()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return Cost(1000 * median(walls), 1000 * median(cpus), size, len(queries))


def measure(home: Path, steps: int) -> dict[str, Cost]:
    """In a process of its own, as Django's settings name one home."""
    os.environ.update(ROLLSCOPE_HOME=str(home), DJANGO_SETTINGS_MODULE="webapp.settings")
    os.environ.pop("DATABASE_URL", None)
    os.environ.pop("REDIS_URL", None)
    import django

    django.setup()
    from django.core.management import call_command
    from django.test import Client
    from seeding import seed

    from webapp.accounts.links import owner_link
    from webapp.live.feed import Feed
    from webapp.pages.run.downsampling import Window
    from webapp.pages.run.formulas import mathml
    from webapp.pages.run.series import chart_data
    from webapp.runs.models import Run

    call_command("migrate", verbosity=0)
    if (run := Run.objects.first()) is None:
        wall, cpu = time.perf_counter(), time.process_time()
        run = seed(steps)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"Seeded {run.rollouts.count():,} rollouts in {wall:.0f} s ({cpu:.0f} s of CPU)", flush=True)
    client, base = Client(headers={"host": "localhost"}), f"/runs/{run.pk}"
    client.get(owner_link())

    def page(url: str) -> int:
        mathml.cache_clear()  # or a repeated request would have less to do
        response = client.get(url)
        if response.status_code != 200:
            raise RuntimeError(f"{url} answered {response.status_code}")
        return len(response.content)

    def charts(window: Window) -> int:
        return len(json.dumps(chart_data(Run.objects.get(pk=run.pk), window)))

    def overview() -> int:
        return page(f"{base}/") + len(json.dumps(Feed(run.pk).next_message())) + charts(Window())

    deep = run.rollouts.filter(step=steps * 9 // 10).earliest("group").pk
    cases: dict[str, Callable[[], int]] = {
        "run page, with its feed and charts": overview,
        "charts, zoomed": partial(charts, Window(steps // 2, steps // 2 + 300)),
        "step page": partial(page, f"{base}/rollouts/?step={steps // 2}&group=3"),
        "evaluation page": partial(page, f"{base}/evaluation/"),
        "list of runs": partial(page, "/runs/"),
    }
    for name, query in FILTERS.items():
        cases[name] = partial(
            page, f"{base}/explorer/?{query.format(middle=steps // 2, last=steps, deep=deep)}"
        )
    return {name: cost(answer) for name, answer in cases.items()}


def main(home: Path, steps: int) -> int:
    sizes, results = (steps // 10, steps), []
    for size in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(measure, home / f"{size}-steps", size).result())
    print(f"{'':40}" + "".join(f"{f'{size:,} steps':>32}" for size in sizes))
    print(f"{'':40}" + f"{'ms':>8}{'CPU ms':>8}{'kB':>8}{'queries':>8}" * 2)
    missed = 0
    for name in results[0]:
        small, large = (result[name] for result in results)
        met = (
            large.ms < MOST_MS
            and max(small.size, large.size) <= MOST_BYTES
            and small.queries == large.queries
        )
        missed += not met
        cells = (f"{c.ms:8.0f}{c.cpu_ms:8.0f}{c.size / 1000:8.0f}{c.queries:8}" for c in (small, large))
        print(f"{name:40}{''.join(cells)}{'' if met else '  missed'}")
    return int(missed > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="keep the seeded runs here, and use them again")
    parser.add_argument("--steps", type=int, default=10_000, help="of the larger run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(options.home or Path(scratch), options.steps))
