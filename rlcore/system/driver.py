"""Whether the installed PyTorch can use this machine's NVIDIA driver. Finding out does not import torch."""

import re
import runpy
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distribution

from rlcore.system.gpus import PATIENCE_SECONDS, nvidia_smi

# The first driver of each major version of CUDA. It also runs what was built for a later minor one.
_FIRST_DRIVER = {11: 450, 12: 525, 13: 580}
BUILDS = "https://pytorch.org/get-started/locally/"


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver. A figure is None where nvidia-smi does not give it."""

    version: str | None = None
    cuda: str | None = None  # the newest that it runs, which a forward-compatibility package raises


def read_driver(patience: float = PATIENCE_SECONDS) -> Driver:
    with suppress(OSError, subprocess.TimeoutExpired):  # `read_gpus` says what is wrong with nvidia-smi
        header = nvidia_smi(patience).stdout
        found = (re.search(rf"{name} Version *: (\d[\d.]*)", header) for name in ("Driver", "CUDA"))
        return Driver(*(each and each[1] for each in found))
    return Driver()


def torch_cuda() -> str | None:
    """The version of CUDA that PyTorch was built for, or None if it was built without."""
    return runpy.run_path(str(distribution("torch").locate_file("torch/version.py")))["cuda"]


def driver_mismatch(driver: Driver, built_for: str | None) -> str | None:
    """Why a PyTorch that was built for that CUDA cannot use the driver's GPUs, and the fix."""
    if built_for is None:
        cuda = f"CUDA {_major(driver.cuda)} or earlier" if driver.cuda else "CUDA"
        return (
            "The machine has an NVIDIA GPU, but the installed PyTorch was built without CUDA. "
            f"Install a build for {cuda}, from {BUILDS}."
        )
    if driver.cuda is None or _major(driver.cuda) >= _major(built_for):
        return None
    first = _FIRST_DRIVER.get(_major(built_for))
    needed = f"NVIDIA driver {first} or later" if first else f"an NVIDIA driver for CUDA {_major(built_for)}"
    return (
        f"The installed PyTorch was built for CUDA {built_for}, which needs {needed}, and the machine's "
        f"driver{f', {driver.version},' if driver.version else ''} runs only CUDA {driver.cuda}. "
        f"Upgrade the driver, or install a build of PyTorch for CUDA {_major(driver.cuda)}, from {BUILDS}."
    )


def _major(version: str) -> int:
    return int(version.partition(".")[0])
