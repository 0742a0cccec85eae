"""Two changes to transformers, for models whose weights are in float32 and whose passes are autocast."""

import torch
from torch import Tensor
from transformers.integrations import hub_kernels, moe

_grouped_mm = moe._grouped_mm


def patch_transformers() -> None:
    # It calls the kernels of flash-linear-attention, causal-conv1d and mamba-ssm whenever they are installed,
    # but they take neither a CPU nor float32, in which every model is checked as it loads. This is the one
    # question that it asks before it takes its own PyTorch code instead.
    hub_kernels.is_torchdynamo_exporting = lambda: not torch.is_autocast_enabled("cuda")
    moe._grouped_mm = _autocast_grouped_mm


def _autocast_grouped_mm(states: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    """Autocast does not know the product of a layer's experts, which would be left in float32."""
    if torch.is_autocast_enabled(weight.device.type):
        weight = weight.to(torch.get_autocast_dtype(weight.device.type))
    return _grouped_mm(states, weight, offs)
