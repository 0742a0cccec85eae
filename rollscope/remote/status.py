"""`rollscope status` and `stop`, and following a run."""

import json
import re
import sys
import time
from typing import Any

from rlcore.errors import UserError
from rlcore.stats.verdict import conclusion_of, describe, leading
from rlcore.units import duration, percent
from rollscope.remote.client import Dashboard, Unreachable, printable

_ENDED = ("finished", "stopped", "failed")
_LISTED = 20
_LOOK_SECONDS = 1.0
_STOPPING_SECONDS = 600


def run_status(run: str | None, follow: bool, as_json: bool) -> None:
    if run is None and follow:
        raise UserError("--follow follows one run. Give its number, as in `rollscope status 12 --follow`.")
    run_id, dashboard = None if run is None else _number(run), Dashboard()
    if run_id is None:
        runs = dashboard.get("/api/runs", limit=_LISTED)
        print(json.dumps(runs) if as_json else printable(_table(runs)))
    elif follow:
        follow_run(dashboard, run_id, as_json)
    else:
        detail = dashboard.get(f"/api/runs/{run_id}")
        print(json.dumps(detail) if as_json else printable(_report(detail)))


def run_stop(named: str, now: bool) -> None:
    path, dashboard = f"/api/runs/{_number(named)}", Dashboard()
    if (run := dashboard.get(path))["status"] in _ENDED:
        print(f"Run {run['id']} has already {run['status']}.")
        return
    run, deadline = dashboard.post(f"{path}/stop", params={"now": now}), time.monotonic() + _STOPPING_SECONDS
    while run["status"] not in _ENDED:
        if time.monotonic() > deadline:
            raise UserError(
                f"Run {run['id']} is told to stop, but has not yet. "
                f"Add --now not to wait for its checkpoint, or check its worker, {run['worker']}."
            )
        time.sleep(_LOOK_SECONDS / 4)
        run = dashboard.get(path)
    print(f"Run {run['id']} has {run['status']}, after {run['step']:,} of {run['steps']:,} steps.")


def follow_run(dashboard: Dashboard, run_id: int, as_json: bool) -> None:
    """Prints a run's steps until it ends. With `as_json`, stdout holds only the run as it ended."""
    follower = _Follower(dashboard, run_id, as_json)
    try:
        while not (run := follower.look()) or run["status"] not in _ENDED:
            time.sleep(_LOOK_SECONDS)
    except KeyboardInterrupt:
        print(f"Run {run_id} carries on. `rollscope stop {run_id}` stops it.", file=sys.stderr)
        sys.exit(130)
    print(json.dumps(run) if as_json else printable(_report(run)))
    if run["status"] != "finished":
        raise UserError(printable(f"Run {run_id} has {run['status']}. {run['reason']}".strip()))


class _Follower:
    def __init__(self, dashboard: Dashboard, run_id: int, quiet: bool) -> None:
        self._dashboard, self._path = dashboard, f"/api/runs/{run_id}"
        self._stream = sys.stderr if quiet else sys.stdout
        self._step: int | None = None  # the last one printed
        self._state = ""
        self._said: set[str] = set()

    def look(self) -> dict[str, Any] | None:
        try:
            return self._look()
        except Unreachable as error:
            if self._step is None:  # it never answered
                raise
            self._tell_state(f"{error.message.partition('. ')[0]}. Still trying.")
            return None

    def _look(self) -> dict[str, Any]:
        run = self._dashboard.get(self._path)  # first, so that an ended run's steps are all there
        if self._step is None:
            self._step = max(0, run["step"] - _LISTED)
        for notice in run["notices"]:
            self._tell_once(f"Note: {notice}")
        for metrics in self._items(f"metrics?from={self._step + 1}"):
            self._step = metrics["step"]
            self._tell(_step_line(metrics, run["steps"]))
        for alert in self._items("alerts"):
            self._tell_once("Alert at step {step}, {severity}: {title}. {seen} {fix}".format(**alert))
        activity = (run["progress"] or {}).get("activity", "")
        if run["status"] not in _ENDED and not activity.startswith("Step"):
            self._tell_state(f"{activity}..." if activity else _state(run))
        return run

    def _items(self, what: str) -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        path = f"{self._path}/{what}"
        while path:
            page = self._dashboard.get(path)
            items, path = items + page["items"], page["next"]
        return items

    def _tell_state(self, state: str) -> None:
        if state != self._state:
            self._state = state
            self._tell(state)

    def _tell_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._tell(text)

    def _tell(self, text: str) -> None:
        print(printable(text), file=self._stream, flush=True)


def _number(run: str) -> int:
    if not (found := re.fullmatch(r"(?:#|.*/runs/)?([0-9]{1,18})(?:/.*)?", run.strip())):
        raise UserError(f"{run!r} is not a run's number. `rollscope status` lists the runs with theirs.")
    return int(found[1])


def _step_line(metrics: dict[str, Any], steps: int) -> str:
    loss, reward = ("none" if metrics[key] is None else f"{metrics[key]:+.4f}" for key in ("loss", "reward"))
    return (
        f"step {metrics['step']:>{len(str(steps))}}/{steps}  loss {loss}  reward {reward}  "
        f"correct {metrics['correct']}/{metrics['rollouts']}  {metrics['seconds']:.1f}s"
    )


def _state(run: dict[str, Any]) -> str:
    asked = next((f", and told to {what}" for what in ("stop", "pause") if run[f"{what}_requested"]), "")
    doing = asked + ", but its worker is silent" * run["silent"] if run["status"] == "running" else ""
    return f"{run['status'].capitalize()}{doing}. {run['waiting'] or run['reason']}".strip()


def _report(run: dict[str, Any]) -> str:
    lines = [f"Run {run['id']}: {run['name']}", _state(run)]
    if run["steps"]:
        left = f", about {duration(run['seconds_left'])} left" if run["seconds_left"] else ""
        lines.append(f"Step {run['step']:,} of {run['steps']:,}{left}.")
    if verdict := run["verdict"]:
        title = "Verdict" if verdict["final"] else f"At step {verdict['step']:,}"
        lines.append(
            f"{title}: {conclusion_of(verdict)}. {describe(verdict)}; p = {leading(verdict)['p_value']:.2g}."
        )
        lines += filter(None, [verdict.get("summary")])
    return "\n".join([*lines, run["url"]])


def _table(page: dict[str, Any]) -> str:
    if not page["items"]:
        return "There are no runs. Start one with `rollscope submit quickstart`."
    rows = [["RUN", "STATUS", "STEP", "ACCURACY", "OWNER", "NAME"]]
    for run in page["items"]:
        verdict = run["verdict"]
        accuracy = _change(verdict) if verdict else ""
        steps = f"{run['step']}/{run['steps']}" if run["steps"] else ""
        rows.append([str(run["id"]), run["status"], steps, accuracy, run["owner"] or "", run["name"]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    older = page["count"] - len(page["items"])
    return "\n".join(lines + [f"The dashboard has {older:,} more."] * (older > 0))


def _change(verdict: dict[str, Any]) -> str:
    if (score := leading(verdict)) is not verdict:
        return f"score {score['before']:.3g} -> {score['after']:.3g}"
    return f"{percent(verdict['before'])} -> {percent(verdict['after'])}"
