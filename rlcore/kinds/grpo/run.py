"""A GRPO step: draw problems, sample, score, weigh, update, record."""

import time
from dataclasses import dataclass, field

from rlcore.algo.advantages import compute_advantages
from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.rollouts.collector import Collector
from rlcore.rollouts.records import rollout_rows, step_metrics, task_metrics, thinned
from rlcore.rundir.recorder import Recorder
from rlcore.stats.measures import to_record
from rlcore.tasks.mix import Mix
from rlcore.training.trainer import Trainer
from rlcore.types import Group
from rlcore.verifiers.grader import task_measures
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
    _failures_seen: set[int] = field(default_factory=set)
    _unscored_steps: int = 0  # in a row

    def step(self, step: int) -> None:
        started, graded = time.perf_counter(), self.collector.grading_seconds
        groups = self._groups(step)
        sampled = time.perf_counter()

        self.recorder.progress(f"Step {step}: updating the model")
        self.trainer.sleep()
        update = self.trainer.update(groups, step)
        updated = time.perf_counter()
        self.trainer.weights_updated(step)
        self.verifiers.step = step

        metrics = step_metrics(groups, update, sampled - started, time.perf_counter() - sampled)
        metrics["grading_seconds"] = self.collector.grading_seconds - graded
        metrics["syncing_seconds"] = time.perf_counter() - updated
        metrics["micro_batch_tokens"] = self.trainer.descent.micro_batch_tokens
        metrics["problems_left_out"] = self.mix.left_out
        measures = task_measures(self.config, self.collector.graders)
        metrics["tasks"] = task_metrics(self.config.task_labels, groups, measures)
        if any(len(task.verifiers) > 1 or task.all_verifiers[0].is_reward for task in self.config.tasks):
            metrics["measures"] = to_record(measures)  # which the config alone does not tell
        if all(measure.by_score for measure in measures.values()):
            metrics["led_by"] = "score"
        rows = rollout_rows(step, self.config.task_labels, groups, update)
        share, seed = self.config.sampling.token_detail, self.config.seed
        self.recorder.record("step", metrics, step, (thinned(row, share, seed) for row in rows))
        self._watch_verifiers(step, groups)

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
            groups += [compute_advantages(group, self.config) for group in scored]
        return groups

    def _watch_verifiers(self, step: int, groups: list[Group]) -> None:
        scores = [rollout.score for group in groups for rollout in group.rollouts]
        self._unscored_steps = self._unscored_steps + 1 if all(s.value is None for s in scores) else 0
        if self._unscored_steps == _MOST_UNSCORED_STEPS:
            raise UserError(
                f"No rollout has got a score for {_MOST_UNSCORED_STEPS} steps, so nothing is being learned. "
                f"{scores[0].explanation} Repair the verifier, then resume the run."
            )
        for group in groups:
            failed = next((rollout for rollout in group.rollouts if rollout.score.value is None), None)
            if failed and group.prompt.task not in self._failures_seen:
                self._failures_seen.add(group.prompt.task)
                self.recorder.notice(
                    f"{self.config.task_labels[group.prompt.task]}: a rollout of step {step} got no score, "
                    f"so it teaches nothing and is counted as unscored. {failed.score.explanation}"
                )
