"""A trained reward model on its device, only to score with."""

from collections.abc import Sequence
from pathlib import Path

import torch

from rlcore.config import RunConfig, validate
from rlcore.models.device import choose_device
from rlcore.models.loading import place
from rlcore.models.reward.encoding import Encoder
from rlcore.models.reward.scorer import load_scorer
from rlcore.models.tree import pack
from rlcore.system.memory import out_of_memory
from rlcore.types import Example

_BATCH_TOKENS = 4096


class FrozenScorer:
    def __init__(self, folder: Path, encoder: Encoder, run: RunConfig | None) -> None:
        """On the device of the run that it serves; with none, where a run would be by default."""
        device, dtype = choose_device(run or _default_run(folder))
        scorer, _ = load_scorer(folder, encoder, dtype, encoder.context)
        scorer.model.base_model.requires_grad_(False)  # so that `place` leaves the head in float32
        self._scorer = place(scorer, device)
        # BART and T5 refuse a batch whose texts differ in their number of end tokens.
        self._budget = 0 if encoder.config.is_encoder_decoder else _BATCH_TOKENS

    @torch.no_grad()
    def scores(self, texts: Sequence[Example], label: int, against_others: bool) -> list[float]:
        """The label's output, or its log-odds `against_others`."""
        found: dict[int, float] = {}
        for batch in pack(
            [text.tokens for text in texts], self._budget, shared=self._scorer.computes_tokens_once
        ):
            logits = self._logits([texts[index] for index in batch])  # [texts, labels]
            values = logits[:, label]
            if against_others:
                values = values - torch.cat([logits[:, :label], logits[:, label + 1 :]], 1).logsumexp(1)
            found |= zip(batch, values.tolist(), strict=True)
        return [found[index] for index in range(len(texts))]

    def _logits(self, texts: Sequence[Example]) -> torch.Tensor:
        try:
            return self._scorer.logits(texts)
        except (RuntimeError, MemoryError) as error:
            if len(texts) == 1 or not out_of_memory(error):
                raise
        half = len(texts) // 2  # out here, the failed pass's tensors are free
        return torch.cat([self._logits(texts[:half]), self._logits(texts[half:])])


def _default_run(folder: Path) -> RunConfig:
    return validate({"model": {"name": str(folder)}, "tasks": [{"source": "open_questions"}]})
