"""What a run's events say of it: how far it got, its results and its alerts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds import RunKind, kind_of
from rlcore.kinds.card import verdict_of
from rlcore.monitoring.alerts.rules import LEVELS
from rlcore.rundir import RunDir, current_events, recorded_measures, upgrade
from rlcore.rundir.events import Event
from rlcore.rundir.records import Ready
from rlcore.stats.verdict import conclusion_of, describe
from rlcore.units import counted

_READ = ("start", "ready", "step", "eval", "set", "alert", "notice", "end")


@dataclass(frozen=True)
class Result:
    """The first and the latest evaluation of the held-out rows, or of one evaluation set."""

    set: str
    first: Event
    last: Event
    verdict: dict[str, Any] | None


class RunSummary:
    """Reads the events once, so that its parts agree while the run goes on."""

    def __init__(self, run: RunDir) -> None:
        self.run = run
        self.config: RunConfig = run.config
        self.kind: RunKind = kind_of(self.config)
        self._events = current_events(run.path, *_READ)

    def events(self, *kinds: str) -> list[Event]:
        return [event for event in self._events if event.kind in kinds]

    @cached_property
    def ready(self) -> Ready:
        readies = self.events("ready")
        return upgrade.ready(readies[-1].data, self.config) if readies else {}

    @property
    def name(self) -> str:
        return (self.run.path.resolve() if self.kind.is_ours else Path(self.config.tasks[0].source)).name

    @property
    def logs(self) -> dict[str, Any]:
        """What the logs hold that it was converted from. It is empty unless another trainer wrote them."""
        return self.ready.get("logs", {})

    @cached_property
    def ending(self) -> dict[str, Any]:
        """The data of the latest attempt's `end` event. It is empty until there is one."""
        marks = self.events("start", "ready", "end")
        # An extension that never got ready has left a finished run as it was.
        for event in takewhile(lambda each: each.kind != "ready", reversed(marks)):
            if event.kind == "end" and event.data["status"] == "finished":
                return event.data
        return marks[-1].data if marks and marks[-1].kind == "end" else {}

    @property
    def status(self) -> str:
        """As in "stopped, 12 of 100 steps"."""
        status, steps = self.ending.get("status", "unfinished"), self.config.steps
        done = max((event.step or 0 for event in self.events("step")), default=0)
        if not self.kind.trains:
            return status
        if self.logs and not self.logs["finished"]:
            return f"logged up to step {done:,}"
        return f"{status}, {f'{done:,} of ' * (done != steps)}{counted(steps, 'step')}"

    @cached_property
    def results(self) -> list[Result]:
        """That of the held-out rows comes first."""
        by_set: dict[str, list[Event]] = {}
        for event in (*self.events("eval"), *self.events("set")):
            by_set.setdefault(event.data.get("set", ""), []).append(event)
        return [
            Result(name, own[0], own[-1], verdict_of(self.run, own[0], own[-1]) if len(own) > 1 else None)
            for name, own in by_set.items()
        ]

    @property
    def scored(self) -> frozenset[str]:
        """The labels of the tasks and sets that the score leads."""
        if self.logs:
            return frozenset(() if self.logs["judged"] else self.config.task_labels)
        latest = [*self.events("step")[-1:], *(result.last for result in self.results)]
        measures = {label: each for event in latest for label, each in recorded_measures(event.data).items()}
        return frozenset(label for label, measure in measures.items() if measure.by_score)

    @property
    def alerts(self) -> list[dict[str, Any]]:
        """The latest of each kind, worst first."""
        latest = {
            (e.data["code"], e.data["subject"]): {"step": e.step, **e.data} for e in self.events("alert")
        }
        return sorted(latest.values(), key=lambda alert: (-LEVELS[alert["severity"]], -alert["step"]))

    @property
    def line(self) -> str:
        """The status and the main result, as plain text."""
        if not self.results:
            return self.status
        lead = self.results[0]
        if lead.verdict:
            return f"{self.status}; {conclusion_of(lead.verdict)}: {describe(lead.verdict)}"
        return f"{self.status}; {' '.join(self.kind.evaluation_line(lead.last.data).split())}"
