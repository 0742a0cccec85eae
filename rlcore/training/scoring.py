"""A policy's log-probs of many completions, computed in micro-batches and shared among the ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlcore.models.policy import Pair, Policy, inputs
from rlcore.training.descent import Descent


@dataclass
class Pass:
    """What one micro-batch gave. It goes to the other ranks, so it holds no tensors."""

    indices: list[int]
    logprobs: list[list[float]]
    entropies: list[list[float]]
    loss: float = 0.0
    clipped: int = 0
    kl: float = 0.0

    @classmethod
    def of(cls, indices: list[int], pairs: Sequence[Pair], logprobs: Tensor, entropy: Tensor) -> "Pass":
        def split(values: Tensor) -> list[list[float]]:
            return [part.tolist() for part in values.detach().cpu().split([len(pair[1]) for pair in pairs])]

        return cls(indices, split(logprobs), split(entropy))


@torch.no_grad()
def score(descent: Descent, policy: Policy, pairs: Sequence[Pair], temperature: float) -> list[Pass]:
    def work(indices: list[int]) -> tuple[None, Pass]:
        micro = [pairs[index] for index in indices]
        return None, Pass.of(indices, micro, *policy.logprobs(micro, temperature))

    return descent.over([inputs(pair) for pair in pairs], work)


def logprobs_of(
    descent: Descent, policy: Policy, pairs: Sequence[Pair], temperature: float
) -> list[list[float]]:
    passes = score(descent, policy, pairs, temperature)
    found = {index: own for each in passes for index, own in zip(each.indices, each.logprobs, strict=True)}
    return [found[index] for index in range(len(pairs))]
