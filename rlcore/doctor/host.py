"""The checks that load no model: versions, the driver, the compiler, the sandbox and the disks."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path

import psutil
from huggingface_hub import constants

from rlcore.doctor.checks import Check
from rlcore.preflight.machine import this_machine
from rlcore.system.compiler import missing_compiler
from rlcore.system.driver import driver_mismatch, read_driver, torch_cuda
from rlcore.system.gpus import VISIBLE, Reading, has_driver
from rlcore.system.home import home
from rlcore.units import counted
from rlcore.verifiers.registry import unavailable

_MODULES = ("torch", "triton", "transformers", "tokenizers", "peft", "vllm")
# By name, since any other variable might hold a secret.
_VARIABLES = (
    VISIBLE,
    "CUDA_DEVICE_ORDER",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "OMP_NUM_THREADS",
)
_LITTLE_DISK = 10e9  # full training checkpoints 12 bytes for each parameter


def check_versions() -> Iterator[Check]:
    installed = packages_distributions()
    names = ["rollscope", *(name for module in _MODULES for name in installed.get(module, ()))]
    versions = {"python": platform.python_version()} | {name: version(name) for name in names}
    yield Check("versions", "ok", ", ".join(map(" ".join, versions.items())), versions)


def check_system() -> Iterator[Check]:
    system, cores, memory = platform.platform(), psutil.cpu_count() or 1, this_machine(gpus=()).memory
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    said = [system, counted(cores, "core"), f"{memory / 1e9:,.0f} GB of memory"]
    facts = {"platform": system, "cores": cores, "memory": memory, "variables": variables}
    yield Check("system", "ok", ", ".join([*said, *map("=".join, variables.items())]), facts)


def check_gpus(reading: Reading) -> Iterator[Check]:
    if reading.problem:
        fix = "If this machine has an NVIDIA GPU, install its driver again or restart the machine."
        yield Check("driver", "warning", f"{reading.problem.rstrip('.')}. {fix}")
    if not reading.gpus:
        why = f"nvidia-smi and {VISIBLE} leave none" if has_driver() else "nvidia-smi is not installed"
        yield Check("GPUs", "off", f"No NVIDIA GPU: {why}.")
        return
    driver, built_for = read_driver(), torch_cuda()
    facts = {"version": driver.version, "cuda": driver.cuda, "torch_cuda": built_for}
    if mismatch := driver_mismatch(driver, built_for):
        yield Check("driver", "failed", mismatch, facts)
    else:
        found = f"{driver.version or 'An unknown version'}, for CUDA up to {driver.cuda or 'an unknown one'}"
        yield Check("driver", "ok", f"{found}. PyTorch was built for CUDA {built_for}.", facts)
    for gpu in reading.gpus:
        memory = f", {(gpu.used or 0) / 1e9:,.1f} of {gpu.memory / 1e9:,.0f} GB in use" if gpu.memory else ""
        facts_of_gpu = {"name": gpu.name, "memory": gpu.memory, "used": gpu.used}
        yield Check(f"GPU {gpu.index}", "ok", f"{gpu.name}{memory}", facts_of_gpu)


def check_compiler(has_gpu: bool) -> Iterator[Check]:
    if not (lack := missing_compiler()):
        yield Check("compiler", "ok", "A C compiler reads Python.h.")
    elif has_gpu:
        yield Check("compiler", "warning", f"Runs will take slower paths, and vLLM cannot start. {lack}")
    else:
        yield Check("compiler", "off", f"Only a GPU's fast paths need one. {lack}")


def check_sandbox() -> Iterator[Check]:
    if lack := unavailable("code"):
        yield Check("sandbox", "warning", lack)
    else:
        yield Check("sandbox", "ok", "The code verifier can run programs.")


def check_folders() -> Iterator[Check]:
    yield _check_folder("home folder", home(), "ROLLSCOPE_HOME", must_write=True)
    # A shared cache that already has the models may be read-only.
    yield _check_folder("model cache", Path(constants.HF_HUB_CACHE), "HF_HOME", must_write=False)


def _check_folder(name: str, folder: Path, variable: str, must_write: bool) -> Check:
    try:
        existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        with tempfile.NamedTemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"rollscope")
    except OSError as error:
        message = f"{folder} cannot be written ({error.strerror}). Set {variable} to a folder of your own."
        return Check(name, "failed" if must_write else "warning", message)
    free = shutil.disk_usage(existing).free
    found, facts = f"{folder} has {free / 1e9:,.1f} GB free.", {"path": str(folder), "free": free}
    if free < _LITTLE_DISK:
        return Check(name, "warning", f"{found} Make room, or set {variable} to a larger disk.", facts)
    return Check(name, "ok", found, facts)
