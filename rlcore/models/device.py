"""Chooses a run's device, and sets PyTorch up so that the plain path works on it."""

import torch

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.system.torchrun import under_torchrun


def choose_device(config: RunConfig) -> tuple[torch.device, torch.dtype]:
    """The device, and the dtype to compute in. bfloat16 is many times slower on most CPUs."""
    has_mps = torch.backends.mps.is_available() and not under_torchrun()
    available = {"cuda": torch.cuda.is_available(), "mps": has_mps, "cpu": True}
    name = next(name for name in available if available[name]) if config.device == "auto" else config.device
    if not available[name] and config.hardware.gpus:
        raise UserError(
            "PyTorch finds no GPU on this machine. Run it on one that has, or leave this empty.",
            "hardware.gpus",
        )
    if not available[name]:
        raise UserError(
            f"PyTorch finds no {name.upper()} device on this machine. Use auto or cpu.", "model.device"
        )
    if config.model.dtype != "auto":
        return torch.device(name), getattr(torch, config.model.dtype)
    fast_bfloat16 = name == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.device(name), torch.bfloat16 if fast_bfloat16 else torch.float32
