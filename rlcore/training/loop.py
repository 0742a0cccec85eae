"""The steps of any run that trains, with the evaluations, checkpoints and snapshots between them."""

from collections.abc import Callable
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.fencing import is_asked_to_pause
from rlcore.recorder import Recorder
from rlcore.tasks.mix import Mix
from rlcore.training.alarm import Alarm
from rlcore.training.evaluate import Evaluator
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
        if checkpoint := self.holder.resume(self.recorder):
            self.mix.skip_to(checkpoint.data["drawn"])
        return checkpoint.step if checkpoint else None

    def run(self, steps_done: int, take_step: Callable[[int], None]) -> None:
        """Once the attempt has recorded that it is ready."""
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
        for step in range(steps_done + 1, self.config.steps + 1):
            tokens = self.holder.descent.micro_batch_tokens
            take_step(step)
            self._mention_halving(step, tokens)
            if checkpoints.due(step):  # first: an interrupted evaluation then costs no training
                checkpoints.save(step, self.mix.drawn)
            if checkpoints.due(step) or evaluator.due(step):
                snapshots.save(step)
                evaluator.evaluate_if_due(step)
                snapshots.prune()
                checkpoints.prune()
            if (alarm.stop and step < self.config.steps) or self._pauses(step):
                checkpoints.save(step, self.mix.drawn)
                snapshots.save(step)
                raise alarm.stop or KeyboardInterrupt

    def _pauses(self, step: int) -> bool:
        """The attempt then ends as after Ctrl-C, but with nothing to do again."""
        return step < self.config.steps and is_asked_to_pause(self.recorder.run)

    def _mention_halving(self, step: int, before: int) -> None:
        if (tokens := self.holder.descent.micro_batch_tokens) < before:
            self.recorder.notice(
                f"Memory ran out in step {step}, so its update was done again in micro-batches of "
                f"{tokens:,} tokens. The result is the same."
            )
