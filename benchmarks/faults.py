"""Breaks a deployment at random while it trains: python benchmarks/faults.py [--faults 200] [--seed 0].

It starts PostgreSQL, Redis, the web server and two workers on loopback, and queues runs of a tiny model.
Each must end as the same run does undisturbed, with each step once in the database and on a socket
that has watched throughout, and no process may be left. Exits with 1 otherwise.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from http.cookiejar import CookieJar
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
from stack import WORKERS, Stack
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.typing import Origin

from rlcore import RunConfig, RunDir, train
from rlcore.config import to_data, to_toml, validate
from rlcore.rundir import Cursor, read_events

_KILLS = ("training process", "worker", "Redis", "PostgreSQL", "web server", "frozen worker")
_SIGNALS = {
    f"{number.name} to a {target}": (number, target)
    for target in ("training process", "worker")
    for number in (signal.SIGINT, signal.SIGTERM)
}
# After one of each kind, more signals to a training process, whose exact moment matters most.
_ROUNDS = ((*_KILLS, *_SIGNALS), (*_SIGNALS,)[:2] * 5)
_SERVICES = {"Redis": "redis", "PostgreSQL": "postgres", "web server": "web"}
_TAKEOVER_SECONDS = 5


class Watcher(threading.Thread):
    """A run's reward curve as its open page has it, from a socket that reconnects whenever it is lost."""

    def __init__(self, port: int, cookie: str, run: int) -> None:
        super().__init__(daemon=True)
        self._port, self._cookie, self._run = port, cookie, run
        self.curve: dict[str, Any] = {"x": [], "y": []}
        self.seq = self.connections = self.repeats = 0
        self.done = threading.Event()

    def run(self) -> None:
        address = f"127.0.0.1:{self._port}"
        options: dict[str, Any] = {"additional_headers": {"Cookie": self._cookie}, "max_size": None}
        url = f"ws://{address}/ws/runs/{self._run}/?overview"
        while not self.done.wait(0.5):
            with (
                suppress(OSError, WebSocketException),
                connect(url, origin=Origin(f"http://{address}"), proxy=None, **options) as socket,
            ):
                self.connections += 1
                for message in map(json.loads, socket):
                    if "seq" in message:
                        socket.send('{"charts": []}')
                    elif charts := message.get("charts"):
                        self.seq, [self.curve] = charts["seq"], charts["curves"]["reward"]
                        self.repeats += len(self.curve["x"]) - len(set(self.curve["x"]))

    def shows(self, metrics: list[dict[str, Any]]) -> bool:
        """Whether its curve is of these steps, and never had one twice. A long one is thinned."""
        rewards = {row["step"]: row["reward"] for row in metrics}
        steps = self.curve["x"]
        whole = steps[-1:] == [max(rewards)] if "means" in self.curve else steps == list(rewards)
        return whole and self.curve["y"] == [rewards.get(step) for step in steps] and not self.repeats


