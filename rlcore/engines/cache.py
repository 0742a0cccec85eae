"""The key-value cache of sampling, which holds a shared prefix once.

A row attends to three stretches: what all the prompts share, the rest of its own prompt, and its
completion so far. Each is stored at its own level, and one softmax joins their scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlcore.models.attention import TreeLayout
from rlcore.models.tree import PrefixTree, common_length


@dataclass
class _Store:
    """One layer's keys, or its values."""

    common: Tensor  # [kv heads, common tokens, dim]
    prompts: Tensor  # [kv heads, prompts, longest rest, dim]
    rows: Tensor  # [kv heads, rows, token limit, dim]


class Cache:
    """Fill it with a forward pass over the prompts' tree; then call `advance` before each pass."""

    def __init__(
        self, tree: PrefixTree, samples: Sequence[int], max_tokens: int, device: torch.device
    ) -> None:
        self._device, self._max_tokens = device, max_tokens
        self._prefill = TreeLayout(tree, device)
        self._layers: dict[object, tuple[_Store, _Store]] = {}
        self._length = 0  # completion tokens held

        self._common = common_length(tuple(min(tree.paths)), tuple(max(tree.paths)))
        rests = [path[self._common :] for path in tree.paths]
        longest = max(map(len, rests))
        self._rest_nodes = self._tensor([rest + [0] * (longest - len(rest)) for rest in rests])
        self._padding = torch.arange(longest, device=device) >= self._tensor([len(r) for r in rests])[:, None]

        # For attention to their prompts, rows are laid out in a grid of prompts by samples.
        self._grid = (len(samples), max(samples))
        self._cells = self._tensor(
            [p * max(samples) + s for p, count in enumerate(samples) for s in range(count)]
        )
        self._rows = list(range(sum(samples)))  # those that still have room in the cache

    def advance(self, positions: dict[int, int]) -> None:
        """Prepare to add a token to each live row. `positions` gives its index in the forward pass."""
        if len(positions) <= len(self._rows) // 2:
            self._keep([index for index, row in enumerate(self._rows) if row in positions])
        # Until it is dropped, a finished row follows position 0 and its output goes unread.
        self._position_of = self._tensor([positions.get(row, 0) for row in self._rows])
        leaders = {positions[row]: index for index, row in enumerate(self._rows) if row in positions}
        self._leaders = self._tensor([leaders[position] for position in range(len(leaders))])
        self._hidden_keys = self._padding[self._cells // self._grid[1]][None, :, None, :]
        self._length += 1

    def attend(self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if self._length == 0:
            self._layers[layer] = (self._store(key.to(value.dtype)), self._store(value))
            return self._prefill.attend(layer, query, key, value, scale)
        keys, values = self._layers[layer]
        keys.rows[:, :, self._length - 1] = key[:, self._position_of]
        values.rows[:, :, self._length - 1] = value[:, self._position_of]
        # [kv heads, rows, heads that share one, dim]
        q = (query * scale).unflatten(0, (len(key), -1)).transpose(1, 2)[:, self._position_of]
        scores = [
            self._times_common(q, keys.common.mT),
            self._times_prompts(q, keys.prompts.mT).masked_fill(self._hidden_keys, -torch.inf),
            q @ keys.rows[:, :, : self._length].mT,
        ]
        weights = torch.cat(scores, dim=-1).softmax(-1, dtype=torch.float32)
        common, prompt, own = weights.split([part.shape[-1] for part in scores], dim=-1)
        output = (
            self._times_common(common, values.common)
            + self._times_prompts(prompt, values.prompts)
            + own @ values.rows[:, :, : self._length]
        )
        return output[:, self._leaders].transpose(1, 2).flatten(0, 1)

    def _times_common(self, rows: Tensor, matrix: Tensor) -> Tensor:
        return (rows.flatten(1, 2) @ matrix).unflatten(1, rows.shape[1:3])

    def _times_prompts(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Each row [kv heads, rows, n, a] times its own prompt's matrix [kv heads, prompts, a, b]."""
        (heads, _, n, a), (prompts, samples) = rows.shape, self._grid
        grid = rows.new_zeros(heads, prompts * samples, n, a)
        grid[:, self._cells] = rows
        product = grid.view(heads, prompts, samples * n, a) @ matrices
        return product.view(heads, prompts * samples, n, matrices.shape[-1])[:, self._cells]

    def _store(self, states: Tensor) -> _Store:
        heads, _, dim = states.shape
        rows = states.new_empty(heads, len(self._rows), self._max_tokens, dim)
        return _Store(states[:, : self._common].clone(), states[:, self._rest_nodes].contiguous(), rows)

    def _keep(self, indices: list[int]) -> None:
        kept = self._tensor(indices)
        self._rows, self._cells = [self._rows[index] for index in indices], self._cells[kept]
        for stores in self._layers.values():
            for store in stores:
                heads, _, limit, dim = store.rows.shape
                rows = store.rows.new_empty(heads, len(indices), limit, dim)
                rows[:, :, : self._length] = store.rows[:, kept, : self._length]
                store.rows = rows

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)
