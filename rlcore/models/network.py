"""What a policy and a reward model have in common: a transformers model, and its repeated layers."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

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


def layers_of(model: Any) -> list[torch.nn.Module]:
    named = model._no_split_modules or ()
    blocks = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, GradientCheckpointingLayer) or type(module).__name__ in named
    }
    return [
        block for name, block in blocks.items() if not any(name.startswith(f"{outer}.") for outer in blocks)
    ]


def checkpoint_layers(model: Any) -> bool:
    """Turn on gradient checkpointing, if the model has layers. transformers' switch would add dropout."""
    layers = layers_of(model)
    for layer in layers:
        layer.forward = partial(_recomputed, layer.forward)
    return bool(layers)


def _recomputed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, preserve_rng_state=False)
