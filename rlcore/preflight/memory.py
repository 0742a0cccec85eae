"""Checks that the model fits in memory, and says what would make it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.config.schema import LoraConfig
from rlcore.kinds import kind_of
from rlcore.models.qlora import quantised_as
from rlcore.preflight.findings import Finding
from rlcore.preflight.footprint import Placement, Shape, memory_bytes, weight_bytes
from rlcore.preflight.hardware import launched_ranks, placement_of
from rlcore.preflight.machine import Machine
from rlcore.preflight.shape import read_shape

_USABLE = 0.9  # of the memory
_GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_SUGGESTED_RANK = 16


def check_memory(config: RunConfig, folder: Path, machine: Machine, taken: int = 0) -> Iterator[Finding]:
    """Checks that the model fits, and says how many GPUs, or whether LoRA, would make it.

    `folder` is a whole model's: an adapter adds little to its base. Other models have `taken` bytes.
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
    doing += " in NF4" * (config.model.quantize == "nf4")
    other = "teacher, with any reward model," if config.has_teacher else "reward model"
    beside = f", and the {other} takes {taken / 1e9:,.1f} GB of it" if taken else ""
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


def _quantising(
    config: RunConfig, shape: Shape, placement: Placement, room: float, adapts: bool
) -> list[str]:
    """The advice to quantise, if the run would then fit. With `adapts`, the config's rank is advice too."""
    quantised = quantised_as(config, "nf4")
    placement = replace(placement, engine="none" if placement.engine == "none" else "native")
    if config.model.quantize == "nf4" or not _fits(quantised, shape, placement, room):
        return []
    how = "model.quantize = nf4" + f" with lora.rank = {config.lora.rank}" * adapts
    how += ", on the native engine," * config.engine.demands_vllm
    needed = memory_bytes(quantised, shape, placement) / 1e9
    return [f"{'use QLoRA' if config.steps else 'quantise it'} ({how} needs about {needed:,.0f} GB)"]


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
    if not (may_adapt and _fits(adapted, shape, placement, room)):  # which loses no precision
        ways += _quantising(adapted if may_adapt else config, shape, placement, room, may_adapt)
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
