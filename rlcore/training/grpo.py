"""The GRPO loop: draw problems, sample, score, weigh, update, record."""

import time
from dataclasses import dataclass, field

from rlcore.algo.rewards import weigh
from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.recorder import Recorder
from rlcore.rundir import latest_checkpoint
from rlcore.tasks.mix import Mix
from rlcore.training.alarm import Alarm
from rlcore.training.evaluate import Evaluator
from rlcore.training.learner import Update
from rlcore.training.records import rollout_rows, step_metrics, task_metrics
from rlcore.training.rollouts import Collector
from rlcore.training.snapshots import Snapshots
from rlcore.training.trainer import Trainer
from rlcore.types import Group
from rlcore.verifiers.registry import Verifiers

_MOST_UNSCORED_STEPS = 5


@dataclass
class Grpo:
    config: RunConfig
    mix: Mix
    collector: Collector
    trainer: Trainer
    verifiers: Verifiers
    recorder: Recorder
    snapshots: Snapshots
    _failures_seen: set[int] = field(default_factory=set)
    _unscored_steps: int = 0  # in a row

    def run(self, steps_done: int) -> None:
        evaluator = Evaluator(self.config, self.mix, self.collector, self.recorder)
        alarm = Alarm(self.config, self.recorder)
        self.verifiers.step = steps_done
        self.snapshots.save(steps_done)  # an earlier attempt may have ended right after its checkpoint
        evaluator.catch_up(steps_done)
        self.snapshots.prune()
        for step in range(steps_done + 1, self.config.steps + 1):
            self._step(step)
            checkpointed = self._checkpoint_if_due(step)  # first: an interrupted evaluation costs no training
            if checkpointed or evaluator.due(step):
                self.snapshots.save(step)
                evaluator.evaluate_if_due(step)
                self.snapshots.prune()
            if alarm.stop and step < self.config.steps:
                self._checkpoint_before_stopping(step)
                self.snapshots.save(step)
                raise alarm.stop

    def _step(self, step: int) -> None:
        started, graded = time.perf_counter(), self.collector.grading_seconds
        groups = self._groups(step)
        sampled = time.perf_counter()

        self.recorder.progress(f"Step {step}: updating the model")
        update, syncing = self._update(groups, step)
        self.verifiers.step = step

        metrics = step_metrics(groups, update, sampled - started, time.perf_counter() - sampled)
        metrics["grading_seconds"] = self.collector.grading_seconds - graded
        metrics["syncing_seconds"] = syncing
        metrics["micro_batch_tokens"] = self.trainer.descent.micro_batch_tokens
        metrics["problems_left_out"] = self.mix.left_out
        metrics["tasks"] = task_metrics(self.config.task_labels, groups)
        self.recorder.record(
            "step", metrics, step, rollout_rows(step, self.config.task_labels, groups, update)
        )
        self._watch_verifiers(step, groups)

    def _update(self, groups: list[Group], step: int) -> tuple[Update, float]:
        """With the seconds that it then took to hand the engine the new weights."""
        descent = self.trainer.descent
        tokens = descent.micro_batch_tokens
        self.trainer.rest()
        update = self.trainer.update(groups, step)
        if descent.micro_batch_tokens < tokens:
            self.recorder.notice(
                f"Memory ran out in step {step}, so its update was done again in micro-batches of "
                f"{descent.micro_batch_tokens:,} tokens. The result is the same."
            )
        updated = time.perf_counter()
        self.trainer.weights_updated(step)
        return update, time.perf_counter() - updated

    def _groups(self, step: int) -> list[Group]:
        """Every group sampled for the step, dropped ones included."""
        sampling = self.config.sampling
        groups: list[Group] = []
        for attempt in range(1 + self.config.groups.refill_tries):
            missing = sampling.prompts_per_step - sum(group.teaches for group in groups)
            if not missing:
                break
            scored = self.collector.collect(
                self.mix.draw(missing),
                sampling.group_size,
                sampling.temperature,
                sampling.max_tokens,
                seed=f"{self.config.seed} {step} {attempt}",
                progress=lambda phase, _: self.recorder.progress(f"Step {step}: {phase}"),
            )
            groups += [weigh(group, self.config) for group in scored]
        return groups

    def _watch_verifiers(self, step: int, groups: list[Group]) -> None:
        scores = [rollout.score for group in groups for rollout in group.rollouts]
        self._unscored_steps = self._unscored_steps + 1 if all(s.value is None for s in scores) else 0
        if self._unscored_steps == _MOST_UNSCORED_STEPS:
            raise UserError(
                f"No rollout has got a score for {_MOST_UNSCORED_STEPS} steps, so nothing is being learned. "
                f"{scores[0].explanation} Repair the verifier, then start the run again."
            )
        for group in groups:
            failed = next((rollout for rollout in group.rollouts if rollout.score.value is None), None)
            if failed and group.prompt.task not in self._failures_seen:
                self._failures_seen.add(group.prompt.task)
                self.recorder.notice(
                    f"{self.config.task_labels[group.prompt.task]}: a rollout of step {step} got no "
                    "score, so it "
                    f"teaches nothing and is counted as unscored. {failed.score.explanation}"
                )

    def _checkpoint_before_stopping(self, step: int) -> None:
        latest = latest_checkpoint(self.recorder.run)
        if not latest or latest.step != step:
            self.trainer.checkpoint(step, self.mix.drawn, self.recorder, with_optimizer=True)

    def _checkpoint_if_due(self, step: int) -> bool:
        every, last = self.config.checkpoint.every, step == self.config.steps
        if due := bool(every) and (last or step % every == 0):
            self.trainer.checkpoint(step, self.mix.drawn, self.recorder, with_optimizer=not last)
        return due
