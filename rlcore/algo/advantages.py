"""From a group's scores to its rewards and advantages."""

from dataclasses import replace
from statistics import fmean, stdev

from rlcore.config import RunConfig
from rlcore.config.algorithm import Advantage
from rlcore.config.tasks import TaskConfig
from rlcore.config.verifiers import TEACHER
from rlcore.types import Group, Rollout, Score, VerifierScore

_EPSILON = 1e-6
# A gradient grows with the reward, and its norm sums squares in float32, which ends at 3e38.
MAX_REWARD = 1e15


def compute_advantages(group: Group, config: RunConfig) -> Group:
    """The group with each rollout's reward and advantage, or the reason why it is left out."""
    rollouts = [_admitted(rollout, config) for rollout in group.rollouts]
    shorten = config.groups.shorten_when_solved and all(r.score.correct for r in rollouts if not r.left_out)
    rollouts = [_rewarded(rollout, config.tasks[group.prompt.task], config, shorten) for rollout in rollouts]

    baseline = {i: r.reward for i, r in enumerate(rollouts) if r.reward is not None and not r.left_out}
    values = group_advantages(list(baseline.values()), config.algorithm.loss.advantage)
    for index, advantage in zip(baseline, values, strict=True):
        rollout = rollouts[index]
        if config.groups.drop_tied and not any(values):
            rollouts[index] = replace(rollout, left_out="tied")
        elif config.algorithm.mask_truncated and rollout.completion.truncated:
            rollouts[index] = replace(rollout, left_out="truncated")
        else:
            rollouts[index] = replace(rollout, advantage=advantage)
    return replace(group, rollouts=tuple(_taught(rollout, config) for rollout in rollouts))


def _taught(rollout: Rollout, config: RunConfig) -> Rollout:
    """With a teacher, a rollout teaches even if its group is tied or its verifier has failed."""
    if rollout.teacher_kl is None or rollout.left_out == "too_short":
        return rollout
    if config.algorithm.mask_truncated and rollout.completion.truncated:
        return replace(rollout, left_out="truncated")
    is_counted = any(part.name == TEACHER for part in rollout.verifier_scores)  # its reward is the KL again
    of_reward = 0.0 if is_counted else config.teacher.reward_weight * rollout.advantage
    return replace(rollout, advantage=of_reward - rollout.teacher_kl, left_out=None)


def group_advantages(rewards: list[float], kind: Advantage) -> list[float]:
    # Subtracting a rounded mean from equal rewards leaves dust, which the division would blow up.
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean = fmean(rewards)
    scale = stdev(rewards) + _EPSILON if kind == "standardized" else 1.0
    return [(reward - mean) / scale for reward in rewards]


def bounded(score: Score, weight: float = 1.0) -> Score:
    """The score, or an error in its place if it is too large to train on, before or after its weight."""
    if score.value is None or (abs(score.value) <= MAX_REWARD and abs(weight * score.value) <= MAX_REWARD):
        return score
    weighted = f", at a weight of {weight:g}," * (weight != 1)
    explanation = (
        f"A reward of {score.value:g}{weighted} is too large to train on. "
        f"Scale or clip it to between {-MAX_REWARD:g} and {MAX_REWARD:g}."
    )
    return replace(score, value=None, status="error", explanation=explanation)


def _admitted(rollout: Rollout, config: RunConfig) -> Rollout:
    if rollout.score.value is None:
        return replace(rollout, left_out="unscored")
    if len(rollout.completion.written) < config.groups.min_tokens:
        return replace(rollout, left_out="too_short")
    return rollout


def _earned(rollout: Rollout, task: TaskConfig) -> dict[str, float]:
    """The first verifier's share of right is spread from the reward when wrong to the reward when right."""
    parts = rollout.verifier_scores or (VerifierScore("answer", rollout.score),)
    earned = {}
    for part in parts:
        if (value := part.score.value) is None:  # it abstained
            continue
        if part is parts[0] and not part.is_reward:
            value = value * task.reward_correct + (1 - value) * task.reward_wrong
        name = f"{part.name} (verifier)" if part.name in ("format", "length", "overlong") else part.name
        earned[name if len(parts) > 1 else "answer"] = part.weight * value
    return earned


def _rewarded(rollout: Rollout, task: TaskConfig, config: RunConfig, shorten: bool) -> Rollout:
    if rollout.score.value is None:
        return rollout
    limit = config.sampling.max_tokens
    length = min(len(rollout.completion.written), limit)  # an agent's concurrent calls can pass it
    parts = _earned(rollout, task)
    if task.format_bonus and rollout.score.correct and rollout.formatted:
        parts["format"] = task.format_bonus
    if shorten and not rollout.left_out and length > limit / 2:
        parts["length"] = -abs(sum(parts.values())) * (2 * length / limit - 1)
    stretch = config.algorithm.overlong_tokens
    if stretch and length > limit - stretch:
        parts["overlong"] = -config.algorithm.overlong_penalty * (length - (limit - stretch)) / stretch
    for value in parts.values():  # the task's own rewards, bonus and penalty are settings of any size
        if (score := bounded(replace(rollout.score, value=value))).value is None:
            return replace(rollout, score=score, left_out="unscored")
    return replace(rollout, reward_parts=tuple(parts.items()))
