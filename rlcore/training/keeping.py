"""Saves checkpoints along the way, and keeps the latest few and the best."""

import shutil
import time

from rlcore.config import RunConfig
from rlcore.rundir import checkpoint_path, current_events
from rlcore.rundir.checkpoints import checksums, kept_checkpoints, remove_checkpoints
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder
from rlcore.stats.scores import best_step
from rlcore.system.disk import publish, remove, size_of
from rlcore.training.holder import Holder


class Checkpoints:
    """Made once the attempt is ready, which is when the earlier ones' later steps are superseded."""

    def __init__(self, config: RunConfig, holder: Holder, recorder: Recorder) -> None:
        self._settings, self._last = config.checkpoint, config.steps
        self._holder, self._recorder = holder, recorder
        self._kept = {e.step or 0: checkpoint_path(recorder.run, e) for e in kept_checkpoints(recorder.run)}
        self._evaluations = {event.step or 0: event.data for event in current_events(recorder.run, "eval")}
        self._said_short, self._saved_at = False, time.monotonic()
        recorder.listeners.append(self._hear)

    def due(self, step: int) -> bool:
        return bool(self._settings.every) and (step == self._last or step % self._settings.every == 0)

    def overdue(self, step_seconds: float) -> bool:
        """Whether another such step would end too long after the last checkpoint."""
        unsaved = time.monotonic() - self._saved_at + step_seconds
        return bool(self._settings.every) and unsaved > 60 * self._settings.minutes

    def save(self, step: int, drawn: int) -> None:
        """A checkpoint counts once its event is recorded, and only then can the one before it go."""
        if step in self._kept:
            return
        recorder = self._recorder
        self.prune()
        recorder.progress(f"Saving a checkpoint of step {step}")
        self._holder.require_finite()
        stem = recorder.drafts / f"checkpoint-{step}"
        draft = self._holder.checkpoint(stem, with_optimizer=step != self._last)
        path = recorder.path / draft.name
        try:
            data = {"file": path.name, "drawn": drawn, "checksums": checksums(draft)}
            publish(draft, path)
        finally:
            remove(draft)
        recorder.record("checkpoint", data, step)
        self._kept[step], self._saved_at = path, time.monotonic()
        self.prune()

    def prune(self) -> None:
        steps = list(self._kept)[-self._settings.keep :]
        best = best_step({step: data for step, data in self._evaluations.items() if step in self._kept})
        if self._settings.keep_best and best is not None and best not in steps:
            steps.insert(0, best)
        self._keep(steps)
        while len(steps) > 1 and not self._has_room_for_another():
            steps.pop(1 if steps[0] == best and self._settings.keep_best and len(steps) > 2 else 0)
            self._keep(steps)
            if not self._said_short:
                self._said_short = True
                self._recorder.notice("The disk is nearly full, so older checkpoints are being removed.")

    def _keep(self, steps: list[int]) -> None:
        self._kept = {step: self._kept[step] for step in steps}
        remove_checkpoints(self._recorder.run, self._kept.values(), self._recorder.drafts)

    def _has_room_for_another(self) -> bool:
        largest = max(map(size_of, self._kept.values()))
        return shutil.disk_usage(self._recorder.run).free > 1.5 * largest  # with a snapshot, and rollouts

    def _hear(self, event: Event) -> None:
        if event.kind == "eval":
            self._evaluations[event.step or 0] = event.data
