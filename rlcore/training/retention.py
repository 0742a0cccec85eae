"""When a run saves checkpoints and snapshots, and which of them it keeps: the latest few and the best.

Make these once the attempt is ready, which is when the earlier attempts' later steps are superseded.
"""

import shutil
import time
from typing import Any

from rlcore.config import RunConfig
from rlcore.rundir import checkpoint_path, current_events, current_snapshots, remove_snapshots, snapshot_path
from rlcore.rundir.checkpoints import checksums, is_worth_keeping, kept_checkpoints, remove_checkpoints
from rlcore.rundir.recorder import Recorder
from rlcore.rundir.records import Checkpoint
from rlcore.stats.scores import best_step
from rlcore.system.disk import publish, remove, size_of
from rlcore.system.memory import lack_of_room
from rlcore.training.trainer import Trainer

_BYTES_A_PARAMETER = 12  # the weight and AdamW's two moments


class Checkpoints:
    """Saves what a resume needs: the trained weights and the optimizer's state."""

    def __init__(self, config: RunConfig, trainer: Trainer, recorder: Recorder) -> None:
        self._settings, self._last = config.checkpoint, config.steps
        self._trainer, self._recorder = trainer, recorder
        self._kept = {e.step or 0: checkpoint_path(recorder.run, e) for e in kept_checkpoints(recorder.run)}
        self._evaluations = _evaluations(recorder)
        self._said_short, self._saved_at = False, time.monotonic()

    @property
    def latest(self) -> int:
        """The step of the latest one, or 0."""
        return max(self._kept, default=0)

    def due(self, step: int) -> bool:
        if step == self._last:
            return bool(self._settings.every) or self._may_outlast_the_run()
        return bool(self._settings.every) and step % self._settings.every == 0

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
        stem = recorder.drafts / f"checkpoint-{step}"
        has_optimizer = step != self._last or self._may_outlast_the_run()
        draft = self._trainer.checkpoint(stem, with_optimizer=has_optimizer)
        path = recorder.path / draft.name
        try:
            data: Checkpoint = {
                "file": path.name,
                "drawn": drawn,
                "checksums": checksums(draft),
                "has_optimizer": has_optimizer,
            }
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

    def _may_outlast_the_run(self) -> bool:
        """Whether the last checkpoint would be kept for an extension, once the others have gone."""
        size = _BYTES_A_PARAMETER * sum(each.numel() for each in self._trainer.model.weights.trained.values())
        return is_worth_keeping(self._recorder.run, size, sum(map(size_of, self._kept.values())))

    def _has_room_for_another(self) -> bool:
        largest = max(map(size_of, self._kept.values()))
        return shutil.disk_usage(self._recorder.run).free > 1.5 * largest  # with a snapshot, and rollouts


class Snapshots:
    """Saves the weights as a model that can be loaded, asked and forked."""

    def __init__(self, config: RunConfig, trainer: Trainer, recorder: Recorder) -> None:
        self._count, self._last = config.checkpoint.snapshots, config.steps
        self._trainer, self._recorder = trainer, recorder
        self._evaluations = _evaluations(recorder)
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
            self._trainer.save(path, recorder.drafts / path.name)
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


def _evaluations(recorder: Recorder) -> dict[int, Any]:
    """The held-out evaluations by step. Those that are recorded later are added."""
    found = {event.step or 0: event.data for event in current_events(recorder.run, "eval")}
    recorder.listeners.append(lambda e: found.update({e.step or 0: e.data} if e.kind == "eval" else {}))
    return found
