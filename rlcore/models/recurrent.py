"""Linear attention, Mamba and convolution layers on a prefix tree.

transformers calls such a layer a mixer. It reads tokens in order and carries a state, so a tree is given
to it as a series of unbranched segments, each starting from the state in which its parent ended.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from rlcore.models.layout import CURRENT
from rlcore.models.tree import PrefixTree

State = dict[tuple[str, int], Tensor]  # each of a mixer's states, [rows, ...]

_CACHE_ARGUMENTS = ("cache_params", "past_key_values")
# A call costs more than computing a few tokens twice, so a shorter stem is repeated in its branches.
_SHORTEST_STEM = 16
_TOLERANCE = 1e-3  # of the largest value, in float32
_ONE_TOKEN_TOLERANCE = 0.05  # transformers' Mamba2 does not clamp its time step when it reads a single token


class Mixer:
    """Takes the place of a recurrent layer's forward method."""

    def __init__(self, forward: Callable[..., Tensor], cache_argument: str) -> None:
        self._forward, self._cache_argument = forward, cache_argument
        self.continues = False  # whether it can start from a state and read several tokens
        self.pads_left = False  # whether masked tokens at the start leave its state untouched
        self.state_bytes = 0  # of one row

    @torch.compiler.disable
    def __call__(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (layout := CURRENT.get()) is None:
            return self._forward(hidden_states, *args, **kwargs)
        return layout.mix(self, hidden_states[0])[None]

    def run(
        self, hidden: Tensor, state: State | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """The output for [rows, tokens, width], and the state after it. One token may overwrite `state`."""
        cache = _Cache(state or {})
        return self._forward(hidden, attention_mask=mask, **{self._cache_argument: cache}), cache.state

    def examine(self, hidden: Tensor) -> None:
        """Find out what the layer can do, from its real input [tokens, width]."""
        whole, last = self.run(hidden[None])
        self.state_bytes = sum(value.nbytes for value in last.values())

        def agrees(output: Tensor, state: State, tolerance: float = _TOLERANCE) -> bool:
            pairs = [(output, whole[:, -output.shape[1] :]), *((state[name], last[name]) for name in last)]
            return all(bool((a - b).abs().max() <= tolerance * b.abs().max()) for a, b in pairs)

        def resumed(start: int) -> tuple[Tensor, State]:
            return self.run(hidden[None, start:], self.run(hidden[None, :start])[1])

        if not agrees(*resumed(-1), _ONE_TOKEN_TOLERANCE):
            raise NotImplementedError("its recurrent layers cannot go on from a state")
        self.continues = agrees(*resumed(-2))
        mask = torch.arange(-2, len(hidden), device=hidden.device)[None] >= 0
        output, state = self.run(torch.cat([hidden[:2], hidden])[None], mask=mask)
        self.pads_left = agrees(output[:, 2:], state)


def install_mixers(model: torch.nn.Module) -> None:
    """Give each recurrent layer a `Mixer`. Outside a layout's pass, the layer works as it did."""
    for module in model.modules():
        if not isinstance(module.forward, Mixer) and any(
            isinstance(child, torch.nn.Conv1d) for child in module.children()
        ):
            arguments = inspect.signature(module.forward).parameters
            if name := next((name for name in _CACHE_ARGUMENTS if name in arguments), None):
                module.forward = Mixer(module.forward, name)


class _Cache:
    """What a mixer asks of transformers' cache. The real one writes in place, which autograd forbids."""

    record_past = False

    def __init__(self, state: State) -> None:
        self._has_state = bool(state)
        self.conv_states = {index: value for (kind, index), value in state.items() if kind == "conv"}
        self.recurrent_states = {index: value for (kind, index), value in state.items() if kind != "conv"}

    @property
    def state(self) -> State:
        kinds = (("conv", self.conv_states), ("recurrent", self.recurrent_states))
        return {(kind, index): value for kind, values in kinds for index, value in values.items()}

    @property
    def layers(self) -> Self:
        return self

    def __getitem__(self, layer_idx: int) -> Self:
        return self

    def has_previous_state(self, layer_idx: int | None = None, state_idx: int | None = None) -> bool:
        return self._has_state

    def update_conv_state(
        self, new: Tensor, layer_idx: int, state_idx: int = 0, *, conv_kernel_size: int
    ) -> Tensor:
        before = self.conv_states.get(state_idx, new.new_zeros(*new.shape[:-1], conv_kernel_size))
        joined = torch.cat([before, new], dim=-1)
        self.conv_states[state_idx] = joined[..., -conv_kernel_size:].contiguous()
        return joined

    def update_recurrent_state(self, new: Tensor, layer_idx: int, state_idx: int = 0) -> Tensor:
        self.recurrent_states[state_idx] = new
        return new


@dataclass(frozen=True)
class _Segment:
    nodes: list[int]
    parent: int | None  # the segment whose state it starts from
    level: int
    is_stem: bool  # others start from its state


class Schedule:
    """The calls that take a mixer over a tree. One that cannot go on from a state reads each path whole."""

    def __init__(self, tree: PrefixTree, continues: bool, device: torch.device) -> None:
        self._segments = _segments(tree, continues)
        # Padding would spoil a stem's last state, so only stems of one length go together. The others go
        # last, padded to at most twice their length.
        batches: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, each in enumerate(self._segments):
            size = len(each.nodes)
            key = (0, each.level, size) if each.is_stem else (1, each.level > 0, max(size, 16).bit_length())
            batches[key].append(index)
        self._batches: list[tuple[list[int], Tensor]] = []
        places, count = [0] * len(tree), 0  # where each node's output is among all the calls'
        for _, members in sorted(batches.items()):
            rows = [self._segments[index].nodes for index in members]
            width = max(2, *map(len, rows))  # for one token, a mixer would write to its state in place
            for row in rows:
                for place, node in enumerate(row, count):
                    places[node] = place
                count += width
            padded = [row + [0] * (width - len(row)) for row in rows]
            self._batches.append((members, torch.tensor(padded, device=device)))
        self._places = torch.tensor(places, device=device)

    def run(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        outputs, ends = [], dict[int, State]()
        for members, nodes in self._batches:
            parents = [parent for index in members if (parent := self._segments[index].parent) is not None]
            inputs = hidden.index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
            output, state = mixer.run(inputs, _stacked([ends[parent] for parent in parents]))
            outputs.append(output.flatten(0, 1))
            if self._segments[members[0]].is_stem:
                rows = zip(*(value.unbind() for value in state.values()), strict=True)
                ends |= {i: dict(zip(state, row, strict=True)) for i, row in zip(members, rows, strict=True)}
        return torch.cat(outputs).index_select(0, self._places)


def _stacked(rows: Sequence[State]) -> State:
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]} if rows else {}


def _segments(tree: PrefixTree, continues: bool) -> list[_Segment]:
    def children(first: int, end: int) -> list[int]:
        found = []
        while first < end:
            found.append(first)
            first = tree.ends[first]
        return found

    segments: list[_Segment] = []
    todo: list[tuple[int, list[int], int | None]] = [(root, [], None) for root in children(0, len(tree))]
    while todo:
        start, repeated, parent = todo.pop()
        stop, end = start + 1, tree.ends[start]
        while stop < end and tree.ends[stop] == end:  # an only child
            stop += 1
        nodes, below = [*repeated, *range(start, stop)], children(stop, end)
        if below and not (continues and len(nodes) >= _SHORTEST_STEM):
            todo += [(child, nodes, parent) for child in below]
            continue
        todo += [(child, [], len(segments)) for child in below]
        segments.append(
            _Segment(nodes, parent, 0 if parent is None else segments[parent].level + 1, bool(below))
        )
    return segments