class Trial:
    def __init__(self, stack: Stack, configs: list[RunConfig], seed: int) -> None:
        self._stack, self._configs, self._draw = stack, configs, random.Random(seed)
        self._cookie = _sign_in(stack.start())
        self.watchers: dict[int, Watcher] = {}
        self.dealt: Counter[str] = Counter()

    def deal(self, count: int) -> None:
        """Every kind in turn, in a seeded order, each at a seeded moment."""
        kinds = (kind for each in cycle(_ROUNDS) for kind in self._draw.sample(each, len(each)))
        for kind in islice(kinds, count):
            early = self._draw.random() < 0.2  # also while a training process is still starting
            delay, downtime = self._draw.uniform(0, 1.5), self._draw.uniform(0.5, 1.5 * _TAKEOVER_SECONDS)
            choice = self._draw.random()
            while not self._strike(kind, early, delay, downtime, choice):
                pass  # its run ended first
            self.dealt[kind] += 1
            print(f"{self.dealt.total():3}  {kind}", flush=True)

    def settle(self) -> None:
        statuses = "SELECT count(*) FROM runs_run WHERE status IN ('queued', 'running')"
        self._stack.wait_for(lambda: self._stack.query(statuses) == [(0,)])
        last = [(self.watchers[pk], seq) for pk, seq in self._stack.query("SELECT id, seq FROM runs_run")]
        with suppress(TimeoutError):  # what they then lack is reported
            self._stack.wait_for(lambda: all(watcher.seq >= seq for watcher, seq in last), 30)

    def _strike(self, kind: str, early: bool, delay: float, downtime: float, choice: float) -> bool:
        stack = self._stack

        def training() -> list[tuple[int, int, str]]:
            self._top_up()
            return self._training(early)

        busy = stack.wait_for(training)
        run, claim, worker = busy[int(choice * len(busy))]
        stack.sleep(delay)
        if (run, claim, worker) not in self._training(early=True):
            return False
        family = stack.family(_SERVICES.get(kind, worker))
        if kind == "frozen worker":  # with its training process, until another has trained on
            _signal(family, signal.SIGSTOP)
            try:
                taken = "SELECT 1 FROM runs_run WHERE id = %s AND status NOT IN ('queued', 'running')"
                stack.wait_for(
                    lambda: (
                        any(each[0] == run and each[1] > claim for each in self._training(early=False))
                        or stack.query(taken, run)
                    )
                )
            finally:
                _signal(family, signal.SIGCONT)
        elif kind in _SIGNALS:
            number, target = _SIGNALS[kind]
            victims = family[:1] if target == "worker" else family[1:2]
            reached = _signal(victims, number)
            if choice < 0.3:  # a second one, which for Ctrl-C ends the saving that the first began
                time.sleep(choice / 10)
                _signal(victims if target != "worker" else [], number)
            stack.wait_for(lambda: (run, claim, worker) not in self._training(early=True))
            return reached
        elif kind == "training process":
            return _signal(family[1:2], signal.SIGKILL)
        else:
            stack.kept_down = {_SERVICES.get(kind, worker)}
            _signal(family if kind == "PostgreSQL" else family[:1], signal.SIGKILL)
            stack.sleep(downtime)
            stack.kept_down = set()
        return True

    def _training(self, early: bool) -> list[tuple[int, int, str]]:
        """Each run that a living worker trains, with its claim and that worker."""
        names = {str(self._stack.processes[name].pid): name for name in WORKERS}
        rows = self._stack.query(
            "SELECT id, claim, worker, progress FROM runs_run WHERE status = 'running' ORDER BY id"
        )
        return [
            (pk, claim, names[pid])
            for pk, claim, worker, progress in rows
            if (pid := worker.split("-")[-2]) in names
            and progress
            and (early or progress["activity"].startswith("Step"))
        ]

    def _top_up(self) -> None:
        """So that no fault meets an idle stack."""
        rows = self._stack.query("SELECT count(*) FROM runs_run WHERE status IN ('queued', 'running')")
        if not rows or rows[0][0]:
            return
        files = [self._stack.folder / f"seed-{config.seed}.toml" for config in self._configs]
        for file, config in zip(files, self._configs, strict=True):
            file.write_text(to_toml(config))
        self._stack.enqueue(*files)
        for (pk,) in self._stack.query("SELECT id FROM runs_run"):
            if pk not in self.watchers:
                self.watchers[pk] = Watcher(self._stack.port, self._cookie, pk)
                self.watchers[pk].start()


