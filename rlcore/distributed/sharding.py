"""Spreads a model's weights, and with them its gradients and optimizer state, over the ranks: FSDP2."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method

from rlcore.distributed.world import World
from rlcore.models.layers import layers_of
from rlcore.models.network import N
from rlcore.system.torchrun import place_on_machine

T = TypeVar("T")
_LOADING_FACTOR = (
    4  # of a 16-bit model's files: a float32 model, and a copy to sample from or the files' pages
)


def shard_network(network: N, device: torch.device) -> N:
    """From the CPU, a layer at a time, so that no device ever holds the whole model."""
    model = network.model
    options: dict[str, Any] = {
        "mesh": DeviceMesh.from_group(torch.distributed.group.WORLD, device.type),  # type: ignore[arg-type]
        "reshard_after_forward": True,
        # Weights travel in the compute dtype, and gradients are summed in float32.
        "mp_policy": MixedPrecisionPolicy(network.compute_dtype, torch.float32, cast_forward_inputs=False),
    }
    for module in (*layers_of(model), model):
        fully_shard(module, **options)
    model.run_gathered = lambda function: function()
    register_fsdp_forward_method(model, "run_gathered")
    return replace(network, inside=model.run_gathered)


def take_turns(world: World, base: Path, load: Callable[[], T]) -> T:
    """Each rank loads the whole model before it keeps its part, so as few at once as memory demands."""
    size = _LOADING_FACTOR * sum(file.stat().st_size for file in base.glob("*model*.*"))
    at_once = max(1, min(world.gather(psutil.virtual_memory().available // size)))
    turn = place_on_machine()[0] // at_once
    for current in range(max(world.gather(turn)) + 1):
        if current == turn:
            loaded = load()
        world.gather(None)
    return loaded
