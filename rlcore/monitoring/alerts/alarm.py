"""Follows a run's events, and raises each alert when it begins and again if it gets worse."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import StoppedByAlert, UserError
from rlcore.monitoring.alerts import rules
from rlcore.monitoring.alerts.episodes import EpisodeRules
from rlcore.monitoring.alerts.rules import FEWEST_GROUPS, LEVELS, Alert, Metrics, Window
from rlcore.rundir import Cursor, current_events, read_events, read_rows, recorded_measures
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder
from rlcore.stats.scores import level_of
from rlcore.stats.verdict import compare, describe, leading

_QUIET_STEPS = 50  # after which a trouble that comes back is raised again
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


class Detector:
    """Applies the rules to a run's events, in order."""

    def __init__(self, run: Path, tasks: int) -> None:
        self._run, self._is_mix = run, tasks > 1
        self._trends: dict[str, _Trend] = {}  # by task, and under "" the whole run's
        self._episodes = EpisodeRules()
        self._evaluations: dict[str, tuple[Event, Event]] = {}  # the first and the best, by set
        self._active: dict[tuple[str, str], tuple[int, int]] = {}  # its worst level, and when it last held

    def see(self, event: Event) -> list[Alert]:
        """The alerts that begin or get worse with the event."""
        if event.kind in ("eval", "set"):
            alerts = self._evaluation(event)
        elif event.kind == "step" and "groups" in event.data:  # the rules of steps are about rollouts
            alerts = self._step(event)
        else:
            return []
        step, raised = event.step or 0, []
        for alert in alerts:
            level, last = self._active.get((alert.code, alert.subject), (-1, step))
            if step - last > _QUIET_STEPS and event.kind == "step":
                level = -1
            self._active[alert.code, alert.subject] = max(level, LEVELS[alert.severity]), step
            if LEVELS[alert.severity] > level:
                raised.append(alert)
        return raised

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
            if not task:
                yield from self._episodes(now, first)

    def _evaluation(self, event: Event) -> Iterator[Alert]:
        name = event.data.get("set") or ""
        first, best = self._evaluations.get(name, (event, event))
        by_score = event.data.get("led_by") == "score"
        if (level := _level(event, by_score)) >= _level(best, by_score):
            self._active.pop(("evaluation_worse", name), None)  # it has recovered, so another decline counts
            best = event
        self._evaluations[name] = first, best
        for earlier in (first,) if first is best else (first, best):
            if level >= _level(earlier, by_score):
                continue
            try:
                before, after = read_rows(self._run, earlier), read_rows(self._run, event)
            except UserError:  # the run has said that they are damaged
                continue
            verdict = compare(before, after, recorded_measures(event.data))
            if verdict and verdict["conclusion"] == "worse" and leading(verdict)["p_value"] < _SURE:
                than = "before training" if earlier is first else f"at step {earlier.step}, its best"
                yield Alert(
                    "evaluation_worse",
                    "severe" if earlier is first else "warning",
                    "Evaluation is getting worse",
                    f"At step {event.step} it is worse than {than}: {describe(verdict)}.",
                    "Fork from the last good step with a lower learning rate"
                    + ("." if "loss" in event.data else ", or with a KL weight."),  # only rollouts take one
                    (earlier.step or 0, event.step or 0),
                    {} if by_score else {"show": "broken"},
                    name,
                )
                return


def _level(evaluation: Event, by_score: bool) -> float:
    value = level_of(evaluation.data, by_score)
    return -inf if value is None else value


class Alarm:
    """A listener of the recorder. Its `stop` is set once a severe alert should end the run."""

    def __init__(self, config: RunConfig, recorder: Recorder, steps_done: int) -> None:
        self._recorder, self._stops = recorder, config.alerts.stop_on_severe
        self._detector = Detector(recorder.run, len(config.tasks))
        self.stop: StoppedByAlert | None = None
        for event in current_events(recorder.run, "step", "eval", "set"):
            for alert in self._detector.see(event):  # an earlier attempt has recorded it
                if event.step == steps_done:
                    self._consider(alert)
        if self.stop and steps_done in _stopped_by_alert(recorder.run):
            self.stop = None  # it did stop there, and was not interrupted just before
        recorder.listeners.append(self._hear)

    def _hear(self, event: Event) -> None:
        for alert in self._detector.see(event):
            self._recorder.record("alert", asdict(alert), event.step)
            self._consider(alert)

    def _consider(self, alert: Alert) -> None:
        if self._stops and alert.severity == "severe" and not self.stop:
            self.stop = StoppedByAlert(f"Stopped on a severe alert. {alert.title}. {alert.seen} {alert.fix}")


def _stopped_by_alert(run: Path) -> Iterator[int]:
    """The steps after which an alert has ended an attempt."""
    step = 0
    for event, _ in read_events(run, Cursor()):
        if event.kind in ("ready", "step"):
            step = event.step or 0
        elif event.kind == "end" and event.data["code"] == "alert":
            yield step
