"""Samples from the trainer's own model, so its weights are never stale."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import torch

from rlcore.engines.cache import Cache
from rlcore.engines.rows import Row, Sampler, rows_of
from rlcore.engines.unshared import sample_unshared
from rlcore.models.linear import packed_weights
from rlcore.models.policy import Policy
from rlcore.models.tree import PrefixTree
from rlcore.types import Completion, Request

_CACHE_BYTES = 2 * 1024**3  # where memory is shared with everything else on the machine
_PACKING_PAYS_FROM = 12  # new tokens
_MOST_ROWS = {"cuda": 1024, "mps": 128, "cpu": 128}


class NativeEngine:
    def __init__(self, policy: Policy, tokenizer: Any, eos_ids: frozenset[int]) -> None:
        self._policy, self._sampler = policy, Sampler(tokenizer, eos_ids)
        self._version = 0

    def weights_updated(self, version: int) -> None:
        self._version = version

    def sleep(self) -> None:
        """Nothing to free: the cache lasts only as long as a batch."""

    def close(self) -> None:
        """Nothing to close: the model is the trainer's."""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        for batch in self._batches(requests):
            groups = [rows_of(requests[index]) for index in batch]
            is_long = max(requests[index].max_tokens for index in batch) >= _PACKING_PAYS_FROM
            packing = packed_weights(self._policy.model) if is_long else nullcontext()
            with torch.no_grad(), self._policy.autocast(), packing:
                if self._policy.shares_prefixes:
                    self._sample_tree(groups)
                else:
                    sample_unshared(self._policy, self._sampler, [row for rows in groups for row in rows])
            for index, rows in zip(batch, groups, strict=True):
                yield index, [self._sampler.completion(row, self._version) for row in rows]

    def _sample_tree(self, groups: list[list[Row]]) -> None:
        policy, requests = self._policy, [rows[0].request for rows in groups]
        tree = PrefixTree.of([request.prompt_ids for request in requests])
        cache = Cache(tree, list(map(len, groups)), max(r.max_tokens for r in requests), policy.device)
        hidden = policy.hidden(tree.tokens, tree.depths, cache)[[path[-1] for path in tree.paths]]
        rows = [row for group in groups for row in group]
        # For each live row, the index in `hidden` of its last token.
        positions = dict(enumerate(index for index, group in enumerate(groups) for _ in group))
        while True:
            self._sampler.extend(
                [rows[i] for i in positions], policy.logits(hidden), list(positions.values())
            )
            # Rows with the same history and the same new token stay one node of the tree.
            nodes: dict[tuple[int, int], int] = {}
            positions = {
                i: nodes.setdefault((parent, rows[i].tokens[-1]), len(nodes))
                for i, parent in positions.items()
                if not rows[i].finish_reason
            }
            if not positions:
                return
            depths = {
                node: len(rows[i].request.prompt_ids) + len(rows[i].tokens) - 1
                for i, node in positions.items()
            }
            cache.advance(positions)
            hidden = policy.hidden([token for _, token in nodes], list(depths.values()), cache)

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        """Requests that can be sampled together and whose cache fits in memory."""
        shares = self._policy.shares_prefixes
        budget, most_rows = self._cache_tokens(), _MOST_ROWS[self._policy.device.type]

        def alike(index: int) -> tuple[float, int]:
            # Unshared prompts go with others of their length: recurrent layers would read padding.
            return requests[index].temperature, 0 if shares else len(requests[index].prompt_ids)

        order = sorted(range(len(requests)), key=lambda index: (alike(index), requests[index].prompt_ids))
        for _, indices in groupby(order, key=alike):
            batch: list[int] = []
            rows = longest = 0
            for index in indices:
                request = requests[index]
                rows, longest = rows + request.samples, max(longest, len(request.prompt_ids))
                # Each prompt, or each row's copy of it, takes the room of the batch's longest.
                tokens = longest * (len(batch) + 1 if shares else rows) + rows * request.max_tokens
                if batch and (tokens > budget or rows > most_rows):
                    yield batch
                    batch, rows, longest = [], request.samples, len(request.prompt_ids)
                batch.append(index)
            yield batch

    def _cache_tokens(self) -> int:
        config, device = self._policy.model.config.get_text_config(), self._policy.device
        per_token = 2 * sum(map(_key_width, config.per_layer_config)) * self._policy.compute_dtype.itemsize
        if device.type != "cuda":
            return _CACHE_BYTES // per_token
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(0.4 * (torch.cuda.mem_get_info(device)[0] + unused)) // per_token


def _key_width(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    head_dim = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return (getattr(layer, "num_key_value_heads", None) or heads) * head_dim
