"""A supervised step: draw rows, update, record. Held-out rows get their loss, and problems their answers."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from rlcore.algo.supervised import SupervisedObjective
from rlcore.config import RunConfig
from rlcore.datasets.demonstrations import split_turns
from rlcore.distributed.loading import load_language_model
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.attempt import Attempt
from rlcore.kinds.sampling import Sampling, open_sampling
from rlcore.models.commits import pins
from rlcore.models.conversations import ConversationEncoder
from rlcore.models.device import choose_device
from rlcore.models.hub import download
from rlcore.rollouts.evaluation import Evaluator, PolicyEvaluator
from rlcore.rollouts.records import non_finite
from rlcore.rollouts.reward_models import open_reward_models
from rlcore.rundir.records import EvalRow, LossRow, Particulars, SupervisedStep
from rlcore.stats.measures import Measure, Measures
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.demonstrations import Demonstrated, demonstration_feeders
from rlcore.tasks.mix import EvalSet, Mix, Notify
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.types import Progress, Prompt
from rlcore.verifiers.registry import Verifiers

_ROWS_AT_ONCE = 64  # for each rank, between two reports of progress


def run(attempt: Attempt) -> None:
    config, recorder = attempt.config, attempt.recorder
    choose_device(config)  # which may refuse, and so comes before the download
    assignments = attempt.read_tasks()
    with Verifiers(config) as verifiers:
        attempt.facts.update(open_reward_models(attempt.run, assignments, verifiers, recorder.progress))
        with open_student(
            config,
            assignments,
            verifiers,
            attempt.world,
            recorder.notice,
            recorder.progress,
            attempt.data_order,
        ) as student:

            def step(step: int) -> None:
                recorder.progress(f"Step {step}: updating the model")
                rate = learning_rate(config.optimizer, step, config.steps)
                recorder.record(
                    "step", student.update(student.mix.draw(config.sft.rows_per_step), rate), step
                )

            def resumed(step: int | None) -> None:
                if student.sampling:
                    student.sampling.check_engine(attempt, step or 0)

            evaluator = _Evaluator(config, student.mix, recorder, student)
            attempt.train(student.trainer, student.mix, evaluator, step, resumed)


@dataclass
class Student:
    """The model in training and its rows. It has an engine only if a verifier is to grade its answers."""

    mix: Mix
    trainer: Trainer
    sampling: Sampling | None = None
    _is_awake: bool = True  # whether the engine holds its memory, and the current weights

    def update(self, rows: Sequence[Prompt], rate: float) -> SupervisedStep:
        started = time.perf_counter()
        self._sleep()
        examples = [example for row in cast(Sequence[Demonstrated], rows) for example in row.examples]
        objective = SupervisedObjective.of(examples)
        report, norm = self.trainer.update(examples, objective, rate)
        seconds = time.perf_counter() - started
        metrics: SupervisedStep = {
            "loss": _finite(report.sums["loss"]),
            "entropy": sum(sum(each.entropies) for each in report.outputs) / objective.tokens,
            "rows": len(rows),
            "problem_ids": [row.problem.id for row in rows],
            "trained_tokens": objective.tokens,
            "tokens_per_second": sum(len(example.tokens) for example in examples) / seconds,
            "passes": self.mix.drawn / sum(split.quota for split in self.mix.splits),
            "grad_norm": norm,
            "updates": int(math.isfinite(norm)),
            "learning_rate": rate,
            "seconds": seconds,
            "micro_batch_tokens": self.trainer.micro_batch_tokens,
            "problems_left_out": self.mix.left_out,
            "reward": None,
            "correct": 0,
            "rollouts": 0,
            "logprob_gap": None,
            "non_finite": [],
        }
        metrics["non_finite"] = non_finite(metrics)
        return metrics

    def losses(self, rows: Sequence[Demonstrated]) -> list[float]:
        """The mean loss of each row's trained tokens."""
        self._sleep()
        scored = iter(self.trainer.logprobs([example for row in rows for example in row.examples], 1.0))
        return [
            _finite(-fmean(each for own in islice(scored, len(row.examples)) for each in own)) for row in rows
        ]

    def wake(self, step: int) -> Sampling:
        """The engine, with the weights of the step."""
        assert self.sampling
        if not self._is_awake:
            self.sampling.engine.weights_updated(step)
        self.sampling.verifiers.step, self._is_awake = step, True
        return self.sampling

    def _sleep(self) -> None:
        if self.sampling and self._is_awake:
            self.sampling.engine.sleep()
        self._is_awake = False


