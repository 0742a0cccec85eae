"""The GRPO loop: draw problems, sample, score, weigh, update, record."""

import time
from dataclasses import dataclass

from rlcore.algo.rewards import weigh
from rlcore.config import RunConfig
from rlcore.recorder import Recorder
from rlcore.rundir import current_events
from rlcore.tasks.mix import Mix
from rlcore.training.checkpoint import save_checkpoint
from rlcore.training.evaluate import evaluate
from rlcore.training.learner import Learner
from rlcore.training.records import rollout_rows, step_metrics
from rlcore.training.rollouts import Collector
from rlcore.types import Group


@dataclass(frozen=True)
class Grpo:
    config: RunConfig
    mix: Mix
    collector: Collector
    learner: Learner
    recorder: Recorder

    def run(self, steps_done: int) -> None:
        if steps_done not in (event.step for event in current_events(self.recorder.run, "eval")):
            self._evaluate_if_due(steps_done)
        for step in range(steps_done + 1, self.config.steps + 1):
            self._step(step)
            self._checkpoint_if_due(step)  # first, so that an interrupted evaluation costs no training
            self._evaluate_if_due(step)

    def _step(self, step: int) -> None:
        started = time.perf_counter()
        groups = self._groups(step)
        sampled = time.perf_counter()

        self.recorder.progress(f"Step {step}: updating the model")
        update = self.learner.update(groups, step)
        self.collector.engine.weights_updated(step)

        metrics = step_metrics(groups, update, sampled - started, time.perf_counter() - sampled)
        metrics["problems_left_out"] = self.mix.left_out
        self.recorder.record(
            "step", metrics, step, rollout_rows(step, self.config.task_labels, groups, update)
        )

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
                seed=f"{self.config.seed} {step} {attempt}",
                progress=lambda _: self.recorder.progress(f"Step {step}: sampling"),
            )
            groups += [weigh(group, self.config) for group in scored]
        return groups

    def _checkpoint_if_due(self, step: int) -> None:
        every, last = self.config.checkpoint.every, step == self.config.steps
        if every and (last or step % every == 0):
            save_checkpoint(step, self.mix.drawn, self.learner, self.recorder, with_optimizer=not last)

    def _evaluate_if_due(self, step: int) -> None:
        every = self.config.eval.every
        if self.mix.held_out and (step in (0, self.config.steps) or (every and step % every == 0)):
            evaluate(step, self.mix.held_out, self.collector, self.recorder)
