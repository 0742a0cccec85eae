"""The metrics and rows that a step leaves behind. docs/run-directory.md describes each field."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, cast

from rlcore.formats.repetition import is_repetitive
from rlcore.rollouts.episode_records import episode_fields, episode_metrics
from rlcore.rundir.records import (
    BranchRow,
    Grading,
    Outcomes,
    PolicyStep,
    RolloutRow,
    Row,
    SamplerGap,
    Step,
    TaskOutcomes,
    Taught,
)
from rlcore.stats.measures import Measures
from rlcore.types import (
    Branch,
    Group,
    Prompt,
    Rollout,
    Score,
    VerifierScore,
)

if TYPE_CHECKING:  # rescoring makes such rows with no torch
    from rlcore.algo.objective import TokenScores

Key = tuple[int, int, int]  # group, rollout, branch


@dataclass
class Update:
    """What a step's updates measured."""

    learning_rate: float
    importance_cap: float = 0.0  # 0 when the sampler's gap was not corrected
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    tokens: int = 0  # through the loss, over all epochs
    clipped_tokens: int = 0
    kl_sum: float | None = None
    # Before the step's first update, for the rollouts that went through the trainer.
    logprobs: dict[Key, list[float]] = field(default_factory=dict)
    entropies: dict[Key, list[float]] = field(default_factory=dict)

    def note(self, keys: Iterable[Key], scores: Sequence["TokenScores"]) -> None:
        for key, own in zip(keys, scores, strict=True):
            self.logprobs.setdefault(key, own.logprobs)
            self.entropies.setdefault(key, own.entropies)


_USES = ("unscored", "truncated", "taught", "tied")
_THINNED = dict.fromkeys(("prompt_ids", "token_ids", "logprobs", "trainer_logprobs", "entropies"))
_FARTHEST = 20.0  # a gap beyond any real one, and far below where exp overflows


def answer_row(step: int, task: str, prompt: Prompt, rollout: Rollout) -> Row:
    """What training rollouts and evaluation answers have in common."""
    return {
        "step": step,
        "task": task,
        "problem_id": prompt.problem.id,
        "question": prompt.problem.title,
        "reference": prompt.problem.reference,
        "prefill": prompt.prefill,
        "text": rollout.completion.text,
        "length": len(rollout.completion.written),
        "finish_reason": rollout.completion.finish_reason,
        **grading_fields(rollout.score, rollout.verifier_scores, rollout.formatted),
    }


def grading_fields(score: Score, parts: Sequence[VerifierScore], formatted: bool) -> Grading:
    return {
        "extracted": score.extracted,
        "correct": score.correct if _is_judged(score) else None,
        "formatted": formatted,
        "status": score.status,
        "explanation": score.explanation,
        "score": score.value,
        "scores": [
            {
                "verifier": part.name,
                "weight": part.weight,
                "score": part.score.value,
                "status": part.score.status,
                "explanation": part.score.explanation,
            }
            for part in parts
            if len(parts) > 1
        ],
    }


def rollout_rows(
    step: int, tasks: list[str], groups: Sequence[Group], update: Update
) -> Iterator[RolloutRow]:
    for g, group in enumerate(groups):
        messages = [{"role": role, "content": content} for role, content in group.prompt.messages]
        for index, rollout in enumerate(group.rollouts):
            episode = rollout.completion.episode
            branches = rollout.completion.branches(group.prompt.token_ids) or [Branch((), ())]
            first, *further = (_branch_row(each, update, (g, index, b)) for b, each in enumerate(branches))
            row: RolloutRow = {
                **answer_row(step, tasks[group.prompt.task], group.prompt, rollout),
                "group": g,
                "sample": index,
                "reward": rollout.reward,
                "reward_parts": dict(rollout.reward_parts),
                "advantage": rollout.advantage,
                "left_out": rollout.left_out,
                "repetitive": is_repetitive(rollout.completion.written),
                "prompt": episode.prompt if episode else group.prompt.text,
                "messages": None if index else messages,
                **first,
                **_taught(rollout),
                **episode_fields(episode),
            }
            if episode:
                row["branches"], row["tools"] = further, episode.tools
            yield row


