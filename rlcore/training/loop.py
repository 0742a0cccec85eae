"""The steps of any run that trains, with the evaluations, checkpoints and snapshots between them."""

from collections.abc import Callable
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.recorder import Recorder
from rlcore.rundir import latest_checkpoint
from rlcore.tasks.mix import Mix
from rlcore.training.alarm import Alarm
from rlcore.training.evaluate import Evaluator
from rlcore.training.holder import Holder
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
        if checkpoint := self.holder.resume(self.recorder):
            self.mix.skip_to(checkpoint.data["drawn"])
        return checkpoint.step if checkpoint else None

    def run(self, steps_done: int, take_step: Callable[[int], None]) -> None:
        """Once the attempt has recorded that it is ready."""
        snapshots, evaluator = Snapshots(self.config, self.holder, self.recorder), self.evaluator
        alarm = Alarm(self.config, self.recorder)
        snapshots.save(steps_done)  # an earlier attempt may have ended right after its checkpoint
        evaluator.catch_up(steps_done)
        snapshots.prune()
        for step in range(steps_done + 1, self.config.steps + 1):
            tokens = self.holder.descent.micro_batch_tokens
            take_step(step)
            self._mention_halving(step, tokens)
            checkpointed = self._checkpoint_if_due(step)  # first: an interrupted evaluation costs no training
            if checkpointed or evaluator.due(step):
                snapshots.save(step)
                evaluator.evaluate_if_due(step)
                snapshots.prune()
            if alarm.stop and step < self.config.steps:
                self._checkpoint_before_stopping(step)
                snapshots.save(step)
                raise alarm.stop

    def _mention_halving(self, step: int, before: int) -> None:
        if (tokens := self.holder.descent.micro_batch_tokens) < before:
            self.recorder.notice(
                f"Memory ran out in step {step}, so its update was done again in micro-batches of "
                f"{tokens:,} tokens. The result is the same."
            )

    def _checkpoint_before_stopping(self, step: int) -> None:
        latest = latest_checkpoint(self.recorder.run)
        if not latest or latest.step != step:
            self.holder.checkpoint(step, self.mix.drawn, self.recorder, with_optimizer=True)

    def _checkpoint_if_due(self, step: int) -> bool:
        every, last = self.config.checkpoint.every, step == self.config.steps
        if due := bool(every) and (last or step % every == 0):
            self.holder.checkpoint(step, self.mix.drawn, self.recorder, with_optimizer=not last)
        return due
