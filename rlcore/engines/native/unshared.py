"""Sampling for models that the prefix tree does not fit, a batch at a time.

`generate` knows every architecture's cache. It is only the forward pass here: we draw each
token ourselves and leave it no other to choose.
"""

from typing import Any

import torch
from torch import Tensor

from rlcore.engines.base import RowEngine
from rlcore.engines.native.draw import draw_next
from rlcore.engines.native.room import cache_bytes
from rlcore.engines.rows import Row
from rlcore.models.linear import packed_weights
from rlcore.models.policy import Policy
from rlcore.models.sizing import MOST_ROWS


class UnsharedEngine(RowEngine):
    def __init__(self, policy: Policy, tokenizer: Any, eos_ids: frozenset[int]) -> None:
        super().__init__(tokenizer, eos_ids)
        self._policy = policy
        self._waiting: list[Row] = []

    def weights_updated(self, version: int) -> None:
        self._version = version

    def _start(self, rows: list[Row]) -> None:
        self._waiting += rows

    def _drop(self) -> None:
        self._waiting = []

    def _work(self) -> list[Row]:
        # Prompts go with others of their length: recurrent layers would read padding.
        length = len(self._waiting[0].request.prompt_ids)
        alike = [row for row in self._waiting if len(row.request.prompt_ids) == length]
        fitting = self._cache_tokens() // (length + max(row.request.max_tokens for row in alike))
        rows = alike[: max(1, min(fitting, MOST_ROWS[self._policy.device.type]))]
        with torch.no_grad(), self._policy.autocast(), packed_weights(self._policy.model):
            self._complete(rows)
        self._waiting = [row for row in self._waiting if not row.finish_reason]
        return rows

    def _complete(self, rows: list[Row]) -> None:
        policy = self._policy

        def draw(input_ids: Tensor, scores: Tensor) -> Tensor:
            if live := [index for index, row in enumerate(rows) if not row.finish_reason]:
                for index, drawn in zip(
                    live, draw_next(scores[live], [[rows[i]] for i in live]), strict=True
                ):
                    self._sampler.extend(rows[index], drawn)
            forced = torch.full_like(scores, -torch.inf)
            return forced.scatter_(1, policy.tensor([row.tokens[-1:] for row in rows]), 0.0)

        def finished(input_ids: Tensor, scores: Tensor, **_: object) -> Tensor:
            return policy.tensor([row.finish_reason is not None for row in rows])

        prompts = policy.tensor([row.request.prompt_ids for row in rows])
        policy.model.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=max(row.request.max_tokens for row in rows),
            do_sample=False,
            use_cache=True,
            pad_token_id=0,
            logits_processor=[draw],
            stopping_criteria=[finished],
        )

    def _cache_tokens(self) -> int:
        layers = self._policy.model.config.get_text_config().per_layer_config
        per_token = 2 * sum(map(_key_width, layers)) * self._policy.compute_dtype.itemsize
        return cache_bytes(self._policy) // (2 * per_token)  # it copies a layer's cache to add to it


def _key_width(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    head_dim = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return (getattr(layer, "num_key_value_heads", None) or heads) * head_dim
