"""The metrics and rows that a reward-model run leaves behind. docs/reward-models.md describes each field."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rlcore.kinds.reward_model.trainer import Ranked
from rlcore.tasks.pairs import PairPrompt


def step_metrics(ranked: Sequence[Ranked], grad_norm: float) -> dict[str, Any]:
    correct = sum(each.correct for each in ranked)
    chosen, rejected = fmean(each.chosen for each in ranked), fmean(each.rejected for each in ranked)
    metrics = {
        "loss": fmean(each.loss for each in ranked),
        "pair_accuracy": correct / len(ranked),
        "margin": chosen - rejected,
        "chosen_score": chosen,
        "rejected_score": rejected,
        "reward": (chosen + rejected) / 2,
        "grad_norm": grad_norm,
    }
    return {
        **metrics,
        "non_finite": [key for key, value in metrics.items() if not math.isfinite(value)],
        "updates": int(math.isfinite(grad_norm)),
        "pairs": len(ranked),
        "correct": correct,
        # Every kind of run has these.
        "rollouts": len(ranked),
        "logprob_gap": None,
    }


def pair_row(step: int, task: str, name: str | None, pair: PairPrompt, ranked: Ranked) -> dict[str, Any]:
    """It has the fields of a policy's answer too, so that verdicts and their pages are the same."""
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
        "chosen_score": ranked.chosen,
        "rejected_score": ranked.rejected,
        "loss": ranked.loss,
        "correct": ranked.correct,
        "lenient_correct": ranked.correct,
        "score": float(ranked.correct),
        "explanation": f"The chosen reply scores {ranked.chosen:.3g}, the rejected {ranked.rejected:.3g}.",
        "text": preference.chosen,
        "length": len(pair.chosen.tokens),
        "reference": "",
        "extracted": None,
        "formatted": True,
        "finish_reason": "stop",
        "status": "ok",
    }
