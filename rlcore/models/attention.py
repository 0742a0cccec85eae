"""Attention over a prefix tree, plugged into stock models through `AttentionInterface`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from rlcore.models.layout import Attention, Layout
from rlcore.models.recurrent import Mixer, Schedule
from rlcore.models.tree import PrefixTree

IMPLEMENTATION = "rollscope_tree"
_FEWEST_NODES, _MOST_NODES = 64, 256  # in a block near the root
_MOST_SCORES = 2**26  # held at once, where they are computed by hand
_UNSUPPORTED = ("position_bias", "alibi")


class TreeLayout(Layout):
    """Each node attends to its ancestors and itself. It runs on every device.

    One mask over the whole tree would cost its size squared. But a stretch of depth-first nodes
    has no ancestors outside itself other than those of its first node, so the tree is cut into
    such blocks, and the cost grows with size times depth.

    With `stretches`, there are queries only for their nodes, and keys for all.
    """

    def __init__(
        self, tree: PrefixTree, device: torch.device, stretches: Sequence[range] | None = None
    ) -> None:
        self._tree, self._device = tree, device
        self._stretches = stretches or [range(len(tree))]
        self._longest = max(tree.depths) + 1
        # Given a boolean mask, every layer would make its own bias, and keep it for the backward pass.
        self._blocks: dict[tuple[int | None, int, torch.dtype], _Blocks] = {}
        self._schedules: dict[bool, Schedule] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        by_hand = attention.softcap is not None or attention.sinks is not None
        # Heads that share their keys are stacked as more queries, so that the keys are not repeated.
        blocks = self._blocks_for(attention.window, 1 if by_hand else len(query) // len(key), value.dtype)
        parts = zip(
            query.unflatten(0, (len(key), -1)).split(blocks.queries, dim=2),
            key.index_select(1, blocks.nodes).split(blocks.keys, dim=1),
            value.index_select(1, blocks.nodes).split(blocks.keys, dim=1),
            blocks.biases,
            strict=True,
        )
        outputs = [(_by_hand if by_hand else _fused)(*part, attention).permute(2, 0, 1, 3) for part in parts]
        return torch.cat(outputs).flatten(1, 2).transpose(0, 1)

    def mix(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        if mixer.continues not in self._schedules:
            self._schedules[mixer.continues] = Schedule(self._tree, mixer.continues, self._device)
        return self._schedules[mixer.continues].run(mixer, hidden)

    def _blocks_for(self, window: int | None, repeats: int, dtype: torch.dtype) -> "_Blocks":
        window = window if window and window < self._longest else None
        if (window, repeats, dtype) not in self._blocks:
            ends, depths = (
                torch.tensor(each, device=self._device) for each in (self._tree.ends, self._tree.depths)
            )
            cut = [block for stretch in self._stretches for block in _cut(self._tree, stretch, window)]
            counts = [len(above) + len(block) for above, block in cut]
            nodes = torch.tensor([n for above, block in cut for n in (*above, *block)], device=self._device)
            biases = []
            for keys, (above, _) in zip(nodes.split(counts), cut, strict=True):
                queries = keys[len(above) :, None]
                visible = (keys <= queries) & (queries < ends[keys])
                if window:
                    visible &= depths[keys] > depths[queries] - window
                bias = torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, -torch.inf)
                biases.append(bias.repeat(repeats, 1))
            self._blocks[window, repeats, dtype] = _Blocks([len(b) for _, b in cut], counts, nodes, biases)
        return self._blocks[window, repeats, dtype]


@dataclass(frozen=True)
class _Blocks:
    queries: list[int]  # how many each block has
    keys: list[int]
    nodes: Tensor  # of the keys, block after block
    biases: list[Tensor]  # each block's [queries, keys]


def _cut(tree: PrefixTree, stretch: range, window: int | None) -> Iterator[tuple[list[int], range]]:
    """Each block after the ancestors that it sees. It ends where a branch does, if one does in time."""
    start = stretch.start
    while start < stretch.stop:
        above = tree.ancestors(start)
        seen = min(len(above), window or len(above))
        # With at most twice as many ancestors as queries, the blocks' keys are at most thrice the tree.
        least, most = max(_FEWEST_NODES, seen // 2), max(_MOST_NODES, seen)
        last = min(stretch.stop, start + most)
        stop = next((node for node in range(start + least, last) if tree.parents[node] != node - 1), last)
        first = max(0, min(tree.depths[start:stop]) - window + 1) if window else 0
        yield above[first:], range(start, stop)
        start = stop


def _fused(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, attention: Attention) -> Tensor:
    """[kv heads, heads that share one, queries, dim] in and out."""
    output = scaled_dot_product_attention(
        query.flatten(1, 2)[None], key[None], value[None], attn_mask=bias, scale=attention.scale
    )
    return output[0].unflatten(1, query.shape[1:3])


def _by_hand(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, attention: Attention) -> Tensor:
    """For caps and sinks, which no fused kernel takes. The scores are not kept for the backward pass."""

    def attend(queries: Tensor, own_bias: Tensor) -> Tensor:
        scores = (queries.flatten(1, 2) @ key.mT).unflatten(1, queries.shape[1:3]).float() * attention.scale
        if attention.softcap:
            scores = torch.tanh(scores / attention.softcap) * attention.softcap
        scores = scores + own_bias
        if attention.sinks is not None:
            sinks = attention.sinks.float().view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
            scores = torch.cat([scores, sinks], dim=-1)
        weights = scores.softmax(-1)[..., : key.shape[1]].to(value.dtype)
        return (weights.flatten(1, 2) @ value).unflatten(1, queries.shape[1:3])

    size = max(1, _MOST_SCORES // (query.shape[0] * query.shape[1] * key.shape[1]))
    parts = zip(query.split(size, dim=2), bias.split(size), strict=True)
    if not torch.is_grad_enabled():
        return torch.cat([attend(*part) for part in parts], dim=2)
    again = [checkpoint(attend, *part, use_reentrant=False, preserve_rng_state=False) for part in parts]
    return torch.cat(again, dim=2)


def _attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, tokens, dim]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise NotImplementedError("its attention scores are biased")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    attention = Attention(scale, sliding_window or None, softcap or None, s_aux)
    output = tree_layout.attend(query[0], key[0], value[0], attention)
    return output.transpose(0, 1)[None].contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
