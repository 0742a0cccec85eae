"""Checks that the machine has the GPUs and the engine that a run needs."""

import os
from collections.abc import Iterator

from rlcore.config import RunConfig
from rlcore.engines.vllm.obstacles import NEEDS_COMPILER, NEEDS_WHOLE_GPU
from rlcore.kinds import kind_of
from rlcore.preflight.findings import Finding
from rlcore.preflight.footprint import Placement
from rlcore.preflight.machine import Machine
from rlcore.system.torchrun import under_torchrun
from rlcore.units import counted

_FOR_THE_CPU = {"hardware.gpus": "Leave hardware.gpus empty", "model.device": "Set model.device to auto"}


def launched_ranks(variable: str = "WORLD_SIZE") -> int:
    """The ranks of the torchrun job that this process is in, or 0."""
    return int(os.environ.get(variable, "0")) if under_torchrun() else 0


def placement_of(config: RunConfig, machine: Machine) -> Placement:
    """What the run would choose on this machine. A GPU is taken to support bfloat16."""
    on_gpu = config.device == "cuda" or (config.device == "auto" and machine.gpu_memory > 0)
    starts_vllm = machine.vllm and not (machine.missing_compiler or machine.sliced)
    suits_vllm = on_gpu and starts_vllm and config.model.dtype != "float32"
    engine = (
        "vllm" if config.engine.kind == "vllm" or (config.engine.kind == "auto" and suits_vllm) else "native"
    )
    if not kind_of(config).samples:
        engine = "none"
    elif config.model.quantize == "nf4":
        engine = "native"
    elif config.engine.mode == "server":
        engine = "vllm-server"
    return Placement(on_gpu, launched_ranks() or config.hardware.ranks, engine)


def gpus_wanted(config: RunConfig) -> int:
    return config.hardware.gpus or int(config.device == "cuda")


def check_hardware(config: RunConfig, machine: Machine, is_worker: bool) -> Iterator[Finding]:
    """Checks the GPUs, the engine and the ranks. With `is_worker`, the machine is the best live worker."""
    wanted, present = gpus_wanted(config), machine.gpus
    if wanted > present and not launched_ranks():  # torchrun has given each rank its own
        key = "hardware.gpus" if config.hardware.gpus else "model.device"
        if not is_worker:
            has, way = f"this machine has {present or 'none'}", "run it on a machine with enough"
        else:
            has = f"no live worker has {f'more than {present}' if present else 'any'}"
            way = "start it anyway, to wait in the queue for a worker with enough"
        less = f"Set {key} to {present}" if present else f"{_FOR_THE_CPU[key]} to use the CPU"
        message = f"The run asks for {wanted} NVIDIA GPU{'s' * (wanted > 1)}, and {has}."
        yield Finding("error", "too_few_gpus", message, f"{less}, or {way}.", key)
    kind, placement = kind_of(config), placement_of(config, machine)
    if placement.on_gpu and machine.driver_mismatch:
        cause, _, fix = machine.driver_mismatch.rpartition(". ")
        cause = f"{'The worker that would take the run cannot use its GPU. ' * is_worker}{cause}."
        if config.hardware.gpus:
            yield Finding("error", "gpu_unusable", cause, fix, "hardware.gpus")
        else:
            fix += " To use the CPU instead, set model.device to cpu."
            yield Finding("error", "gpu_unusable", cause, fix, "model.device")
    if kind.uses("engine") and not (config.model.quantize == "nf4" and config.engine.demands_vllm):
        yield from _check_engine(config, machine, is_worker)
    if (training := kind.training) and placement.engine != "vllm-server":
        ranks, size, unit = placement.ranks, training.batch_size(config), training.batch_unit
        if ranks > size:
            why = ". One rank samples all of a prompt's completions, so the others will wait."
            message = f"The run has {ranks} ranks and only {counted(size, unit)} a step"
            message += why if kind.samples else ", so some wait."
            fix = f"Take at least {ranks} {unit}s per step, or fewer ranks."
            yield Finding("warning", "idle_ranks", message, fix, training.batch_key)


def _check_engine(config: RunConfig, machine: Machine, is_worker: bool) -> Iterator[Finding]:
    where = "on the worker that would take the run" if is_worker else "here"
    placement = placement_of(config, machine)
    if config.engine.mode == "server" and not machine.vllm_servers:
        yield Finding(
            "error",
            "no_vllm_server",
            f"No vLLM server is configured {where}.",
            "Set ROLLSCOPE_VLLM_SERVERS to its address in the environment that Rollscope starts in "
            "(docs/scaling.md says how to start one), or set engine.mode to colocated.",
            "engine.mode",
        )
    elif config.engine.mode != "server" and config.engine.kind == "vllm" and not machine.vllm:
        yield Finding(
            "error",
            "vllm_missing",
            f"vLLM is not installed {where}.",
            "Install it with `scripts/setup --vllm`, which needs Linux and an NVIDIA GPU, or set "
            "engine.kind to auto.",
            "engine.kind",
        )
    elif placement.on_gpu and placement.engine == "vllm" and machine.sliced:
        fix = "Give the run a whole GPU, or set engine.kind to auto."
        yield Finding("error", "vllm_on_slice", NEEDS_WHOLE_GPU, fix, "engine.kind")
    elif placement.on_gpu and machine.missing_compiler:
        if placement.engine == "vllm":
            fix = f"{machine.missing_compiler} Or set engine.kind to auto."
            yield Finding("error", "no_compiler", NEEDS_COMPILER, fix, "engine.kind")
        else:
            message = f"No kernel can be compiled {where}, so the run will take slower paths on the GPU."
            yield Finding("warning", "no_compiler", message, machine.missing_compiler)
