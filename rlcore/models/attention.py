"""Attention over a prefix tree, plugged into stock models through `AttentionInterface`."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rlcore.models.tree import PrefixTree

IMPLEMENTATION = "rollscope_tree"
_BLOCK_NODES = 256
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
        self._blocks: list[tuple[Tensor, Tensor]] = []  # key nodes [keys], mask [queries, keys]
        start = 0
        while start < len(tree):
            above = tree.ancestors(start)
            # With no fewer queries than ancestors, the blocks' keys are at most twice the tree.
            stop = min(len(tree), start + max(_BLOCK_NODES, len(above)))
            keys = torch.tensor([*above, *range(start, stop)], device=device)
            queries = keys[len(above) :, None]
            self._blocks.append((keys, (keys <= queries) & (queries < ends[keys])))
            start = stop

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        repeats = len(query) // len(key)
        queries = query.split([len(mask) for _, mask in self._blocks], dim=1)
        outputs = [
            scaled_dot_product_attention(
                block[None],
                key.index_select(1, nodes).repeat_interleave(repeats, dim=0)[None],
                value.index_select(1, nodes).repeat_interleave(repeats, dim=0)[None],
                attn_mask=mask,
                scale=scale,
            )[0]
            for block, (nodes, mask) in zip(queries, self._blocks, strict=True)
        ]
        return torch.cat(outputs, dim=1)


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
    return tree_layout.attend(module, query[0], key[0], value[0], scale).transpose(0, 1)[
        None
    ].contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
