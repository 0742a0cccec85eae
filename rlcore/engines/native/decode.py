"""Adds one token to each branch, with PyTorch's own operations. It runs on every device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rlcore.engines.native.cache import Cache
from rlcore.engines.native.draw import Drawn, draw_next
from rlcore.engines.native.pages import PAGE
from rlcore.engines.native.scheduler import Batch, Branch
from rlcore.models.layout import Attention, Heads, Layout
from rlcore.models.policy import Policy
from rlcore.models.recurrent import Mixer

_BITS = 1 / math.log(2)


class Decoder:
    most_steps = 1  # between two looks at the tokens
    merges_rows = True

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        # Scores come in the keys' dtype. Qwen2's run into the thousands, where bfloat16 is far too coarse.
        self.key_dtype = torch.float32

    def decode(self, cache: Cache, batch: Batch) -> Drawn:
        """The new tokens of the batch's rows, branch after branch."""
        branches, policy = batch.branches, self.policy
        step = _Step(cache, branches, policy.device)
        hidden = policy.hidden([branch.tokens[-1] for branch in branches], step.positions, step)
        return draw_next(policy.logits(hidden), [branch.rows for branch in branches])

    def cache_moved(self) -> None:
        """Let go of whatever points into the cache's old tensors."""


@dataclass(frozen=True)
class _Reads:
    """Where a kind of layer reads. A visit is one branch's look at one of its pages."""

    owners: Tensor  # [visits], the branch of each
    unseen: Tensor  # the places, among visits * PAGE, of the tokens that a visit does not see
    key_rows: Tensor  # [heads * visits, key dim]
    value_rows: Tensor  # [heads * visits * PAGE]
    value_starts: Tensor  # [heads * branches]


class _Step(Layout):
    """Attention straight from the pages, with no copy of them and no padding beyond a page.

    A page's scores are the sum of its key rows weighted by the query, and the output is the sum of the value
    rows weighted by the softmax. `embedding_bag` computes just such sums over scattered rows.
    """

    def __init__(self, cache: Cache, branches: Sequence[Branch], device: torch.device) -> None:
        self._cache, self._layers, self._branches, self._device = cache, iter(cache.layers), branches, device
        positions = [len(branch.tokens) - 1 for branch in branches]
        last_pages = [branch.pages[at // PAGE] for branch, at in zip(branches, positions, strict=True)]
        self.positions, self._pages, self._states = torch.tensor(
            [positions, last_pages, [branch.state for branch in branches]], device=device
        )
        self._offsets = self.positions % PAGE
        self._reads: dict[Heads, _Reads] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        layer, heads = next(self._layers), Heads.of(query, key, value, attention)
        layer.write(self._pages, self._offsets, key, value)
        if heads not in self._reads:
            self._reads[heads] = self._plan(heads)
        reads, dtype = self._reads[heads], layer.values.dtype
        # Scores are kept in bits, as a CPU's exp2 is quicker with minus infinity than its exp.
        queries = (query.float() * (attention.scale * _BITS)).index_select(1, reads.owners).flatten(0, 1)
        scores = embedding_bag(
            reads.key_rows, layer.keys.view(-1, PAGE), mode="sum", per_sample_weights=queries
        )
        if attention.softcap:
            scores = torch.tanh(scores / (attention.softcap * _BITS)) * (attention.softcap * _BITS)
        scores = (
            scores.view(heads.queries, -1).index_fill_(1, reads.unseen, -torch.inf).unflatten(1, (-1, PAGE))
        )

        # The softmax of each head and branch, across its visits.
        owners = reads.owners.expand(heads.queries, -1)
        sinks = scores.new_full(query.shape[:2], -torch.inf)
        sinks = (
            sinks if attention.sinks is None else (attention.sinks.float() * _BITS)[:, None].expand_as(sinks)
        )
        top = sinks.scatter_reduce(1, owners, scores.amax(-1), "amax")
        weights = scores.sub_(top.gather(1, owners)[:, :, None]).exp2_()
        total = (sinks - top).exp2_().scatter_add_(1, owners, weights.sum(-1))
        output = embedding_bag(
            reads.value_rows,
            layer.values.view(-1, heads.value_dim),
            reads.value_starts,
            mode="sum",
            per_sample_weights=weights.flatten().to(dtype),
        )
        return (output.view(*total.shape, -1) / total[:, :, None]).to(dtype)

    def mix(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        return self._cache.step(mixer, self._states, hidden)

    def _plan(self, heads: Heads) -> _Reads:
        visits: list[tuple[int, int, int, int]] = []  # the branch, the page, and the offsets seen: from, to
        starts = []
        for owner, branch in enumerate(self._branches):
            end = len(branch.tokens)
            first = max(0, end - (heads.window or end))
            starts.append(len(visits))
            visits += [
                (owner, branch.pages[at // PAGE], first - at, end - at)
                for at in range(first // PAGE * PAGE, end, PAGE)
            ]

        def up_to(count: int) -> Tensor:
            return torch.arange(count, dtype=torch.int32, device=self._device)

        owners, pages, firsts, ends = torch.tensor(visits, dtype=torch.int32, device=self._device).T
        each_head = up_to(heads.queries)[:, None]
        tiles = (pages * heads.keys + each_head // (heads.queries // heads.keys))[:, :, None]
        # What is not yet written could be NaN, which even a weight of 0 would pass on.
        written = torch.minimum(up_to(PAGE), ends[:, None] - 1)
        return _Reads(
            owners.long(),
            ((up_to(PAGE) < firsts[:, None]) | (up_to(PAGE) >= ends[:, None])).flatten().nonzero()[:, 0],
            (tiles * heads.key_dim + up_to(heads.key_dim)).flatten(0, 1),
            (tiles * PAGE + written).flatten(),
            ((each_head * len(visits) + pages.new_tensor(starts)) * PAGE).flatten(),
        )
