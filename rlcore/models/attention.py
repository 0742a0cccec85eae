"""Attention over a prefix tree, plugged into stock models through `AttentionInterface`."""

from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlcore.models.tree import PrefixTree

IMPLEMENTATION = "rollscope_tree"
_FEWEST_NODES, _MOST_NODES = 64, 256  # in a block near the root
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi")


class Layout(Protocol):
    """Knows which keys each of a forward pass's tokens attends to."""

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """[heads, tokens, dim] queries and [kv heads, tokens, dim] keys to [heads, tokens, dim]."""


class TreeLayout:
    """Each node attends to its ancestors and itself.

    One mask over the whole tree would cost its size squared. But a stretch of depth-first nodes
    has no ancestors outside itself other than those of its first node, so the tree is cut into
    such blocks, and the cost grows with size times depth.
    """

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        ends = torch.tensor(tree.ends, device=device)
        self._visible: list[Tensor] = []  # each block's [queries, keys]
        self._biases: dict[tuple[int, torch.dtype], list[Tensor]] = {}
        nodes = []
        for above, block in _blocks(tree):
            nodes.append(keys := torch.tensor([*above, *block], device=device))
            queries = keys[len(above) :, None]
            self._visible.append((keys <= queries) & (queries < ends[keys]))
        self._nodes = torch.cat(nodes)

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # Heads that share their keys are stacked as more queries, so that the keys are not repeated.
        query_counts, key_counts = zip(*(visible.shape for visible in self._visible), strict=True)
        blocks = zip(
            query.unflatten(0, (len(key), -1)).split(query_counts, dim=2),
            key.index_select(1, self._nodes)[None].split(key_counts, dim=2),
            value.index_select(1, self._nodes)[None].split(key_counts, dim=2),
            self._bias(len(query) // len(key), value.dtype),
            strict=True,
        )
        outputs = [
            scaled_dot_product_attention(q.flatten(1, 2)[None], k, v, attn_mask=bias, scale=scale)[0]
            .unflatten(1, q.shape[1:3])
            .permute(2, 0, 1, 3)
            for q, k, v, bias in blocks
        ]
        return torch.cat(outputs).flatten(1, 2).transpose(0, 1)

    def _bias(self, repeats: int, dtype: torch.dtype) -> list[Tensor]:
        """Given a boolean mask, every layer would make its own, and keep it for the backward pass."""
        if (repeats, dtype) not in self._biases:
            self._biases[repeats, dtype] = [
                torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, -torch.inf).repeat(repeats, 1)
                for visible in self._visible
            ]
        return self._biases[repeats, dtype]


def _blocks(tree: PrefixTree) -> Iterator[tuple[list[int], range]]:
    """Each stretch after its ancestors. It ends where a branch does, if one does in time."""
    start = 0
    while start < len(tree):
        above = tree.ancestors(start)
        # With at most twice as many ancestors as queries, the blocks' keys are at most thrice the tree.
        least, most = max(_FEWEST_NODES, len(above) // 2), max(_MOST_NODES, len(above))
        last = min(len(tree), start + most)
        stop = next((node for node in range(start + least, last) if tree.parents[node] != node - 1), last)
        yield above, range(start, stop)
        start = stop


def _attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, tokens, dim]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_layout: Layout,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("its attention scores are capped or biased")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    output = tree_layout.attend(module, query[0], key[0], value[0], scale)
    return output.transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
