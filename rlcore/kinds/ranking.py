"""What the kinds of run share that rank pairs: their evaluation, and the records of their scores."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar, cast

from rlcore.algo.ranking import PairScores
from rlcore.errors import UserError
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rollouts.records import non_finite
from rlcore.rundir.records import EvalRow, PairGrading, PairRow, PairStep, Particulars
from rlcore.stats.length_baselines import length_baselines
from rlcore.tasks.mix import EvalSet
from rlcore.tasks.pairs import PairPrompt
from rlcore.training.trainer import Trainer
from rlcore.types import Prompt

S = TypeVar("S", bound=PairScores)
_PAIRS_AT_ONCE = 32  # for each rank, between two reports of progress


@dataclass(frozen=True)
class PairEvaluator(Evaluator):
    trainer: Trainer

    @abstractmethod
    def _scores(self, step: int, chosen: EvalSet) -> Sequence[PairScores]: ...

    def _own_fields(self, scores: Any) -> dict[str, Any]:
        """What its kind adds to a pair's row."""
        return {}

    def _batches(self, step: int, chosen: EvalSet) -> Iterator[list[Prompt]]:
        pairs, size = chosen.prompts, _PAIRS_AT_ONCE * self.trainer.world.size
        for start in range(0, len(pairs), size):
            self.recorder.progress(self._activity("Evaluating", step, chosen), start, len(pairs), "pairs")
            yield pairs[start : start + size]

    def _answer(self, step: int, chosen: EvalSet) -> Sequence[EvalRow]:
        rows: list[Any] = []
        for pair, own in zip(chosen.prompts, finite(self._scores(step, chosen)), strict=True):
            task = self.mix.feeders[pair.task].assignment.label
            row = pair_row(step, task, chosen.label or None, cast(PairPrompt, pair), own)
            rows.append({**row, **self._own_fields(own)})
        return rows

    def _particulars(self, chosen: EvalSet, rows: Sequence[Any]) -> Particulars:
        return ranking_figures(rows)


def ranking_figures(rows: Sequence[Any]) -> Particulars:
    return {
        "loss": fmean(row["loss"] for row in rows),
        "margin": fmean(row["chosen_score"] - row["rejected_score"] for row in rows),
        "length": length_baselines(rows),
    }


def finite(scores: Sequence[S]) -> Sequence[S]:
    if not all(math.isfinite(each.chosen - each.rejected) for each in scores):
        raise UserError(
            "The model's scores are no longer finite, so training has diverged. Lower the rate.",
            "optimizer.learning_rate",
        )
    return scores


def step_metrics(scores: Sequence[PairScores], grad_norm: float, seconds: float, rate: float) -> PairStep:
    correct = sum(each.correct for each in scores)
    chosen, rejected = fmean(each.chosen for each in scores), fmean(each.rejected for each in scores)
    metrics: PairStep = {
        "loss": fmean(each.loss for each in scores),
        "pair_accuracy": fmean(each.credit for each in scores),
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
        **scored(scores),
        "text": preference.chosen,
        "length": len(pair.chosen.tokens),
        "reference": "",
        "extracted": None,
        "formatted": True,
        "finish_reason": "stop",
        "status": "ok",
    }


def scored(scores: PairScores) -> PairGrading:
    return {
        "chosen_score": scores.chosen,
        "rejected_score": scores.rejected,
        "loss": scores.loss,
        "correct": scores.correct,
        "lenient_correct": scores.correct,
        "score": scores.credit,
        "explanation": f"The chosen reply scores {scores.chosen:.3g}, the rejected {scores.rejected:.3g}.",
    }