def _branch_row(branch: Branch, update: Update, key: Key) -> BranchRow:
    def by_token(of_trained: Sequence[float] | None) -> list[float] | None:
        if of_trained is None:
            return None
        values = iter(of_trained)
        return _rounded([next(values) if counts else 0.0 for counts in branch.mask])

    return {
        "prompt_ids": branch.prompt_ids,
        "token_ids": branch.token_ids,
        "segments": [
            {"length": len(s.token_ids), "trainable": s.trainable, "policy_version": s.policy_version}
            | ({} if s.message is None else {"message": s.message})
            for s in branch.segments
        ],
        "logprobs": _rounded(branch.logprobs),
        "trainer_logprobs": by_token(update.logprobs.get(key)),
        "entropies": by_token(update.entropies.get(key)),
    }


def _taught(rollout: Rollout) -> Taught:
    if rollout.teacher_kl is None:
        return {}
    return {"teacher_kl": rollout.teacher_kl, "teacher_logprobs": _rounded(rollout.teacher_logprobs)}


def thinned(row: RolloutRow, share: float, seed: int) -> RolloutRow:
    """The rollout's row, without its tokens unless its group is in the sample. Groups are read together."""
    if share == 1 or random.Random(f"detail {seed} {row['step']} {row['group']}").random() < share:
        return row
    thin = cast(RolloutRow, row | _THINNED)
    if "branches" in thin:
        thin["branches"] = [cast(BranchRow, each | _THINNED) for each in thin["branches"]]
    if "teacher_logprobs" in thin:
        thin["teacher_logprobs"] = None
    return thin


def task_metrics(tasks: list[str], groups: Sequence[Group], measures: Measures) -> dict[str, TaskOutcomes]:
    """The tasks that the step drew from, each with the means of its rewards and of their parts."""
    metrics: dict[str, TaskOutcomes] = {}
    for index in sorted({group.prompt.task for group in groups}):
        own = [group for group in groups if group.prompt.task == index]
        rollouts = [rollout for group in own for rollout in group.rollouts]
        scored = [dict(rollout.reward_parts) for rollout in rollouts if rollout.reward is not None]
        metrics[tasks[index]] = {
            **_outcomes(own),
            "reward_parts": {
                name: fmean(parts.get(name, 0.0) for parts in scored)
                for name in dict.fromkeys(name for parts in scored for name in parts)
            },
        }
        if measures[tasks[index]].by_score:
            metrics[tasks[index]]["led_by"] = "score"
    return metrics


def _outcomes(groups: Sequence[Group]) -> Outcomes:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    scored = [rollout for rollout in rollouts if rollout.reward is not None]
    judged = [rollout for rollout in scored if _is_judged(rollout.score)]
    tied = [[r.score.correct for r in g.rollouts if _is_judged(r.score)] for g in groups if not g.teaches]
    outcomes: Outcomes = {
        "reward": _mean(r.reward or 0.0 for r in scored),
        "score": _mean(r.score.value or 0.0 for r in judged or scored),
        "other_reward": _mean(map(_other_reward, scored)),
        "wrong_reward": _mean(r.reward or 0.0 for r in judged if not r.score.correct),
        "correct": sum(r.score.correct for r in rollouts),
        "rollouts": len(rollouts),
        "formatted": sum(r.formatted for r in rollouts),
        "truncated": sum(r.completion.truncated for r in rollouts),
        "unscored": sum(r.score.value is None for r in rollouts),
        "unjudged": len(scored) - len(judged),
        "timeouts": sum(r.score.status == "timeout" for r in rollouts),
        "groups": len(groups),
        "tied_groups": len(tied),
        "tied_right": sum(bool(outcomes) and all(outcomes) for outcomes in tied),
        "tied_wrong": sum(bool(outcomes) and not any(outcomes) for outcomes in tied),
        "repetitive": sum(is_repetitive(r.completion.written) for r in rollouts),
        "length": fmean(len(r.completion.written) for r in rollouts),
    }
    if kls := [r.teacher_kl for r in rollouts if r.teacher_kl is not None]:
        outcomes["teacher_kl"] = _mean(kls)
    return outcomes


