"""Turns a step's groups into optimizer updates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from rlcore.algo.loss import importance_weights, policy_loss, token_weights
from rlcore.algo.schedule import learning_rate
from rlcore.config import RunConfig
from rlcore.models.policy import Pair, Policy, inputs
from rlcore.training.descent import Descent
from rlcore.training.reference import Reference
from rlcore.training.scoring import Pass, logprobs_of, score
from rlcore.types import Group, Key, Update


@dataclass
class _Sample:
    key: Key
    pair: Pair
    sampler_logprobs: Sequence[float]
    advantage: float
    weight: float
    reference_logprobs: Sequence[float] = ()


class Learner:
    def __init__(
        self,
        config: RunConfig,
        descent: Descent[Policy],
        reference: Reference | None,
        importance_cap: float = 0.0,
    ) -> None:
        self._config, self._settings = config, config.algorithm.loss
        self._descent, self._reference, self._cap = descent, reference, importance_cap

    def update(self, groups: Sequence[Group], step: int) -> Update:
        update = Update(learning_rate(self._config.optimizer, step, self._config.steps), self._cap)
        batches = self._batches(groups)
        if not batches:
            # Nothing to learn, so no optimizer step. One group still measures the log-prob gap.
            self._measure(self._samples(groups, [(0, i) for i in range(len(groups[0].rollouts))]), update)
        # The first update's own forward pass gives its old log-probs; later ones need them from now.
        for samples in batches[1:]:
            self._measure(samples, update)
        if self._reference:
            with self._reference() as reference:
                for samples in batches:
                    scored = logprobs_of(
                        self._descent, reference, [s.pair for s in samples], self._config.sampling.temperature
                    )
                    for sample, logprobs in zip(samples, scored, strict=True):
                        sample.reference_logprobs = logprobs
        for _ in range(self._config.algorithm.epochs):
            for samples in batches:
                self._descend(samples, update)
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
                rollout.completion.logprobs,
                rollout.advantage,
                weight,
            )
            for key, rollout, weight in zip(keys, rollouts, weights, strict=True)
        ]

    def _measure(self, samples: list[_Sample], update: Update) -> None:
        pairs, temperature = [sample.pair for sample in samples], self._config.sampling.temperature
        _note(samples, score(self._descent, self._descent.network, pairs, temperature), update)

    def _descend(self, samples: list[_Sample], update: Update) -> None:
        passes = self._descent.over(
            [inputs(sample.pair) for sample in samples], lambda indices: self._loss(samples, indices, update)
        )
        _note(samples, passes, update)
        update.losses.append(sum(each.loss for each in passes))
        update.tokens += sum(len(sample.pair[1]) for sample in samples)
        update.clipped_tokens += sum(each.clipped for each in passes)
        if self._reference:
            update.kl_sum = (update.kl_sum or 0.0) + sum(each.kl for each in passes)
        update.grad_norms.append(self._descent.step(update.learning_rate))

    def _loss(self, samples: list[_Sample], indices: list[int], update: Update) -> tuple[Tensor, Pass]:
        micro = [samples[index] for index in indices]
        pairs = [sample.pair for sample in micro]
        logprobs, entropy = self._descent.network.logprobs(
            pairs, self._config.sampling.temperature, entropy_grad=self._settings.entropy_bonus > 0
        )
        found = Pass.of(indices, pairs, logprobs, entropy)

        def joined(parts: Iterable[Sequence[float]]) -> Tensor:
            return logprobs.new_tensor([value for part in parts for value in part])

        old = joined(update.logprobs.get(s.key, own) for s, own in zip(micro, found.logprobs, strict=True))
        loss = policy_loss(
            self._settings,
            logprobs,
            old,
            joined(sample.reference_logprobs for sample in micro) if self._reference else None,
            entropy,
            [len(completion) for _, completion in pairs],
            [sample.advantage for sample in micro],
            [sample.weight for sample in micro],
            importance_weights(old, joined(s.sampler_logprobs for s in micro), self._cap)
            if self._cap
            else None,
        )
        found.loss, found.clipped = loss.value.item(), int(loss.clipped.sum())
        found.kl = 0.0 if loss.kl is None else float(loss.kl.sum())
        return loss.value, found


def _note(samples: list[_Sample], passes: list[Pass], update: Update) -> None:
    for each in passes:
        for index, logprobs, entropies in zip(each.indices, each.logprobs, each.entropies, strict=True):
            update.logprobs.setdefault(samples[index].key, logprobs)
            update.entropies.setdefault(samples[index].key, entropies)
