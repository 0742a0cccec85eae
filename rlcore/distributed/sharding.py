"""Spreads a model's weights, and with them its gradients and optimizer state, over the ranks: FSDP2."""

from dataclasses import replace
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method

from rlcore.models.network import N, layers_of


def shard_network(network: N, device: torch.device) -> N:
    """Shard the network from the CPU a layer at a time, so that no device ever holds the whole of it."""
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
