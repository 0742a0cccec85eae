"""What every kind's trial needs to report a run's time, memory and disk."""

import os
import resource
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

from rlcore.config import RunConfig
from rlcore.preflight.findings import Finding, worst_first
from rlcore.system.home import home
from rlcore.tasks.mix import EvalSet


def times_evaluated(config: RunConfig, chosen: EvalSet) -> int:
    return 2 + ((config.steps - 1) // chosen.every if chosen.every else 0)


def peak_memory(device: torch.device, expected: int = 0) -> dict[str, Any]:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "memory_bytes": max(expected, torch.cuda.max_memory_allocated())
        if device.type == "cuda"
        else resident,
        "device": device.type,
    }


def check_disk(needed: int) -> Iterator[Finding]:
    folder = home() if home().is_dir() else os.curdir
    if needed > (free := shutil.disk_usage(folder).free):
        yield Finding(
            "warning",
            "disk_too_small",
            f"The run needs about {needed / 1e9:,.1f} GB of disk, and {folder} has {free / 1e9:,.1f} GB "
            "free.",
            "Free some space, lower checkpoint.snapshots, or set checkpoint.every to 0.",
        )


def updated(message: str, estimate: dict[str, Any]) -> dict[str, Any]:
    """The result of a trial that samples no groups, once its update has gone through."""
    findings = [
        Finding("info", "can_learn", message, "Nothing to fix."),
        *check_disk(estimate["disk_bytes"]),
    ]
    return {
        "findings": list(map(asdict, worst_first(findings))),
        "tasks": {},
        "estimate": estimate,
        "groups": [],
    }
