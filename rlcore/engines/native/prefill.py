"""Reads prompts into the cache, in one pass over the tree of their tokens."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from rlcore.engines.native.cache import Cache
from rlcore.engines.native.pages import PAGE
from rlcore.engines.native.scheduler import Branch
from rlcore.models.attention import TreeLayout
from rlcore.models.layout import Attention, Layout
from rlcore.models.policy import Policy
from rlcore.models.recurrent import Mixer
from rlcore.models.tree import PrefixTree


def prefill(
    policy: Policy, cache: Cache, admitted: Sequence[tuple[Branch, int]], is_recurrent: bool
) -> Tensor:
    """Compute what the cache lacks of each branch. Returns the last tokens' states [branches, width]."""
    tree = PrefixTree.of([tuple(branch.tokens) for branch, _ in admitted])
    lacking = {node for (_, cached), path in zip(admitted, tree.paths, strict=True) for node in path[cached:]}
    nodes = list(range(len(tree))) if is_recurrent else sorted(lacking)
    places = {node: place for place, node in enumerate(nodes)}
    layout = _Prefill(cache, admitted, tree, places, policy.device)
    hidden = policy.hidden([tree.tokens[n] for n in nodes], [tree.depths[n] for n in nodes], layout)
    return hidden[[places[path[-1]] for path in tree.paths]]


class _Prefill(Layout):
    def __init__(
        self,
        cache: Cache,
        admitted: Sequence[tuple[Branch, int]],
        tree: PrefixTree,
        places: dict[int, int],  # of the nodes that are computed, in the pass
        device: torch.device,
    ) -> None:
        self._cache, self._layers, self._paths, self._device = cache, iter(cache.layers), tree.paths, device
        self._states = [branch.state for branch, _ in admitted]
        runs = [list(run) for _, run in groupby(places, key=lambda node: node - places[node])]
        self._tree = TreeLayout(tree, device, [range(run[0], run[-1] + 1) for run in runs])
        # Where two prompts part within a page, the tokens before that are written to the pages of both.
        writes, pages = [], [0] * len(tree)
        for (branch, cached), path in zip(admitted, tree.paths, strict=True):
            for depth, node in enumerate(path):
                pages[node] = branch.pages[depth // PAGE]
                if depth >= cached:
                    writes.append((places[node], pages[node], depth % PAGE))
        self._written, self._pages, self._offsets = torch.tensor(writes, device=device).T
        self._reads = None
        if len(places) < len(tree):
            self._reads = torch.tensor(pages, device=device), torch.tensor(tree.depths, device=device) % PAGE

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        layer = next(self._layers)
        layer.write(self._pages, self._offsets, key[:, self._written], value[:, self._written])
        if self._reads:
            key, value = layer.read(*self._reads)
        return self._tree.attend(query, key, value, attention)

    def mix(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        """Each prompt is read whole, padded on the left so that all end together."""
        batches = defaultdict(list)
        for path, state in zip(self._paths, self._states, strict=True):
            batches[len(path).bit_length() if mixer.pads_left else len(path)].append((path, state))
        outputs = torch.empty_like(hidden)
        for batch in batches.values():
            width = max(len(path) for path, _ in batch)
            nodes = torch.tensor(
                [[-1] * (width - len(path)) + path for path, _ in batch], device=self._device
            )
            is_token = nodes >= 0
            output, last = mixer.run(hidden[nodes], mask=is_token if mixer.pads_left else None)
            outputs[nodes[is_token]] = output[is_token].to(outputs.dtype)
            self._cache.write_state(
                mixer, torch.tensor([state for _, state in batch], device=self._device), last
            )
        return outputs
