"""Attention over a prefix tree in one call of flash attention.

In depth-first order a tree is a series of unbranched chains. A chain's keys are its ancestors and itself,
and flash attention aligns its causal mask to the last key, so no mask of ours is needed.
"""

import inspect
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from rlcore.models.attention import TreeLayout
from rlcore.models.layout import Attention, Heads
from rlcore.models.tree import PrefixTree

_WIDEST_HEAD = 256
# Each chain has a copy of its ancestors' keys, so many short chains under a long prompt are better as blocks.
_MOST_KEYS_PER_NODE = 4
# torch 2.11 takes shared key heads without being told.
_GROUPED = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


class ChainLayout(TreeLayout):
    """Layers that flash attention cannot take are left to the blocks of `TreeLayout`."""

    def __init__(self, tree: PrefixTree, device: torch.device, compiled: bool = False) -> None:
        super().__init__(tree, device)
        bounds = _bounds(tree)
        chains = [[*tree.ancestors(start), *range(start, stop)] for start, stop in pairwise(bounds)]
        self._nodes = torch.tensor([node for chain in chains for node in chain], device=device)
        self._query_ends, self._key_ends = (
            torch.tensor(ends, dtype=torch.int32, device=device)
            for ends in (bounds, [0, *accumulate(map(len, chains))])
        )
        self._most = 1 << max(tree.depths).bit_length()  # rounded up, or each would be compiled anew
        self.compiled = compiled

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        if not takes(Heads.of(query, key, value, attention)):
            return super().attend(query, key, value, attention)
        dtype = torch.get_autocast_dtype(query.device.type)  # autocast does not know this function
        dtype = dtype if torch.is_autocast_enabled(query.device.type) else value.dtype
        query, key, value = (each.transpose(0, 1).to(dtype) for each in (query, key, value))
        output = varlen_attn(
            query.contiguous(),
            key.index_select(0, self._nodes),
            value.index_select(0, self._nodes),
            self._query_ends,
            self._key_ends,
            self._most,
            self._most,
            scale=attention.scale,
            window_size=(attention.window - 1 if attention.window else -1, 0),
            **_GROUPED,  # type: ignore[arg-type]
        )
        assert isinstance(output, Tensor)
        return output.transpose(0, 1)


def takes(heads: Heads) -> bool:
    """Whether flash attention can compute such a layer."""
    dim = heads.key_dim
    return heads.is_plain and dim == heads.value_dim and dim <= _WIDEST_HEAD and dim % 8 == 0


def suits(tree: PrefixTree) -> bool:
    """Whether the tree's chains repeat few enough keys."""
    repeated = sum(tree.depths[start] for start in _bounds(tree)[:-1])
    return repeated + len(tree) <= _MOST_KEYS_PER_NODE * len(tree)


def _bounds(tree: PrefixTree) -> list[int]:
    """Where each chain starts, and where the last one ends."""
    return [0, *(node for node in range(1, len(tree)) if tree.parents[node] != node - 1), len(tree)]
