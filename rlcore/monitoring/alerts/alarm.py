"""Records a run's alerts as its steps and evaluations come, and says when it should stop."""

from dataclasses import asdict

from rlcore.config import RunConfig
from rlcore.errors import StoppedByAlert
from rlcore.monitoring.alerts.rules import Alert
from rlcore.monitoring.alerts.watch import Watch
from rlcore.rundir import Cursor, current_events, read_events
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder

_EVALUATIONS = ("eval", "set")


class Alarm:
    def __init__(self, config: RunConfig, recorder: Recorder, steps_done: int, has_rollouts: bool) -> None:
        self._recorder, self._stops = recorder, config.alerts.stop_on_severe
        self._watch = Watch(recorder.run, len(config.tasks))
        self._kinds = ("step", *_EVALUATIONS) if has_rollouts else _EVALUATIONS  # a step's rules read them
        self.stop: StoppedByAlert | None = None
        for event in current_events(recorder.run, *self._kinds):  # an earlier attempt has raised their alerts
            for alert in self._watch.see(event):
                if event.step == steps_done:
                    self._weigh(alert)
        endings = [event for event, _ in read_events(recorder.run, Cursor()) if event.kind == "end"]
        if self.stop and any(event.data["reason"] == str(self.stop) for event in endings):
            self.stop = None  # it did stop there, and was not interrupted just before
        recorder.listeners.append(self._hear)

    def _hear(self, event: Event) -> None:
        for alert in self._watch.see(event) if event.kind in self._kinds else ():
            self._recorder.record("alert", asdict(alert), event.step)
            self._weigh(alert)

    def _weigh(self, alert: Alert) -> None:
        if self._stops and alert.severity == "severe" and not self.stop:
            self.stop = StoppedByAlert(f"Stopped on a severe alert. {alert.title}. {alert.seen} {alert.fix}")
