"""What a machine has to offer a run. Finding out needs no torch, so a worker can report it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import psutil

from rlcore.engines.vllm.settings import read_settings
from rlcore.errors import UserError
from rlcore.models.qlora import EXTRA, has_bitsandbytes
from rlcore.monitoring.trackers.listener import absent_trackers
from rlcore.system.compiler import missing_compiler
from rlcore.system.driver import driver_mismatch, read_driver, torch_cuda
from rlcore.system.gpus import Gpu, read_gpus
from rlcore.verifiers.registry import unavailable_verifiers


@dataclass(frozen=True)
class Machine:
    """The memory, GPUs, engines and verifiers that one machine has."""

    memory: int  # bytes
    gpu_memory: int  # of its first visible NVIDIA GPU; 0 when there is none
    lacks: dict[str, str]  # why a verifier, a tracker or bitsandbytes cannot run here, by its name
    gpus: int = 0  # how many are visible
    vllm: bool = False  # whether it is installed
    vllm_servers: int = 0  # how many are configured
    sliced: bool = False  # whether its GPUs are all MIG slices
    driver_mismatch: str | None = None  # why its PyTorch cannot use its GPUs, and the fix
    missing_compiler: str | None = None  # why nothing can be compiled for its GPUs, and the fix

    def with_gpus(self, gpus: Sequence[Gpu]) -> "Machine":
        # A GPU that shares the machine's memory reports none of its own.
        memory = (gpus[0].memory or self.memory) if gpus else 0
        sliced = bool(gpus) and all(gpu.is_slice for gpu in gpus)
        return replace(self, gpus=len(gpus), gpu_memory=memory, sliced=sliced)


def this_machine(gpus: Sequence[Gpu] | None = None) -> Machine:
    """`gpus` spares asking nvidia-smi, for a caller that already has."""
    absent = [*absent_trackers(), *[EXTRA] * (not has_bitsandbytes())]
    lacks = unavailable_verifiers() | dict.fromkeys(absent, "It is not installed.")
    machine = Machine(_memory(), 0, lacks, vllm=find_spec("vllm") is not None, vllm_servers=_vllm_servers())
    if not (gpus := read_gpus().gpus if gpus is None else gpus):
        return machine
    mismatch = driver_mismatch(read_driver(), torch_cuda())
    return replace(machine.with_gpus(gpus), driver_mismatch=mismatch, missing_compiler=missing_compiler())


def _memory() -> int:
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit, or the word "max"
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _vllm_servers() -> int:
    with suppress(UserError):  # a run that asks for one is told what is wrong
        return len(read_settings().urls)
    return 0
