"""Direct preference optimisation (Rafailov et al.), with the losses of IPO and SLiC and RPO's added term.

A reply's implicit reward is beta times its log-prob under the policy minus that under the reference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlcore.algo.objective import Report
from rlcore.algo.ranking import PairExample, PairScores, both_sides
from rlcore.config.schema import DpoConfig
from rlcore.models.policy import Policy, inputs
from rlcore.stats.measures import TIE
from rlcore.types import Tokens


@dataclass(frozen=True)
class ReplyLogprobs:
    """The log-probs of a pair's two replies under one model, each summed over so many tokens."""

    chosen_logprob: float
    rejected_logprob: float
    chosen_tokens: int
    rejected_tokens: int


@dataclass(frozen=True, kw_only=True)
class DpoExample(PairExample):
    reference: ReplyLogprobs


@dataclass(frozen=True)
class ImplicitRewards(PairScores):
    logprobs: ReplyLogprobs  # the policy's

    @property
    def credit(self) -> float:
        """Before training every pair is a tie. Were that wrong, noise alone would gain 50 points."""
        return TIE if self.chosen == self.rejected else super().credit


@dataclass(frozen=True)
class PairLogprobs:
    """Scores both replies of each pair, with no loss. They share a pass, and so their prompt."""

    def computed(self, network: Policy, example: PairExample) -> Tokens:
        return both_sides(network, inputs(example), inputs(example.rejected))

    def __call__(self, network: Policy, examples: Sequence[Any]) -> tuple[Tensor | None, Report[Any]]:
        return None, Report(_forward(network, examples)[1])


@dataclass(frozen=True)
class DpoObjective(PairLogprobs):
    settings: DpoConfig
    # Of the whole batch. The loss is a mean over its pairs, and the supervised term over its chosen tokens.
    pairs: int
    mean_chosen_tokens: float

    @classmethod
    def over(cls, settings: DpoConfig, reference: Sequence[ReplyLogprobs]) -> "DpoObjective":
        return cls(settings, len(reference), fmean(each.chosen_tokens for each in reference))

    def __call__(
        self, network: Policy, examples: Sequence[DpoExample]
    ) -> tuple[Tensor, Report[ImplicitRewards]]:
        logprobs, listed = _forward(network, examples)
        losses, rewards = self._losses(logprobs, listed, [each.reference for each in examples])
        return losses.sum() / self.pairs, Report(rewards)

    def rewards(
        self, policy: Sequence[ReplyLogprobs], reference: Sequence[ReplyLogprobs]
    ) -> list[ImplicitRewards]:
        """Of pairs that both models have already scored."""
        return self._losses(_tensor(policy), policy, reference)[1]

    def _losses(
        self, logprobs: Tensor, listed: Sequence[ReplyLogprobs], reference: Sequence[ReplyLogprobs]
    ) -> tuple[Tensor, list[ImplicitRewards]]:
        beta, ratios = self.settings.beta, logprobs - _tensor(reference).to(logprobs)  # [pairs, 2]
        lead = ratios[:, 0] - ratios[:, 1]
        if self.settings.loss == "ipo":  # by the token, as its authors ran it
            means = ratios / ratios.new_tensor(
                [[each.chosen_tokens, each.rejected_tokens] for each in listed]
            )
            losses = (means[:, 0] - means[:, 1] - 1 / (2 * beta)) ** 2
        elif self.settings.loss == "hinge":
            losses = torch.relu(1 - beta * lead)
        else:
            losses = -logsigmoid(beta * lead)
        losses = losses - self.settings.sft_weight * logprobs[:, 0] / self.mean_chosen_tokens
        rows = zip((beta * ratios).tolist(), losses.tolist(), listed, strict=True)
        return losses, [
            ImplicitRewards(chosen, rejected, loss, own) for (chosen, rejected), loss, own in rows
        ]


def _forward(network: Policy, examples: Sequence[PairExample]) -> tuple[Tensor, list[ReplyLogprobs]]:
    """The replies' log-probs [pairs, 2], and the same without their gradient."""
    sides = [side for each in examples for side in (each, each.rejected)]
    by_token, _ = network.logprobs(sides, temperature=1.0)
    replies = by_token.split([len(side.trained) for side in sides])
    logprobs = torch.stack([reply.sum() for reply in replies]).view(-1, 2)
    return logprobs, [
        ReplyLogprobs(chosen, rejected, len(each.trained), len(each.rejected.trained))
        for (chosen, rejected), each in zip(logprobs.tolist(), examples, strict=True)
    ]


def _tensor(pairs: Sequence[ReplyLogprobs]) -> Tensor:
    return torch.tensor([[each.chosen_logprob, each.rejected_logprob] for each in pairs])
