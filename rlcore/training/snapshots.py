"""Saves the weights along the way, and keeps the latest and the best."""

from rlcore.config import RunConfig
from rlcore.rundir import current_events, current_snapshots, remove_snapshots, snapshot_path
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder
from rlcore.stats.scores import best_step
from rlcore.system.memory import lack_of_room
from rlcore.training.holder import Holder


class Snapshots:
    """Made once the attempt is ready, which is when the earlier ones' later steps are superseded."""

    def __init__(self, config: RunConfig, holder: Holder, recorder: Recorder) -> None:
        self._count, self._last = config.checkpoint.snapshots, config.steps
        self._holder, self._recorder = holder, recorder
        self._evaluations = {event.step or 0: event.data for event in current_events(recorder.run, "eval")}
        recorder.listeners.append(self._hear)
        self.prune()

    def save(self, step: int) -> None:
        """The first and the last step need none: they are the starting and the final model."""
        if self._count and step not in (0, self._last) and self._write(step):
            self.prune()

    def save_on_stopping(self, step: int) -> None:
        """A stopped run has a model to use, whatever its settings."""
        if self._write(step) and self._count and step != self._last:
            self.prune()

    def _write(self, step: int) -> bool:
        recorder = self._recorder
        if step in current_snapshots(recorder.run):
            return False
        recorder.progress(f"Saving a snapshot of step {step}")
        path = snapshot_path(recorder.run, recorder.attempt, step)
        try:
            self._holder.save(path, recorder.drafts / path.name)
        except Exception as error:
            if not lack_of_room(error):
                raise
            recorder.notice(
                "A snapshot is left out for lack of room. Free some, or lower checkpoint.snapshots."
            )
            return False
        return True

    def prune(self) -> None:
        # The last step has one only while the run lies stopped in its last evaluation.
        saved = {s: path for s, path in current_snapshots(self._recorder.run).items() if s != self._last}
        best = best_step({s: data for s, data in self._evaluations.items() if s in saved or s == self._last})
        steps = [*list(saved)[-self._count :], best] if self._count else []
        keep = [path for step, path in saved.items() if step in steps]
        remove_snapshots(self._recorder.run, keep, self._recorder.drafts)

    def _hear(self, event: Event) -> None:
        if event.kind == "eval":
            self._evaluations[event.step or 0] = event.data
