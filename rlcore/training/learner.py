"""Turns a step's groups into optimizer updates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rlcore.algo.loss import policy_loss, token_weights
from rlcore.algo.schedule import learning_rate
from rlcore.config import RunConfig
from rlcore.models.policy import Pair, Policy, inputs
from rlcore.models.tree import pack
from rlcore.types import Group

_ACTIVATION_BYTES = 1024**3  # where memory is shared with everything else on the machine

Key = tuple[int, int]  # group, rollout


@dataclass
class Update:
    """What a step's updates measured."""

    learning_rate: float
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    tokens: int = 0  # through the loss, over all epochs
    clipped_tokens: int = 0
    kl_sum: float | None = None
    # Before the step's first update, for the rollouts that went through the trainer.
    logprobs: dict[Key, list[float]] = field(default_factory=dict)
    entropies: dict[Key, list[float]] = field(default_factory=dict)


@dataclass
class _Sample:
    key: Key
    pair: Pair
    advantage: float
    weight: float
    reference_logprobs: Tensor | None = None


class Learner:
    def __init__(self, config: RunConfig, policy: Policy, reference: Policy | None) -> None:
        self._config, self._settings = config, config.algorithm.loss
        self.policy, self._reference = policy, reference
        self.micro_batch_tokens = config.optimizer.micro_batch_tokens or _tokens_that_fit(policy)
        self.optimizer = torch.optim.AdamW(
            policy.model.parameters(),
            lr=config.optimizer.learning_rate,
            betas=(config.optimizer.beta1, config.optimizer.beta2),
            weight_decay=config.optimizer.weight_decay,
            fused=True,
        )

    def update(self, groups: Sequence[Group], step: int) -> Update:
        update = Update(learning_rate(self._config.optimizer, step, self._config.steps))
        self.optimizer.param_groups[0]["lr"] = update.learning_rate
        batches = self._batches(groups)
        if not batches:
            # Nothing to learn, so no optimizer step. One group still measures the log-prob gap.
            self._measure(self._samples(groups, [(0, i) for i in range(len(groups[0].rollouts))]), update)
        # The first update's own forward pass gives its old log-probs; later ones need them from now.
        for samples in batches[1:]:
            self._measure(samples, update)
        for _ in range(self._config.algorithm.epochs):
            for samples in batches:
                update.losses.append(sum(self._backward(micro, update) for micro in self._pack(samples)))
                update.grad_norms.append(self._step())
        return update

    def _batches(self, groups: Sequence[Group]) -> list[list[_Sample]]:
        """The rollouts that need a backward pass, for each of the step's updates."""
        kept = [
            [(g, i) for i, r in enumerate(group.rollouts) if not r.left_out] for g, group in enumerate(groups)
        ]
        kept = [keys for keys in kept if keys]
        count = min(self._config.algorithm.updates_per_batch, len(kept))
        batches = [
            self._samples(groups, [key for keys in kept[i::count] for key in keys]) for i in range(count)
        ]
        if not (self._settings.kl_weight or self._settings.entropy_bonus):
            # No advantage, no gradient. Such rollouts have already counted in the weights.
            batches = [[sample for sample in samples if sample.advantage] for samples in batches]
        return [samples for samples in batches if samples]

    def _samples(self, groups: Sequence[Group], keys: list[Key]) -> list[_Sample]:
        rollouts = [groups[group].rollouts[index] for group, index in keys]
        lengths = [len(rollout.completion.token_ids) for rollout in rollouts]
        weights = token_weights(lengths, self._settings.normalize, self._config.sampling.max_tokens)
        return [
            _Sample(
                key,
                (groups[key[0]].prompt.token_ids, rollout.completion.token_ids),
                rollout.advantage,
                weight,
            )
            for key, rollout, weight in zip(keys, rollouts, weights, strict=True)
        ]

    def _pack(self, samples: list[_Sample]) -> list[list[_Sample]]:
        sequences = [inputs(sample.pair) for sample in samples]
        batches = pack(sequences, self.micro_batch_tokens, shared=self.policy.shares_prefixes)
        return [[samples[index] for index in batch] for batch in batches]

    def _forward(self, micro: list[_Sample], update: Update) -> tuple[Tensor, Tensor]:
        logprobs, entropy = self.policy.logprobs(
            [sample.pair for sample in micro],
            self._config.sampling.temperature,
            entropy_grad=self._settings.entropy_bonus > 0,
        )
        lengths = [len(sample.pair[1]) for sample in micro]
        for measured, values in ((update.logprobs, logprobs), (update.entropies, entropy)):
            for sample, part in zip(micro, values.detach().cpu().split(lengths), strict=True):
                measured.setdefault(sample.key, part.tolist())
        return logprobs, entropy

    @torch.no_grad()
    def _measure(self, samples: list[_Sample], update: Update) -> None:
        for micro in self._pack(samples):
            self._forward(micro, update)

    def _backward(self, micro: list[_Sample], update: Update) -> float:
        reference_logprobs = self._reference_logprobs(micro)
        logprobs, entropy = self._forward(micro, update)
        loss = policy_loss(
            self._settings,
            logprobs,
            logprobs.new_tensor([value for sample in micro for value in update.logprobs[sample.key]]),
            reference_logprobs,
            entropy,
            [len(sample.pair[1]) for sample in micro],
            [sample.advantage for sample in micro],
            [sample.weight for sample in micro],
        )
        loss.value.backward()
        update.tokens += len(logprobs)
        update.clipped_tokens += int(loss.clipped.sum())
        if loss.kl is not None:
            update.kl_sum = (update.kl_sum or 0.0) + float(loss.kl.sum())
        return loss.value.item()

    @torch.no_grad()
    def _reference_logprobs(self, micro: list[_Sample]) -> Tensor | None:
        if self._reference is None:
            return None
        if micro[0].reference_logprobs is None:  # later epochs cut the same micro-batches
            logprobs, _ = self._reference.logprobs([s.pair for s in micro], self._config.sampling.temperature)
            for sample, part in zip(micro, logprobs.split([len(s.pair[1]) for s in micro]), strict=True):
                sample.reference_logprobs = part
        return torch.cat([s.reference_logprobs for s in micro if s.reference_logprobs is not None])

    def _step(self) -> float:
        parameters = list(self.policy.model.parameters())
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if math.isfinite(norm):  # one such gradient would ruin the weights for good
            if 0 < self._config.optimizer.max_grad_norm < norm:
                torch.nn.utils.clip_grads_with_norm_(parameters, self._config.optimizer.max_grad_norm, norm)
            self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)


def _tokens_that_fit(policy: Policy) -> int:
    config = policy.model.config.get_text_config()
    # A layer keeps about 24 values of the model's width for each token until the backward pass.
    per_token = 24 * config.num_hidden_layers * config.hidden_size * 4
    budget = _ACTIVATION_BYTES
    if policy.device.type == "cuda":
        # Gradients, two optimizer moments and a bfloat16 copy are still to come.
        to_come = 14 * sum(parameter.numel() for parameter in policy.model.parameters())
        budget = max(budget, (torch.cuda.mem_get_info(policy.device)[0] - to_come) // 2)
    return max(256, min(16_384, budget // per_token))
