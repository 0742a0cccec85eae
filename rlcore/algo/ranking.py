"""A reward model's loss: Bradley-Terry, with Llama 2's margin and the centring of "Helping or Herding?"."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlcore.algo.objective import Report
from rlcore.models.reward.scorer import Scorer
from rlcore.models.tree import common_length
from rlcore.types import Example, Tokens


@dataclass(frozen=True, kw_only=True)
class PairExample(Example):
    """The chosen side of a preference pair. It carries the other, so that one micro-batch holds both."""

    rejected: Example
    margin: float  # by how much the chosen side should score higher


@dataclass(frozen=True)
class PairScores:
    chosen: float
    rejected: float
    loss: float

    @property
    def correct(self) -> bool:
        return self.chosen > self.rejected


@dataclass(frozen=True)
class RankingObjective:
    centering: float
    pairs: int  # in the whole batch, over which the loss is a mean

    def computed(self, network: Scorer, example: PairExample) -> Tokens:
        chosen, rejected = example.tokens, example.rejected.tokens
        if not network.computes_tokens_once:  # both are padded to the longer
            return 2 * max(chosen, rejected, key=len)
        return chosen + rejected[common_length(chosen, rejected) :]

    def __call__(self, network: Scorer, examples: Sequence[PairExample]) -> tuple[Tensor, Report[PairScores]]:
        sides = [side for each in examples for side in (each, each.rejected)]
        chosen, rejected = network.logits(sides).view(-1, 2).unbind(1)  # [pairs] each
        margins = chosen.new_tensor([each.margin for each in examples])
        losses = -logsigmoid(chosen - rejected - margins) + self.centering * (chosen + rejected) ** 2
        rows = torch.stack([chosen, rejected, losses], dim=1).tolist()
        return losses.sum() / self.pairs, Report([PairScores(*row) for row in rows])