def trial(base: RunConfig, faults: int, runs: int, seed: int) -> list[str]:
    """Prints its figures, and returns what went wrong."""
    folder = Path(tempfile.mkdtemp(prefix="rollscope-faults-"))
    configs = [validate(to_data(base) | {"seed": each}) for each in range(runs)]
    alone = {config.seed: train(config, folder / f"alone-{config.seed}", quiet=True) for config in configs}
    # The faults may well hit one run four times between two checkpoints.
    limits = {"ROLLSCOPE_TAKEOVER_SECONDS": str(_TAKEOVER_SECONDS), "ROLLSCOPE_RESUME_TRIES": str(faults)}
    stack, started = Stack(folder, **limits), time.monotonic()
    problems: list[str] = []
    watchers: dict[int, Watcher] = {}
    try:
        ordeal = Trial(stack, configs, seed)
        watchers = ordeal.watchers
        ordeal.deal(faults)
        ordeal.settle()
        rows = stack.query("SELECT id, folder, status, reason, interruptions FROM runs_run ORDER BY id")
        steps_taken = 0
        for pk, name, status, reason, _ in rows:
            run = RunDir(stack.home / "runs" / name)
            found = _compare(stack, pk, run, alone[run.config.seed], watchers[pk])
            problems += [
                f"Run {pk} {each}." for each in ([f"is {status}: {reason}"] * (status != "finished") or found)
            ]
            steps_taken += sum(event.kind == "step" for event, _ in read_events(run.path, Cursor()))
    finally:
        for watcher in watchers.values():
            watcher.done.set()
        problems += [f"A process was left: {command}" for command in stack.stop()]
    print(f"Faults: {', '.join(f'{count} {kind}' for kind, count in ordeal.dealt.items())}.")
    print(
        f"{len(rows)} runs of {base.steps} steps, in {time.monotonic() - started:.0f} s. "
        f"Resumed automatically {sum(len(row[-1]) for row in rows)} times, "
        f"{steps_taken - len(rows) * base.steps} steps done again, "
        f"{sum(watcher.connections - 1 for watcher in watchers.values())} reconnections of sockets."
    )
    if problems:
        return [*problems, f"The logs and run directories are in {folder}."]
    shutil.rmtree(folder)
    return []


def _compare(stack: Stack, pk: int, run: RunDir, alone: RunDir, watcher: Watcher) -> list[str]:
    if not run.finished:
        return ["has not finished"]
    indexed = stack.query(
        "SELECT step, data FROM runs_event WHERE run_id = %s AND kind = 'step' ORDER BY seq", pk
    )
    expected = _untimed(alone.metrics())
    counts = [
        stack.query(f"SELECT count(*) FROM runs_{t} WHERE run_id = %s", pk)[0][0]
        for t in ("rollout", "answer")
    ]
    checks = {
        "has other metrics": _untimed(run.metrics()) == expected,
        "has other rollouts": list(run.rollouts()) == list(alone.rollouts()),
        "has other evaluations": list(run.evals()) == list(alone.evals()),
        "has other weights": _weights(run) == _weights(alone),
        "has other steps in the database": _untimed({"step": s, **data} for s, data in indexed) == expected,
        "has other samples in the database": counts
        == [len(list(alone.rollouts())), len(list(alone.evals()))],
        "showed other steps on its socket": watcher.shows(expected),
    }
    return [problem for problem, is_right in checks.items() if not is_right]


def _untimed(metrics: Any) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if "second" not in key} for row in metrics]


def _weights(run: RunDir) -> bytes:
    return (run.model_path / "model.safetensors").read_bytes()


def _signal(processes: list[psutil.Process], number: int) -> bool:
    reached = False
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            reached = True
    return reached


def _sign_in(link: str) -> str:
    cookies = CookieJar()
    build_opener(ProxyHandler({}), HTTPCookieProcessor(cookies)).open(link).close()
    return "; ".join(f"{cookie.name}={cookie.value}" for cookie in cookies)


def _tiny_config(folder: Path, steps: int) -> RunConfig:
    """The tests' model and task, learned so slowly that nearly every step has something to update."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    tiny = import_module("tests.tiny")
    source = str(tiny.write_lucky_numbers(folder / "lucky.jsonl"))
    return tiny.config(
        steps=steps,
        model={"name": str(tiny.save(folder / "model", tiny.guesser())), "device": "cpu"},
        tasks=[{"source": source, "template": "answer_line", "examples": 0}],
        sampling={"prompts_per_step": 4, "group_size": 6, "temperature": 0.9, "max_tokens": 8},
        optimizer={"learning_rate": 3e-5},
        eval={"problems": 50, "every": 25},
        checkpoint={"every": 10},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"faults": 200, "runs": 3, "steps": 300, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # another thread count sums in another order
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        problems = trial(
            _tiny_config(Path(folder), options.steps), options.faults, options.runs, options.seed
        )
    if problems:
        sys.exit("\n".join(problems))
    print("Every run ended as it does undisturbed, each step was shown once, and no process was left.")


if __name__ == "__main__":
    main()
