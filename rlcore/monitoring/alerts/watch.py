"""Follows a run's events, and raises each alert when it begins and again if it gets worse."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from rlcore.errors import UserError
from rlcore.monitoring.alerts import rules
from rlcore.monitoring.alerts.rules import RANKS, Alert
from rlcore.monitoring.alerts.window import FEWEST_GROUPS, Metrics, Window
from rlcore.rundir import read_rows
from rlcore.rundir.events import Event
from rlcore.stats.measures import recorded
from rlcore.stats.scores import level_of
from rlcore.stats.verdict import compare, describe, leading

_QUIET_STEPS = 50  # after which a trouble that comes back is news again
_SURE = 0.01  # a run is evaluated many times, so each test must be stricter than the verdict's


@dataclass
class _Trend:
    """The first and the latest steps of the run, or of one of its tasks."""

    recent: list[Metrics] = field(default_factory=list)
    first: Window | None = None

    def add(self, metrics: Metrics) -> tuple[Window, Window | None]:
        self.recent = [*self.recent[-FEWEST_GROUPS:], metrics]
        now = Window.at_end(self.recent)
        if self.first is None and now.is_full:
            self.first = now
        return now, self.first if self.first and self.first.steps[1] < now.steps[0] else None


class Watch:
    def __init__(self, run: Path, tasks: int) -> None:
        self._run, self._is_mix = run, tasks > 1
        self._trends: dict[str, _Trend] = {}  # by task, and under "" the whole run's
        self._evaluations: dict[str, tuple[Event, Event]] = {}  # the first and the best, by set
        self._active: dict[tuple[str, str], tuple[int, int]] = {}  # its worst rank, and when it last held

    def see(self, event: Event) -> list[Alert]:
        step, news = event.step or 0, []
        for alert in self._step(event) if event.kind == "step" else self._evaluation(event):
            rank, last = self._active.get((alert.code, alert.subject), (-1, step))
            if step - last > _QUIET_STEPS and event.kind == "step":
                rank = -1
            self._active[alert.code, alert.subject] = max(rank, RANKS[alert.severity]), step
            if RANKS[alert.severity] > rank:
                news.append(alert)
        return news

    def _step(self, event: Event) -> Iterator[Alert]:
        own = event.data.get("tasks", {}) if self._is_mix else {}
        for task, metrics in {"": event.data, **own}.items():
            row = {**metrics, "step": event.step}
            now, first = self._trends.setdefault(task, _Trend()).add(row)
            for rule in rules.FOR_EACH_TASK if task else rules.FOR_THE_RUN:
                if (alert := rule(now, first)) and task:
                    # The other tasks may still be worth the run.
                    severity = "warning" if alert.severity == "severe" else alert.severity
                    yield replace(alert, subject=task, severity=severity, show=alert.show | {"task": task})
                elif alert:
                    yield alert

    def _evaluation(self, event: Event) -> Iterator[Alert]:
        name = event.data.get("set") or ""
        first, best = self._evaluations.get(name, (event, event))
        by_score = event.data.get("led_by") == "score"
        if (level := _level(event, by_score)) >= _level(best, by_score):
            self._active.pop(("evaluation_worse", name), None)  # it has recovered, so another decline is news
            best = event
        self._evaluations[name] = first, best
        for earlier in (first,) if first is best else (first, best):
            if level >= _level(earlier, by_score):
                continue
            try:
                before, after = read_rows(self._run, earlier), read_rows(self._run, event)
            except UserError:  # the run has said that they are damaged
                continue
            verdict = compare(before, after, recorded(event.data))
            if verdict and verdict["conclusion"] == "worse" and leading(verdict)["p_value"] < _SURE:
                than = "before training" if earlier is first else f"at step {earlier.step}, its best"
                yield Alert(
                    "evaluation_worse",
                    "severe" if earlier is first else "warning",
                    "Evaluation is getting worse",
                    f"At step {event.step} it is worse than {than}: {describe(verdict)}.",
                    "Fork from the last good step with a lower learning rate, or with a KL weight.",
                    (earlier.step or 0, event.step or 0),
                    {} if by_score else {"show": "broken"},
                    name,
                )
                return


def _level(evaluation: Event, by_score: bool) -> float:
    value = level_of(evaluation.data, by_score)
    return -inf if value is None else value
