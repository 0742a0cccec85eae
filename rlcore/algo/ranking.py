"""A reward model's loss: Bradley-Terry, with Llama 2's margin and the centring of "Helping or Herding?"."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlcore.algo.objective import Report
from rlcore.models.network import Network
from rlcore.models.reward.scorer import Scorer
from rlcore.models.tree import common_length
from rlcore.types import Example, Tokens


@dataclass(frozen=True, kw_only=True)
class PairExample(Example):
    """The chosen side of a preference pair. It carries the other, so that one micro-batch holds both."""

    rejected: Example
    margin: float = 0.0  # by how much the chosen side should score higher


@dataclass(frozen=True)
class PairScores:
    chosen: float
    rejected: float
    loss: float

    @property
    def correct(self) -> bool:
        return self.chosen > self.rejected

    @property
    def credit(self) -> float:
        """What the pair adds to the accuracy."""
        return float(self.correct)


@dataclass(frozen=True)
class RankingObjective:
    centering: float
    pairs: int  # in the whole batch, over which the loss is a mean

    def computed(self, network: Scorer, example: PairExample) -> Tokens:
        return both_sides(network, example.tokens, example.rejected.tokens)

    def __call__(self, network: Scorer, examples: Sequence[PairExample]) -> tuple[Tensor, Report[PairScores]]:
        sides = [side for each in examples for side in (each, each.rejected)]
        chosen, rejected = network.logits(sides).view(-1, 2).unbind(1)  # [pairs] each
        margins = chosen.new_tensor([each.margin for each in examples])
        losses = -logsigmoid(chosen - rejected - margins) + self.centering * (chosen + rejected) ** 2
        rows = torch.stack([chosen, rejected, losses], dim=1).tolist()
        return losses.sum() / self.pairs, Report([PairScores(*row) for row in rows])


def both_sides(network: Network, chosen: Tokens, rejected: Tokens) -> Tokens:
    """The tokens that the network computes for a pair."""
    if not network.computes_tokens_once:  # both are padded to the longer
        return 2 * max(chosen, rejected, key=len)
    return chosen + rejected[common_length(chosen, rejected) :]
