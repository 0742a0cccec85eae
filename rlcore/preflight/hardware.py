"""Checks that the machine has the GPUs, the engine and the memory that a run needs."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.config.schema import LoraConfig
from rlcore.engines.vllm.obstacles import NEEDS_COMPILER, NEEDS_WHOLE_GPU
from rlcore.kinds import kind_of
from rlcore.preflight.findings import Finding
from rlcore.preflight.footprint import Placement, memory_bytes, weight_bytes
from rlcore.preflight.machine import Machine
from rlcore.preflight.shape import Shape, read_shape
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
    if kind.uses("engine"):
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


_USABLE = 0.9  # of the memory
_GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_SUGGESTED_RANK = 16


def check_memory(config: RunConfig, folder: Path, machine: Machine, taken: int = 0) -> Iterator[Finding]:
    """Checks that the model fits, and says how many GPUs, or whether LoRA, would make it.

    `folder` is a whole model's: an adapter adds little to its base. Reward models have `taken` bytes.
    """
    placement = placement_of(config, machine)
    try:
        shape = read_shape(folder)
    except (OSError, ValueError, TypeError):  # loading the model says what is wrong with its config
        return
    # Ranks on the CPU share the machine's memory.
    sharing = 1 if placement.on_gpu else launched_ranks("LOCAL_WORLD_SIZE") or placement.ranks
    memory = machine.gpu_memory if placement.on_gpu else machine.memory
    room = memory - taken
    if not memory or _fits(config, shape, placement, room / sharing):  # the lack of a GPU has its own finding
        return
    doing = f"Training it{' with LoRA' * bool(config.lora.rank)}" if config.steps else "Evaluating it"
    beside = f", and the reward model takes {taken / 1e9:,.1f} GB of it" if taken else ""
    each = f" on each of {placement.ranks} GPUs" if placement.on_gpu and placement.ranks > 1 else ""
    yield Finding(
        "error" if sharing * weight_bytes(config, shape, placement) > room else "warning",
        "model_too_large",
        f"The model has about {shape.parameters / 1e9:,.1f} billion parameters. {doing} needs about "
        f"{sharing * memory_bytes(config, shape, placement) / 1e9:,.0f} GB{each}, and "
        f"{'a GPU' if placement.on_gpu else 'the machine'} has {memory / 1e9:,.0f} GB of memory{beside}.",
        _fix(config, shape, placement, room / sharing),
        "model.name",
    )


def _fewest_gpus(config: RunConfig, shape: Shape, placement: Placement, room: float) -> str:
    """The fewest GPUs that would hold the run, in words. It is empty if no number of them is enough."""
    for count in _GPU_COUNTS if placement.on_gpu else ():
        if _fits(config, shape, replace(placement, ranks=count), room):
            how = "hardware.gpus" if count <= 8 else "over several machines, under torchrun"
            return f"{count} such GPU{'s' * (count > 1)} ({how})"
    return ""


def _fits(config: RunConfig, shape: Shape, placement: Placement, room: float) -> bool:
    return memory_bytes(config, shape, placement) <= _USABLE * room


def _fix(config: RunConfig, shape: Shape, placement: Placement, room: float) -> str:
    """The changes that would each make the run fit, as a sentence."""
    ways = []
    adapted = config.model_copy(update={"lora": LoraConfig(rank=_SUGGESTED_RANK)})
    may_adapt = kind_of(config).uses("lora") and not config.lora.rank
    if may_adapt and _fits(adapted, shape, placement, room):
        needed = memory_bytes(adapted, shape, placement) / 1e9
        ways.append(f"use LoRA (lora.rank = {_SUGGESTED_RANK} needs about {needed:,.0f} GB)")
    elif may_adapt and (gpus := _fewest_gpus(adapted, shape, placement, room)):
        ways.append(f"use LoRA (lora.rank = {_SUGGESTED_RANK}) on {gpus}")
    if gpus := _fewest_gpus(config, shape, placement, room):
        ways.append(f"ask for {gpus}")
    if placement.engine == "vllm" and _fits(config, shape, replace(placement, engine="native"), room):
        ways.append("set engine.kind to native")
    unreferenced = config.model_copy(
        update={"algorithm": config.algorithm.model_copy(update={"kl_weight": 0})}
    )
    if _fits(unreferenced, shape, placement, room):
        ways.append("set the KL weight to 0")
    fix = ", ".join(ways or ["use a machine with more memory"])
    return f"{fix[0].upper()}{fix[1:]}, or choose a smaller model."
