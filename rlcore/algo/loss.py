"""The policy-gradient loss. Tensors hold the trained tokens of several rollouts end to end, unpadded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlcore.algo.objective import Logprobs, Report, TokenScores, by_example
from rlcore.config.algorithm import LossSettings, Normalize
from rlcore.models.policy import Policy
from rlcore.types import Example

_MAX_LOG_RATIO = 20.0  # beyond any real ratio, and far below where exp overflows


@dataclass(frozen=True, kw_only=True)
class PolicyExample(Example):
    """A rollout as the loss takes it. Each list of log-probs has one for every trained token."""

    advantage: float
    weight: float  # what one of its tokens counts in the loss: see `token_weights`
    sampler_logprobs: Sequence[float]
    # The trainer's before the step's first update. In that update, its own forward pass gives them.
    old_logprobs: Sequence[float] = ()
    reference_logprobs: Sequence[float] = ()
    token_advantages: Sequence[float] = ()  # in place of `advantage`, where a teacher gives them


@dataclass(frozen=True)
class PolicyObjective(Logprobs):
    """GRPO's loss and its variants. It sums the `loss`, the `kl` and the tokens `clipped`."""

    settings: LossSettings
    importance_cap: float = 0.0  # 0 leaves the gap between the sampler and the trainer uncorrected

    def __call__(
        self, network: Policy, examples: Sequence[PolicyExample]
    ) -> tuple[Tensor, Report[TokenScores]]:
        logprobs, entropy = network.logprobs(
            examples, self.temperature, self.nucleus, entropy_grad=self.settings.entropy_bonus > 0
        )
        scores = by_example(examples, logprobs, entropy)

        def joined(lists: Iterable[Sequence[float]]) -> Tensor:
            return logprobs.new_tensor([value for values in lists for value in values])

        old = joined(each.old_logprobs or own.logprobs for each, own in zip(examples, scores, strict=True))
        importance = None
        if self.importance_cap:  # truncated importance sampling
            sampled = joined(each.sampler_logprobs for each in examples)
            importance = (old - sampled).exp().clamp(max=self.importance_cap)
        loss = policy_loss(
            self.settings,
            logprobs,
            old,
            joined(each.reference_logprobs for each in examples) if self.settings.kl_weight else None,
            entropy,
            [len(each.trained) for each in examples],
            [each.advantage for each in examples],
            [each.weight for each in examples],
            importance,
            joined(each.token_advantages for each in examples) if examples[0].token_advantages else None,
        )
        kl = 0.0 if loss.kl is None else float(loss.kl.sum())
        sums = {"loss": loss.value.item(), "kl": kl, "clipped": int(loss.clipped.sum())}
        return loss.value, Report(scores, sums)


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
    token_advantages: Tensor | None = None,  # [tokens], in place of the rollouts'
) -> Loss:
    rollout = torch.repeat_interleave(torch.tensor(lengths)).to(logprobs.device)  # [tokens]
    advantage = logprobs.new_tensor(advantages)[rollout] if token_advantages is None else token_advantages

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
