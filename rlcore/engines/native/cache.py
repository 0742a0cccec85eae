"""The cache's tensors: each attention layer's pages of keys and values, and each recurrent layer's states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlcore.engines.native.pages import PAGE
from rlcore.models.policy import Policy
from rlcore.models.recurrent import Mixer, State


@dataclass
class LayerPages:
    """Keys lie transposed, so that scores, like outputs, are weighted sums of a page's rows."""

    keys: Tensor  # [pages, kv heads, dim, PAGE]
    values: Tensor  # [pages, kv heads, PAGE, dim]

    def write(self, pages: Tensor, offsets: Tensor, key: Tensor, value: Tensor) -> None:
        """Store [kv heads, tokens, dim], each token at an offset in a page."""
        self.keys[pages, :, :, offsets] = key.transpose(0, 1).to(self.keys.dtype)
        self.values[pages, :, offsets] = value.transpose(0, 1).to(self.values.dtype)

    def read(self, pages: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.keys[pages, :, :, offsets], self.values[pages, :, offsets]
        return keys.transpose(0, 1).to(values.dtype), values.transpose(0, 1)


class Cache:
    """It starts empty. Growing moves its tensors, which a CUDA graph must then be told of."""

    def __init__(self, policy: Policy, key_dtype: torch.dtype) -> None:
        self._device, self.dtype = policy.device, policy.compute_dtype
        self.layers = [
            LayerPages(
                torch.empty(0, each.keys, each.key_dim, PAGE, dtype=key_dtype, device=self._device),
                torch.empty(0, each.keys, PAGE, each.value_dim, dtype=self.dtype, device=self._device),
            )
            for each in policy.heads
        ]
        self.page_bytes = sum(each.shape[1:].numel() * each.itemsize for each in self._page_tensors())
        self._states: dict[Mixer, State] = {}
        self.page_room = self.state_room = 0  # the highest number that each has room for

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self._page_tensors(), *self._state_tensors()))

    def grow(self, pages: int, states: int) -> None:
        if pages > self.page_room:
            for layer in self.layers:
                layer.keys, layer.values = _grown(layer.keys, pages), _grown(layer.values, pages)
        if states > self.state_room:
            for state in self._states.values():
                state.update({name: _grown(value, states) for name, value in state.items()})
        self.page_room, self.state_room = max(pages, self.page_room), max(states, self.state_room)

    def copy(self, pages: Sequence[tuple[int, int]], states: Sequence[tuple[int, int]]) -> None:
        """Copy from the first of each pair to the second."""
        for pairs, tensors in ((pages, self._page_tensors()), (states, self._state_tensors())):
            if pairs:
                sources, targets = torch.tensor(list(zip(*pairs, strict=True)), device=self._device)
                for tensor in tensors:
                    tensor.index_copy_(0, targets, tensor.index_select(0, sources))

    def write_state(self, mixer: Mixer, places: Tensor, state: State) -> None:
        if mixer not in self._states:  # only now are its shapes known
            self._states[mixer] = {name: _grown(value[:0], self.state_room) for name, value in state.items()}
        for name, stored in self._states[mixer].items():
            stored.index_copy_(0, places, state[name].to(stored.dtype))

    def step(self, mixer: Mixer, places: Tensor, hidden: Tensor) -> Tensor:
        """Take a recurrent layer one token further in each row of [rows, width]."""
        before = {name: stored.index_select(0, places) for name, stored in self._states[mixer].items()}
        output, after = mixer.run(hidden[:, None], before)
        self.write_state(mixer, places, after)
        return output[:, 0]

    def _page_tensors(self) -> Iterator[Tensor]:
        return (tensor for layer in self.layers for tensor in (layer.keys, layer.values))

    def _state_tensors(self) -> Iterator[Tensor]:
        return (tensor for state in self._states.values() for tensor in state.values())


def _grown(tensor: Tensor, highest: int) -> Tensor:
    """The new part is left unwritten, so that a CPU takes its memory only as tokens come."""
    grown = tensor.new_empty(highest + 1, *tensor.shape[1:])
    grown[0] = 0  # which the rows that pad a batch read
    grown[: len(tensor)] = tensor
    return grown
