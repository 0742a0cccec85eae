"""What the trainer is told to minimise, and the simplest case of it: computing log-probs, with no loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from torch import Tensor

from rlcore.models.policy import Policy, inputs
from rlcore.types import ALL_TOKENS, Example, Nucleus, Tokens

E = TypeVar("E", bound=Example, contravariant=True)
R = TypeVar("R")


@dataclass(frozen=True)
class Report(Generic[R]):
    """What an objective measured in a micro-batch. It goes to the other ranks, so it holds no tensors."""

    outputs: list[R]  # one for each example
    sums: dict[str, float] = field(default_factory=dict)  # the trainer adds these up over the micro-batches


class Objective(Protocol[E, R]):
    """A loss over examples. It is pickled for the other ranks, so it holds settings and nothing else."""

    def computed(self, network: Any, example: E) -> Tokens:
        """The tokens that the network computes for the example, by which micro-batches are filled."""

    def __call__(self, network: Any, examples: Sequence[E]) -> tuple[Tensor | None, Report[R]]:
        """A micro-batch's share of the loss. The shares must add up to the same, however the batch is cut.

        It must change nothing: when memory runs out, it is called again with fewer examples.
        """


@dataclass(frozen=True)
class TokenScores:
    """The log-prob and the entropy at each of an example's trained tokens."""

    logprobs: list[float]
    entropies: list[float]


@dataclass(frozen=True)
class Logprobs:
    """Scores a policy's trained tokens. Objectives over those tokens derive from it."""

    temperature: float
    nucleus: Nucleus = field(default=ALL_TOKENS, kw_only=True)

    def computed(self, network: Policy, example: Example) -> Tokens:
        return inputs(example)

    def __call__(self, network: Policy, examples: Sequence[Any]) -> tuple[Tensor | None, Report[TokenScores]]:
        return None, Report(by_example(examples, *network.logprobs(examples, self.temperature, self.nucleus)))


def by_example(examples: Sequence[Example], logprobs: Tensor, entropies: Tensor) -> list[TokenScores]:
    lengths = [len(example.trained) for example in examples]
    own = (values.detach().cpu().split(lengths) for values in (logprobs, entropies))
    return [TokenScores(first.tolist(), second.tolist()) for first, second in zip(*own, strict=True)]
