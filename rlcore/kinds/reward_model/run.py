"""A reward model's step: draw pairs, score, update, record. Held-out pairs are scored before and after."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from rlcore.algo.ranking import PairExample, PairScores, RankingObjective
from rlcore.config import RunConfig
from rlcore.distributed.loading import load_classifier
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.attempt import Attempt
from rlcore.models.commits import pins
from rlcore.models.device import choose_device
from rlcore.models.hub import download
from rlcore.models.reward.encoding import Encoder
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rollouts.records import non_finite
from rlcore.rundir.records import EvalRow, PairRow, PairStep, Particulars
from rlcore.stats.length_baselines import length_baselines
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import EvalSet, Mix, Notify
from rlcore.tasks.pairs import PairPrompt, mix_pairs
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.types import Progress, Prompt

_PAIRS_AT_ONCE = 32  # for each rank, between two reports of progress


def run(attempt: Attempt) -> None:
    config, recorder = attempt.config, attempt.recorder
    choose_device(config)  # which may refuse, and so comes before the download
    mix, trainer = load(
        config, attempt.read_tasks(), attempt.world, recorder.notice, recorder.progress, attempt.data_order
    )

    def step(step: int) -> None:
        recorder.progress(f"Step {step}: updating the model")
        started, rate = time.perf_counter(), learning_rate(config.optimizer, step, config.steps)
        report, norm = trainer.update(*batch_of(config, mix.draw(config.reward_model.pairs_per_step)), rate)
        metrics = _step_metrics(_finite(report.outputs), norm, time.perf_counter() - started, rate)
        metrics["micro_batch_tokens"] = trainer.micro_batch_tokens
        metrics["problems_left_out"] = mix.left_out
        recorder.record("step", metrics, step)

    attempt.train(trainer, mix, _PairEvaluator(config, mix, recorder, trainer), step)


def load(
    config: RunConfig,
    assignments: Sequence[Assignment],
    world: World,
    notify: Notify,
    progress: Progress,
    data_order: Callable[[Path], str] = lambda model: "",
) -> tuple[Mix, Trainer]:
    folder = download(config.model.name, progress, config.model.revision)
    progress("Choosing the pairs")
    mix = mix_pairs(config, assignments, Encoder(folder), notify, data_order(folder))
    progress("Loading the model")
    model = world.build(load_classifier, config, pins())
    if not model.network.shares_prefixes:
        notify(f"This model computes a pair's prompt twice: {model.network.unshared_because}.")
    return mix, world.build(Trainer, config, model)


def batch_of(config: RunConfig, pairs: Sequence[Prompt]) -> tuple[list[PairExample], RankingObjective]:
    """The pairs and their loss, as the trainer takes them."""
    settings = config.reward_model
    examples = [
        PairExample(
            pair.chosen.tokens,
            types=pair.chosen.types,
            rejected=pair.rejected,
            margin=settings.margin + settings.row_margins * (pair.preference.margin or 0),
        )
        for pair in cast(Sequence[PairPrompt], pairs)
    ]
    return examples, RankingObjective(settings.centering, len(examples))


@dataclass(frozen=True)
class _PairEvaluator(Evaluator):
    trainer: Trainer

    def _answer(self, step: int, chosen: EvalSet) -> Sequence[EvalRow]:
        pairs, size = cast(list[PairPrompt], chosen.prompts), _PAIRS_AT_ONCE * self.trainer.world.size
        scores: list[PairScores] = []
        for start in range(0, len(pairs), size):
            self.recorder.progress(self._activity("Evaluating", step, chosen), start, len(pairs), "pairs")
            scores += _finite(
                self.trainer.evaluate(*batch_of(self.config, pairs[start : start + size])).outputs
            )
        return [
            pair_row(step, self.mix.feeders[pair.task].assignment.label, chosen.label or None, pair, own)
            for pair, own in zip(pairs, scores, strict=True)
        ]

    def _particulars(self, chosen: EvalSet, rows: Sequence[Any]) -> Particulars:
        return {
            "loss": fmean(row["loss"] for row in rows),
            "margin": fmean(row["chosen_score"] - row["rejected_score"] for row in rows),
            "length": length_baselines(rows),
        }


def _finite(scores: list[PairScores]) -> list[PairScores]:
    if not all(math.isfinite(each.chosen - each.rejected) for each in scores):
        raise UserError(
            "The model's scores are no longer finite, so training has diverged. Lower the rate.",
            "optimizer.learning_rate",
        )
    return scores


def _step_metrics(scores: Sequence[PairScores], grad_norm: float, seconds: float, rate: float) -> PairStep:
    correct = sum(each.correct for each in scores)
    chosen, rejected = fmean(each.chosen for each in scores), fmean(each.rejected for each in scores)
    metrics: PairStep = {
        "loss": fmean(each.loss for each in scores),
        "pair_accuracy": correct / len(scores),
        "margin": chosen - rejected,
        "chosen_score": chosen,
        "rejected_score": rejected,
        "reward": (chosen + rejected) / 2,
        "grad_norm": grad_norm,
        "non_finite": [],
        "updates": int(math.isfinite(grad_norm)),
        "pairs": len(scores),
        "correct": correct,
        "rollouts": len(scores),
        "logprob_gap": None,
        "seconds": seconds,
        "learning_rate": rate,
    }
    metrics["non_finite"] = non_finite(metrics)
    return metrics


def pair_row(step: int, task: str, name: str | None, pair: PairPrompt, scores: PairScores) -> PairRow:
    problem, preference = pair.problem, pair.preference
    return {
        "step": step,
        "task": task,
        "set": name,
        "sample": 0,
        "problem_id": problem.id,
        "history": [{"role": role, "content": content} for role, content in problem.history],
        "question": problem.question,
        "chosen": preference.chosen,
        "rejected": preference.rejected,
        "chosen_score": scores.chosen,
        "rejected_score": scores.rejected,
        "loss": scores.loss,
        "correct": scores.correct,
        "lenient_correct": scores.correct,
        "score": float(scores.correct),
        "explanation": f"The chosen reply scores {scores.chosen:.3g}, the rejected {scores.rejected:.3g}.",
        "text": preference.chosen,
        "length": len(pair.chosen.tokens),
        "reference": "",
        "extracted": None,
        "formatted": True,
        "finish_reason": "stop",
        "status": "ok",
    }
