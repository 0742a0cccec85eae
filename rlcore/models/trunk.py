"""What several micro-batches begin with, computed once for all of them.

Episodes share a long start, which lists their tools, and only a few of them fit a micro-batch. So that start
goes through the model by itself. The micro-batches attend to its keys and values, and when the last of them
has added its gradient to those, one backward pass takes the sum through the start.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

import torch
from torch import Tensor

from rlcore.models.attention import TreeLayout
from rlcore.models.layout import Attention, Layout
from rlcore.models.tree import PrefixTree, common_length
from rlcore.types import Tokens

_FEWEST_TOKENS = 32  # that are worth a pass of their own


@dataclass(frozen=True)
class _Part:
    """A stretch of the trunk. Its tensors are the last hidden states, then each layer's keys and values."""

    tokens: Tokens  # with those of the parts before it
    outputs: list[Tensor]
    leaves: list[Tensor]  # the same, cut off from their graph

    def begins(self, tokens: Tokens) -> bool:
        return tokens[: len(self.tokens)] == self.tokens

    def backward(self) -> None:
        pairs = zip(self.outputs, self.leaves, strict=True)
        if used := [(output, leaf.grad) for output, leaf in pairs if leaf.grad is not None]:
            torch.autograd.backward([output for output, _ in used], [gradient for _, gradient in used])


class Trunk:
    """`hidden` is the network's. Its model must have no recurrent layers, and checkpoint none."""

    def __init__(
        self, hidden: Callable[[Sequence[int], Sequence[int], Layout], Tensor], device: torch.device
    ) -> None:
        self._hidden, self._device = hidden, device
        self._parts: list[_Part] = []

    def follow(self, batches: list[list[int]], sequences: Sequence[Tokens]) -> Iterator[list[int]]:
        """Yield the micro-batches, holding the start of each. The gradient is whole only after the last."""
        bounds = ((min(sequences[i] for i in own), max(sequences[i] for i in own)) for own in batches)
        stems = [last[: common_length(first[:-1], last)] for first, last in bounds]
        for turn, stem in enumerate(stems):
            while self._parts and not self._parts[-1].begins(stem):
                self._parts.pop().backward()
            # A part ends wherever a later micro-batch leaves it, so that the ones before it can stay.
            shared = accumulate((common_length(stem, later) for later in stems[turn + 1 :]), min)
            for end in sorted(set(shared)):
                if end - _length(self._parts) >= _FEWEST_TOKENS:
                    outputs = self._compute(PrefixTree.of([stem[:end]]), self._parts)
                    leaves = [each.detach().requires_grad_(each.requires_grad) for each in outputs]
                    self._parts.append(_Part(stem[:end], outputs, leaves))
            yield batches[turn]
        while self._parts:
            self._parts.pop().backward()

    def states(self, tree: PrefixTree) -> Tensor:
        """The last hidden states [nodes, width]."""
        above_all = takewhile(lambda node: tree.ends[node] == len(tree), range(len(tree) - 1))
        stem = tuple(tree.tokens[node] for node in above_all)
        parts = [part for part in self._parts if part.begins(stem)]
        return torch.cat([*(part.leaves[0] for part in parts), self._compute(tree, parts)[0]])

    def _compute(self, tree: PrefixTree, parts: Sequence[_Part]) -> list[Tensor]:
        known = _length(parts)
        layout = _AfterTrunk(TreeLayout(tree, self._device, [range(known, len(tree))]), parts)
        return [self._hidden(tree.tokens[known:], tree.depths[known:], layout), *layout.own]


def _length(parts: Sequence[_Part]) -> int:
    return len(parts[-1].tokens) if parts else 0


class _AfterTrunk(Layout):
    def __init__(self, tree: TreeLayout, parts: Sequence[_Part]) -> None:
        self._tree, self._parts = tree, parts
        self.own: list[Tensor] = []  # the keys and values of the layers so far

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        return self._tree.attend(query, self._joined(key), self._joined(value), attention)

    def _joined(self, own: Tensor) -> Tensor:
        self.own.append(own)
        return torch.cat([*(part.leaves[len(self.own)] for part in self._parts), own], dim=1)
