"""The NVIDIA GPUs that this process may use, from nvidia-smi: no torch, and no memory taken on them.

NVML is not called directly, because a call that hangs in the driver can be given up only with its process.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from xml.etree import ElementTree

VISIBLE = "CUDA_VISIBLE_DEVICES"
PATIENCE_SECONDS = 30  # without persistence mode, each call wakes every GPU first
_QUERY = "--query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,mig.mode.current,name"
_ROW = re.compile(r"(\d+), (GPU-[\w-]+), ([^,]*), ([^,]*), ([^,]*), ([^,]*), (.*)")
_SLICE = re.compile(r"MIG +(\S+) +Device +(\d+): \(UUID: (MIG-[\w-]+)\)")


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or a MIG slice of one. A figure is None where nvidia-smi does not give it."""

    uuid: str
    index: int  # nvidia-smi's; slices have their GPU's
    name: str
    memory: int | None  # bytes
    used: int | None
    utilisation: int | None  # percent

    @property
    def is_slice(self) -> bool:
        return self.uuid.startswith("MIG-")


@dataclass(frozen=True)
class Reading:
    """The GPUs that were found, and what went wrong in finding them."""

    gpus: tuple[Gpu, ...] = ()
    problem: str = ""  # there may be GPUs too: one can fall off the bus while the others work


def has_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def read_gpus(patience: float = PATIENCE_SECONDS) -> Reading:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in its order."""
    if not has_driver():
        return Reading()
    try:
        found = _all_gpus(patience)
        return replace(found, gpus=_visible(found.gpus))
    except subprocess.TimeoutExpired:
        return Reading(problem="nvidia-smi is not answering.")
    except subprocess.CalledProcessError:
        fix = f"Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or give UUIDs in {VISIBLE}."
        return Reading(problem=f"The GPUs differ, and CUDA did not say how it numbers them. {fix}")
    except (OSError, ElementTree.ParseError) as error:
        return Reading(problem=f"nvidia-smi failed: {error}")


def _all_gpus(patience: float) -> Reading:
    answer = nvidia_smi(patience, _QUERY, "--format=csv,noheader,nounits")
    gpus, complaints = [], []
    for line in filter(None, map(str.strip, (answer.stdout + answer.stderr).splitlines())):
        if not (row := _ROW.fullmatch(line)):
            complaints.append(line)
            continue
        index, uuid, memory, used, utilisation, mig, name = row.groups()
        gpu = Gpu(uuid, int(index), name, _bytes(memory), _bytes(used), _number(utilisation))
        gpus += _slices(gpu, patience) if mig == "Enabled" else [gpu]
    complaint = " ".join(complaints)[:300] or (answer.returncode and f"exit code {answer.returncode}")
    return Reading(tuple(gpus), f"nvidia-smi said: {complaint}" if complaint else "")


def _slices(gpu: Gpu, patience: float) -> list[Gpu]:
    """A GPU's MIG slices. Only the list has their UUIDs, and only the XML report their memory."""
    listing = nvidia_smi(patience, "-L").stdout.partition(gpu.uuid)[2].partition("\nGPU ")[0]
    report = ElementTree.fromstring(nvidia_smi(patience, "-q", "-x", "-i", gpu.uuid).stdout)
    slices = []
    for profile, number, uuid in _SLICE.findall(listing):
        usage = f".//mig_device[index='{number}']/fb_memory_usage"
        memory, used = (_bytes(report.findtext(f"{usage}/{figure}", "")) for figure in ("total", "used"))
        slices.append(Gpu(uuid, gpu.index, f"{gpu.name} MIG {profile}", memory, used, None))
    return slices


def _visible(gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """The GPUs that the variable names. As in CUDA, an unknown one ends the list, and a repeat empties it."""
    if VISIBLE not in os.environ:
        return gpus
    chosen: list[Gpu] = []
    for entry in map(str.strip, os.environ[VISIBLE].split(",")):
        if ordinal := re.match(r"\+?[0-9]+", entry):
            named = _numbered(gpus, int(ordinal[0]))[:1]
        else:
            named = [gpu for gpu in gpus if len(entry) > len("GPU-") and gpu.uuid.startswith(entry)]
        if len(named) != 1:
            break
        if named[0] in chosen:
            return ()
        chosen += named
    return tuple(chosen)


def _numbered(gpus: tuple[Gpu, ...], ordinal: int) -> list[Gpu]:
    """The GPU that CUDA gives this number, or its slices.

    nvidia-smi counts along the PCI bus. CUDA does too among equals, but puts the fastest first.
    """
    alike = len({gpu.name.partition(" MIG ")[0] for gpu in gpus}) < 2
    if alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return [gpu for gpu in gpus if gpu.index == ordinal]
    return [gpu for gpu in gpus if gpu.uuid[len("GPU-") :] in _cuda_order()[ordinal : ordinal + 1]]


@cache
def _cuda_order() -> list[str]:
    command = [sys.executable, "-P", "-m", "rlcore.system.cuda_order"]
    everything = {name: value for name, value in os.environ.items() if name != VISIBLE}
    return subprocess.check_output(command, env=everything, text=True, stderr=subprocess.DEVNULL).split()


def nvidia_smi(patience: float, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["nvidia-smi", *arguments]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=patience
    )


def _number(text: str) -> int | None:
    """None for [N/A], [Not Supported], [Insufficient Permissions] and the like."""
    digits = re.match(r"[0-9]+", text)
    return int(digits[0]) if digits else None


def _bytes(mebibytes: str) -> int | None:
    return None if (number := _number(mebibytes)) is None else number * 1024**2
