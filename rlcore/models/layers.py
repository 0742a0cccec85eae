"""A model's repeated blocks, which are what is sharded and what is computed again going backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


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
    """Says whether it found any. transformers' own switch needs training mode, which turns dropout on."""
    layers = layers_of(model)
    for layer in layers:
        layer.forward = partial(_recomputed, layer.forward)
    return bool(layers)


def _recomputed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, preserve_rng_state=False)
