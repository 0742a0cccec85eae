"""The steps of any run that trains, with the evaluations, checkpoints and snapshots between them."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import CannotGoOn
from rlcore.models.device import forget_shapes
from rlcore.monitoring.alerts.alarm import Alarm
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rundir import Cursor, RunDir, checkpoint_path, read_events
from rlcore.rundir.checkpoints import latest_sound
from rlcore.rundir.extension import drawn_until
from rlcore.rundir.fencing import is_asked_to_pause, is_asked_to_stop
from rlcore.rundir.finals import latest_final
from rlcore.rundir.recorder import Recorder
from rlcore.rundir.soundness import losses
from rlcore.system import stopping
from rlcore.system.disk import remove
from rlcore.tasks.mix import Mix
from rlcore.training.inputs import require_same_model
from rlcore.training.retention import Checkpoints, Snapshots
from rlcore.training.trainer import Trainer

# Takes the step. If later steps may have drawn their problems, it returns `Mix.drawn` as of its own.
TakeStep = Callable[[int], int | None]


@dataclass(frozen=True)
class Resumed:
    """Where an attempt carries on from."""

    step: int | None = None  # None is the start
    fresh_optimizer: bool = False  # although steps have been taken


@dataclass(frozen=True)
class Loop:
    """Calls a kind's step until the run is done, and saves and evaluates between the calls."""

    config: RunConfig
    mix: Mix
    trainer: Trainer
    evaluator: Evaluator
    recorder: Recorder

    def resume(self) -> Resumed:
        """Restore the latest sound checkpoint, or else the final model that the run is extended from."""
        run, directory = self.recorder.run, RunDir(self.recorder.run)
        require_same_model(directory, self.trainer.model.folder)
        for loss in losses(run):
            self.recorder.notice(loss)
        final, tokens = latest_final(directory), _halved_to(run, self.trainer.world.size)
        if checkpoint := latest_sound(run, self.recorder.notice, final[0] if final else 0):
            self.trainer.resume(run, checkpoint_path(run, checkpoint), tokens)
            self.mix.skip_to(checkpoint.data["drawn"])
            has_optimizer = checkpoint.data.get("has_optimizer", checkpoint.step != directory.config.steps)
            return Resumed(checkpoint.step, not has_optimizer)
        if not final:
            self.trainer.resume(run, None, tokens)
            return Resumed()
        step, folder = final
        self.recorder.progress(f"Loading the weights of step {step}")
        weights = self.trainer.checkpoint_of(folder, self.recorder.drafts / "weights")
        self.trainer.resume(run, weights, tokens)
        remove(weights)
        self.mix.skip_to(drawn_until(run, step))
        return Resumed(step, fresh_optimizer=True)

    def run(self, steps_done: int, take_step: TakeStep) -> None:
        """Take the remaining steps. The attempt must have recorded that it is ready.

        A stop, a pause or a severe alert saves a checkpoint and the weights of the last step, and raises.
        """
        snapshots, evaluator = Snapshots(self.config, self.trainer, self.recorder), self.evaluator
        checkpoints = Checkpoints(self.config, self.trainer, self.recorder)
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
        with stopping.held(can_interrupt=self.trainer.world.size == 1) as stop:
            with suppress(stopping.StopAsked):
                while done < self.config.steps and not self._stops(stop):
                    tokens, started = self.trainer.micro_batch_tokens, time.monotonic()
                    try:
                        own = take_step(done + 1)
                    except CannotGoOn as error:
                        if error.step > checkpoints.latest:  # a resume then takes the idle steps again
                            checkpoints.save(error.step, error.drawn)
                        raise
                    done, drawn = done + 1, self.mix.drawn if own is None else own
                    forget_shapes(self.trainer.model.network.device)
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
        if (tokens := self.trainer.micro_batch_tokens) < before:
            self.recorder.notice(
                f"Memory ran out in step {step}, so its update was done again in micro-batches of "
                f"{tokens:,} tokens. The result is the same."
            )


def _halved_to(run: Path, ranks: int) -> int | None:
    """What the latest attempt that ran out of memory on as many ranks left for the next to try."""
    then, tokens = ranks, None
    for event, _ in read_events(run, Cursor()):
        if event.kind == "ready":
            then = event.data.get("ranks", 1)
        elif event.kind == "end" and then == ranks:
            tokens = event.data.get("micro_batch_tokens", tokens)
    return tokens