@contextmanager
def open_student(
    config: RunConfig,
    assignments: Sequence[Assignment],
    verifiers: Verifiers,
    world: World,
    notify: Notify,
    progress: Progress,
    data_order: Callable[[Path], str] = lambda model: "",
) -> Iterator[Student]:
    folder = download(config.model.name, progress, config.model.revision)
    encoder = ConversationEncoder.load(folder, config.model.thinking)
    feeders = demonstration_feeders(config, assignments, encoder, verifiers, notify)
    if any(
        each.verifiers and (config.eval.problems or each.index >= len(config.tasks)) for each in assignments
    ):
        with open_sampling(
            config, assignments, verifiers, world, notify, progress, data_order, feeders
        ) as own:
            yield Student(own.mix, own.trainer, own)
        return
    progress("Choosing the rows")
    mix = Mix(config, feeders, data_order(folder))
    progress("Loading the model")
    model = world.build(load_language_model, config, pins(), False)
    if not model.network.shares_prefixes:
        notify(f"This model takes the slower, unshared path: {model.network.unshared_because}.")
    yield Student(mix, world.build(Trainer, config, model))


@dataclass(frozen=True)
class _Evaluator(Evaluator):
    """A problem is judged by its answers, and a demonstration by its loss."""

    student: Student
    _losses: dict[str, float] = field(default_factory=dict)  # of the evaluation under way, by problem

    def _answer(self, step: int, chosen: EvalSet) -> Sequence[EvalRow]:
        solved = [row for row in cast(list[Demonstrated], chosen.prompts) if row.examples]
        size = _ROWS_AT_ONCE * self.student.trainer.world.size
        self._losses.clear()
        for start in range(0, len(solved), size):
            self.recorder.progress(
                self._activity("Measuring the loss", step, chosen), start, len(solved), "rows"
            )
            batch = solved[start : start + size]
            self._losses.update(
                zip((row.problem.id for row in batch), self.student.losses(batch), strict=True)
            )
        rows: list[EvalRow] = []
        if (graded := _graded(chosen)).prompts:
            self.student.wake(step)
            rows += self._policy._answer(step, graded)
        return rows + [self._row(step, chosen, row) for row in solved if row.problem.demonstration]

    def _measures(self, chosen: EvalSet) -> Measures:
        by_loss = {self._label(row): Measure("loss") for row in chosen.prompts if row.problem.demonstration}
        graded = _graded(chosen)
        return {**(self._policy._measures(graded) if graded.prompts else {}), **by_loss}

    def _particulars(self, chosen: EvalSet, rows: Sequence[Any]) -> Particulars:
        graded = _graded(chosen)
        particulars = self._policy._particulars(graded, rows) if graded.prompts else Particulars()
        if self._losses:
            particulars["loss"] = fmean(self._losses.values())
        return particulars

    @property
    def _policy(self) -> PolicyEvaluator:
        assert self.student.sampling
        return PolicyEvaluator(self.config, self.mix, self.recorder, self.student.sampling.collector)

    def _label(self, row: Prompt) -> str:
        return self.mix.feeders[row.task].assignment.label

    def _row(self, step: int, chosen: EvalSet, row: Demonstrated) -> LossRow:
        problem, loss = row.problem, self._losses[row.problem.id]
        assert problem.demonstration
        tokens = sum(len(example.trained) for example in row.examples)
        is_text = not (problem.demonstration.messages or problem.demonstration.before)
        return {
            "step": step,
            "task": self._label(row),
            "set": chosen.label or None,
            "sample": 0,
            "problem_id": problem.id,
            "history": [{"role": role, "content": content} for role, content in problem.history],
            "question": "" if is_text else problem.question,
            "text": split_turns(problem.demonstration)[1],
            "loss": loss,
            "score": -loss,
            "explanation": f"A mean loss of {loss:.3g} over {tokens:,} trained tokens.",
            "length": tokens,
            "correct": None,
            "lenient_correct": False,
            "reference": "",
            "extracted": None,
            "formatted": True,
            "finish_reason": "stop",
            "status": "ok",
        }


def _graded(chosen: EvalSet) -> EvalSet:
    return replace(chosen, prompts=[row for row in chosen.prompts if not row.problem.demonstration])


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise UserError(
            "The loss is no longer finite, so training has diverged. Lower the rate.",
            "optimizer.learning_rate",
        )
    return loss
