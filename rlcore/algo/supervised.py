"""The supervised loss: the mean negative log-prob of a batch's trained tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from rlcore.algo.objective import Logprobs, Report, TokenScores, by_example
from rlcore.models.policy import Policy
from rlcore.types import Example


@dataclass(frozen=True)
class SupervisedObjective(Logprobs):
    """Every token of the whole batch weighs the same, however it is cut into micro-batches."""

    tokens: int  # that the whole batch trains on

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        return cls(1.0, sum(len(example.trained) for example in examples))

    def __call__(self, network: Policy, examples: Sequence[Example]) -> tuple[Tensor, Report[TokenScores]]:
        logprobs, entropies = network.logprobs(examples, self.temperature)
        loss = -logprobs.sum() / self.tokens
        return loss, Report(by_example(examples, logprobs, entropies), {"loss": loss.item()})
