"""What a policy and a reward model have in common: a transformers model, run on a prefix tree."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from rlcore.models.attention import Layout


@dataclass(frozen=True)
class Network:
    model: Any
    compute_dtype: torch.dtype = torch.float32
    unshared_because: str | None = None  # why the prefix tree does not fit this model
    # Calls a function that uses the model's parts, not its forward pass. A sharded model gathers them first.
    inside: Callable[[Callable[[], Any]], Any] = operator.call

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def shares_prefixes(self) -> bool:
        return self.unshared_because is None

    def autocast(self) -> AbstractContextManager[Any]:
        if self.compute_dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.compute_dtype)

    def tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self.device)

    def hidden(self, tokens: Sequence[int], positions: Sequence[int], layout: Layout) -> Tensor:
        """The last hidden states [tokens, width] of tokens that attend as `layout` says."""
        return self.model.base_model(
            input_ids=self.tensor([tokens]),
            position_ids=self.tensor([positions]),
            use_cache=False,
            tree_layout=layout,
        )[0][0]


N = TypeVar("N", bound=Network)