def _is_judged(score: Score) -> bool:
    """Whether it says that the completion is right or wrong."""
    return score.value is not None and score.threshold is not None


def _other_reward(rollout: Rollout) -> float:
    """The reward less what the deciding verifiers paid."""
    paying = [part for part in rollout.verifier_scores if part.score.value is not None]
    deciding = {place for place, part in enumerate(paying) if part.decides}
    return sum(value for place, (_, value) in enumerate(rollout.reward_parts) if place not in deciding)


def step_metrics(groups: Sequence[Group], update: Update, sampling: float, updating: float) -> PolicyStep:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    tokens = sum(len(rollout.completion.written) for rollout in rollouts)
    uses = Counter(map(_use, rollouts))
    metrics: PolicyStep = {
        "loss": _mean(update.losses) or 0.0,
        **_outcomes(groups),
        "seconds": sampling + updating,
        **_gap(groups, update),
        "entropy": _mean(value for values in update.entropies.values() for value in values),
        "kl": None if update.kl_sum is None else update.kl_sum / update.tokens,
        "clip_fraction": update.clipped_tokens / update.tokens if update.tokens else None,
        "grad_norm": _mean(update.grad_norms),
        "updates": sum(map(math.isfinite, update.grad_norms)),
        "learning_rate": update.learning_rate,
        "tokens_per_second": tokens / (sampling + updating),
        "sampling_seconds": sampling,
        "updating_seconds": updating,
        "non_finite": [],
        "use": {name: uses[name] for name in _USES},
    }
    if episodes := [rollout.completion.episode for rollout in rollouts if rollout.completion.episode]:
        metrics["episodes"] = episode_metrics(episodes)
    metrics["non_finite"] = non_finite(metrics)
    return metrics


def non_finite(metrics: Step) -> list[str]:
    """The names of the metrics that are NaN or infinite, which are stored as null."""
    return [key for key, value in metrics.items() if isinstance(value, float) and not math.isfinite(value)]


def _gap(groups: Sequence[Group], update: Update) -> SamplerGap:
    """How far the sampler was from the trainer, over the tokens that went through both."""
    gaps = [
        trainer - sampler
        for (g, index, b), logprobs in update.logprobs.items()
        for trainer, sampler in zip(
            logprobs, groups[g].rollouts[index].completion.branches(())[b].trained_logprobs, strict=True
        )
    ]
    cap = update.importance_cap
    return {
        "logprob_gap": _mean(map(abs, gaps)),
        "logprob_gap_max": max(map(abs, gaps), default=None),
        "ratio_error": _mean(math.exp(min(abs(gap), _FARTHEST)) for gap in gaps),
        "sampler_kl": _mean(math.expm1(min(gap, _FARTHEST)) - gap for gap in gaps),
        "capped_fraction": _mean(gap > math.log(cap) for gap in gaps) if cap else None,
    }


def _use(rollout: Rollout) -> str:
    """What came of sampling it: the first of `_USES` that fits."""
    if rollout.reward is None:
        return "unscored"
    if rollout.completion.truncated:
        return "truncated"
    return "taught" if rollout.advantage else "tied"


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    if not all(map(math.isfinite, values)):
        return math.nan
    return fmean(values) if values else None


def _rounded(values: Sequence[float] | None) -> list[float] | None:
    return None if values is None else [round(value, 6) for value in values]
