"""Chooses a run's device, and sets PyTorch up so that the plain path works on it."""

import os
import re
from collections.abc import Sequence
from functools import cache

import torch

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.system.driver import BUILDS, driver_mismatch, read_driver
from rlcore.system.gpus import VISIBLE, read_gpus
from rlcore.system.torchrun import under_torchrun


def choose_device(config: RunConfig) -> tuple[torch.device, torch.dtype]:
    """The device, and the dtype to compute in. Choosing CUDA also sets this process up for it.

    `auto` never falls back to the CPU from a GPU that PyTorch cannot use.
    """
    name = _device_name(config)
    if name == "cuda":
        set_up_cuda()
    if config.model.dtype != "auto":
        return torch.device(name), getattr(torch, config.model.dtype)
    # bfloat16 is many times slower on most CPUs.
    fast_bfloat16 = name == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.device(name), torch.bfloat16 if fast_bfloat16 else torch.float32


@cache
def set_up_cuda() -> None:
    """Keep this process, and vLLM in it, to the CUDA kernels that need no compiler and no planning."""
    # PyTorch sends some operations to kernels that it compiles on first use. One is the outer product in
    # every rotary embedding, for which Triton needs a C compiler. Our own kernels are not affected.
    if python_native := getattr(torch.backends, "python_native", None):  # torch 2.11 has no such kernels
        python_native.disable_dispatch_keys("CUDA")
    # cuDNN plans attention afresh for each shape, and a step has dozens of new ones.
    torch.backends.cuda.enable_cudnn_sdp(False)


def forget_shapes(device: torch.device) -> None:
    """Free the graphs that MPS has compiled. It keeps one for every shape, and ours seldom come twice."""
    if device.type == "mps":
        torch.mps.empty_cache()


def missing_kernels(gpu: str, capability: tuple[int, int], built: Sequence[str]) -> str | None:
    """Why a PyTorch with kernels for these architectures has none for the GPU, and the fix."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built)):
        # Machine code runs on later GPUs of its generation, and PTX on all later ones.
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return None
    return (
        f"The installed PyTorch has no kernels for the {gpu}, which is sm_{capability[0]}{capability[1]}: it "
        f"was built for {', '.join(built)}. Install a build for this GPU, from {BUILDS}."
    )


def _device_name(config: RunConfig) -> str:
    if config.device in ("auto", "cuda") and (fault := _gpu_fault()):
        if config.hardware.gpus:
            raise UserError(fault, "hardware.gpus")
        raise UserError(
            f"{fault} To use the CPU instead, set this to cpu, or {VISIBLE} to -1.", "model.device"
        )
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
    return name


def _gpu_fault() -> str | None:
    """Why PyTorch cannot use an NVIDIA GPU that this process has been given. None also if it has none."""
    if torch.version.cuda and torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        return missing_kernels(gpu.name, (gpu.major, gpu.minor), torch.cuda.get_arch_list())
    if torch.cuda.is_available():  # AMD's GPUs go by the same name
        return None
    reading = read_gpus()
    if not reading.gpus:
        # nvidia-smi also fails where it is installed with no GPU. But a worker names the one that it holds.
        is_held = os.environ.get(VISIBLE, "").startswith(("GPU-", "MIG-"))
        return f"The run's GPU cannot be read. {reading.problem}" if reading.problem and is_held else None
    return driver_mismatch(read_driver(), torch.version.cuda) or (
        f"nvidia-smi shows the {reading.gpus[0].name}, but CUDA does not start ({_cuda_error()}). After a "
        "driver update, restart the machine. In a container, see that it is given the GPU for computing."
    )


def _cuda_error() -> str:
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return "it finds no device"
