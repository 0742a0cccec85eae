"""The policy loss. Tensors hold the completion tokens of several rollouts end to end, unpadded."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlcore.config.algorithm import LossSettings, Normalize

_MAX_LOG_RATIO = 20.0  # beyond any real ratio, and far below where exp overflows


@dataclass(frozen=True)
class Loss:
    value: Tensor
    clipped: Tensor  # [tokens], true where the clip or cap held the ratio back
    kl: Tensor | None  # [tokens]


def token_weights(lengths: Sequence[int], normalize: Normalize, max_tokens: int) -> list[float]:
    """For each rollout of a whole update, what one of its tokens counts in the loss.

    The loss is then a plain weighted sum, so micro-batches add up to it however they are cut.
    """
    if normalize == "sequence":
        return [1 / (len(lengths) * length) for length in lengths]
    return [1 / (sum(lengths) if normalize == "token" else len(lengths) * max_tokens)] * len(lengths)


def importance_weights(trainer_logprobs: Tensor, sampler_logprobs: Tensor, cap: float) -> Tensor:
    """Truncated importance sampling: corrects for tokens drawn from a policy not quite the trainer's."""
    return (trainer_logprobs - sampler_logprobs).exp().clamp(max=cap)


def policy_loss(
    settings: LossSettings,
    logprobs: Tensor,  # [tokens], like the next three
    old_logprobs: Tensor,
    reference_logprobs: Tensor | None,
    entropy: Tensor,
    lengths: Sequence[int],  # [rollouts], like the next two
    advantages: Sequence[float],
    weights: Sequence[float],
    importance: Tensor | None = None,  # [tokens]
) -> Loss:
    rollout = torch.repeat_interleave(torch.tensor(lengths)).to(logprobs.device)  # [tokens]
    advantage = logprobs.new_tensor(advantages)[rollout]

    log_ratio = logprobs - old_logprobs
    if settings.ratio == "sequence":
        log_ratio = torch.stack([part.mean() for part in log_ratio.split(list(lengths))])[rollout]
    ratio = log_ratio.clamp(max=_MAX_LOG_RATIO).exp()

    if settings.objective == "weighted":
        clipped = ratio > settings.weight_cap
        losses = -ratio.detach().clamp(max=settings.weight_cap) * advantage * logprobs
    else:
        free, held = ratio * advantage, ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high) * advantage
        clipped = held < free
        losses = -torch.where(clipped, held, free)

    if importance is not None:
        losses = losses * importance

    kl = None
    if reference_logprobs is not None:
        difference = (reference_logprobs - logprobs).clamp(max=_MAX_LOG_RATIO)
        kl = torch.expm1(difference) - difference
        losses = losses + settings.kl_weight * kl
    losses = losses - settings.entropy_bonus * entropy
    value = (losses * logprobs.new_tensor(weights)[rollout]).sum()
    return Loss(value, clipped, None if kl is None else kl.detach())


def ranking_losses(chosen: Tensor, rejected: Tensor, margins: Tensor, centering: float) -> Tensor:
    """Bradley-Terry's for each pair, with Llama 2's margin and the centring of "Helping or Herding?"."""
    return -logsigmoid(chosen - rejected - margins) + centering * (chosen + rejected) ** 2
