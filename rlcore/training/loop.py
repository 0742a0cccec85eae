"""The steps of any run that trains, with the evaluations, checkpoints and snapshots between them."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.monitoring.alerts.alarm import Alarm
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rundir.fencing import is_asked_to_pause, is_asked_to_stop
from rlcore.rundir.recorder import Recorder
from rlcore.rundir.soundness import losses
from rlcore.system import stopping
from rlcore.tasks.mix import Mix
from rlcore.training.holder import Holder
from rlcore.training.inputs import require_same_model
from rlcore.training.keeping import Checkpoints
from rlcore.training.snapshots import Snapshots


@dataclass(frozen=True)
class Loop:
    config: RunConfig
    mix: Mix
    holder: Holder
    evaluator: Evaluator
    recorder: Recorder

    def resume(self) -> int | None:
        """The step of the checkpoint that it carries on from, if there is one."""
        require_same_model(self.recorder.run, self.holder.folder)
        for loss in losses(self.recorder.run):
            self.recorder.notice(loss)
        if checkpoint := self.holder.resume(self.recorder):
            self.mix.skip_to(checkpoint.data["drawn"])
        return checkpoint.step if checkpoint else None

    def run(self, steps_done: int, take_step: Callable[[int], None]) -> None:
        """Take the remaining steps. The attempt must have recorded that it is ready.

        A stop, a pause or a severe alert saves a checkpoint and the weights of the last step, and raises.
        """
        snapshots, evaluator = Snapshots(self.config, self.holder, self.recorder), self.evaluator
        checkpoints = Checkpoints(self.config, self.holder, self.recorder)
        alarm = Alarm(self.config, self.recorder, steps_done)
        if self._pauses(steps_done):
            raise KeyboardInterrupt
        snapshots.save(steps_done)  # an earlier attempt may have ended right after its checkpoint
        evaluator.catch_up(steps_done)
        snapshots.prune()
        if alarm.stop and 0 < steps_done < self.config.steps:
            raise alarm.stop
        done, drawn = steps_done, self.mix.drawn
        # Several ranks can stop only between calls, since the others would be left inside one.
        with stopping.held(can_interrupt=self.holder.world.size == 1) as stop:
            with suppress(stopping.StopAsked):
                while done < self.config.steps and not self._stops(stop):
                    tokens, started = self.holder.descent.micro_batch_tokens, time.monotonic()
                    take_step(done + 1)
                    done, drawn = done + 1, self.mix.drawn
                    self._mention_halving(done, tokens)
                    # First, so that an interrupted evaluation costs no training.
                    if checkpoints.due(done) or checkpoints.overdue(time.monotonic() - started):
                        checkpoints.save(done, drawn)
                    if (checkpoints.due(done) or evaluator.due(done)) and not self._stops(stop):
                        snapshots.save(done)
                        evaluator.evaluate_if_due(done)
                        snapshots.prune()
                        checkpoints.prune()
                    if (alarm.stop and done < self.config.steps) or self._pauses(done):
                        break
            if done == self.config.steps and not self._stops(stop):
                return
            if done:
                checkpoints.save(done, drawn)
                snapshots.save_on_stopping(done)
        raise alarm.stop if alarm.stop and not stop.asked else KeyboardInterrupt

    def _stops(self, stop: stopping.Stop) -> bool:
        return stop.asked or is_asked_to_stop(self.recorder.path)

    def _pauses(self, step: int) -> bool:
        return step < self.config.steps and is_asked_to_pause(self.recorder.run)

    def _mention_halving(self, step: int, before: int) -> None:
        if (tokens := self.holder.descent.micro_batch_tokens) < before:
            self.recorder.notice(
                f"Memory ran out in step {step}, so its update was done again in micro-batches of "
                f"{tokens:,} tokens. The result is the same."
            )
