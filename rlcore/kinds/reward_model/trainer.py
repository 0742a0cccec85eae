"""What each rank of a reward-model run holds: the model or its shard of it, and the optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlcore.algo.loss import ranking_losses
from rlcore.config import RunConfig
from rlcore.distributed.world import World, collective
from rlcore.models.commits import Commits, pinned
from rlcore.models.hub import find_model
from rlcore.models.loading import choose_device
from rlcore.models.reward.encoding import Encoder
from rlcore.models.reward.scorer import Scorer, load_scorer
from rlcore.models.tree import common_length
from rlcore.models.weights import MergedWeights, Weights
from rlcore.tasks.pairs import PairPrompt, longest_text
from rlcore.training.descent import Descent
from rlcore.training.holder import Holder
from rlcore.types import Tokens


@dataclass(frozen=True)
class Ranked:
    """A pair's scores, and its loss."""

    chosen: float
    rejected: float
    loss: float

    @property
    def correct(self) -> bool:
        return self.chosen > self.rejected


class RewardTrainer(Holder):
    def __init__(self, world: World, config: RunConfig, commits: Commits | None = None) -> None:
        self.world, self._config = world, config
        with pinned(commits or {}):
            self.folder = find_model(config.model.name, config.model.revision)
        self.scorer = self._in_turn(self.folder, self._load)
        self.descent = Descent(config, self.scorer, world)

    @collective
    def update(self, pairs: Sequence[PairPrompt], learning_rate: float) -> tuple[list[Ranked], float]:
        """The pairs as they were ranked before it, and the gradient's norm."""
        return self._rank(pairs), self.descent.step(learning_rate)

    @collective
    def rank(self, pairs: Sequence[PairPrompt]) -> list[Ranked]:
        with torch.no_grad():
            return self._rank(pairs)

    def _rank(self, pairs: Sequence[PairPrompt]) -> list[Ranked]:
        settings = self._config.reward_model
        margins = [settings.margin + settings.row_margins * (pair.preference.margin or 0) for pair in pairs]

        def work(indices: list[int]) -> tuple[Tensor | None, dict[int, Ranked]]:
            texts = [text for index in indices for text in (pairs[index].chosen, pairs[index].rejected)]
            chosen, rejected = self.scorer.logits(texts).view(-1, 2).unbind(1)
            own = chosen.new_tensor([margins[index] for index in indices])
            losses = ranking_losses(chosen, rejected, own, settings.centering)
            rows = torch.stack([chosen, rejected, losses], dim=1).tolist()
            found = {index: Ranked(*row) for index, row in zip(indices, rows, strict=True)}
            return losses.sum() / len(pairs) if torch.is_grad_enabled() else None, found

        parts = self.descent.over([self._computed(pair) for pair in pairs], work)
        ranked = {index: each for part in parts for index, each in part.items()}
        return [ranked[index] for index in range(len(pairs))]

    def _computed(self, pair: PairPrompt) -> Tokens:
        """As many tokens as the pair takes in a micro-batch, which must hold both its sides."""
        if not self.scorer.shares_prefixes:
            return 2 * pair.token_ids
        chosen, rejected = pair.chosen.tokens, pair.rejected.tokens
        return chosen + rejected[common_length(chosen, rejected) :]

    def _load(self) -> Scorer:
        config, encoder = self._config, Encoder(self.folder)
        device, dtype = choose_device(config)
        self.tokenizer = encoder.tokenizer
        self.tokenizer.pad_token_id = encoder.pad
        scorer = load_scorer(self.folder, encoder, dtype, longest_text(config, encoder), config.seed)
        if config.lora.rank:
            from rlcore.models.lora import add_adapter

            add_adapter(
                scorer.model.base_model, config, task=None
            )  # the head is outside it, and trains in full
        self.weights = (MergedWeights if config.lora.rank else Weights)(scorer.model, self.folder)
        return self._settle(scorer, device)
