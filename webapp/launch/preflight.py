"""Asks a child process for a config's static preflight, as the workers' machines would fare."""

import hashlib
import json
import logging
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.cache import cache

from rlcore.config import RunConfig, to_data
from rlcore.preflight.findings import Finding
from rlcore.preflight.hardware import gpus_wanted
from rlcore.preflight.machine import Machine
from webapp.runs.models import Worker

_TIMEOUT_SECONDS = 90
_CACHE_SECONDS = 60  # long enough that Start need not repeat what the page has just shown
logger = logging.getLogger(__name__)


def preflight(config: RunConfig) -> dict[str, Any]:
    """The findings, and each task's first prompt."""
    request = json.dumps({"config": to_data(config), "machine": _weakest_machine(config)})
    key = hashlib.sha256(repr([request, _file_times(config)]).encode()).hexdigest()
    if cached := cache.get(key):
        return cached
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "rlcore.preflight.static"],
            input=request.encode(),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        logger.warning("Preflight failed: %s\n%s", error, (error.stderr or b"").decode(errors="replace"))
        message = (
            "Preflight did not finish; the dashboard's terminal says why. The run itself is not affected."
        )
        fix = "Import a large dataset into the library first, or use `rollscope check`."
        return {"findings": [Finding("warning", "not_checked", message, fix)], "prompts": []}
    report = json.loads(child.stdout)
    report["findings"] = [Finding(**finding) for finding in report["findings"]]
    if not any(finding.severity == "error" for finding in report["findings"]):
        cache.set(key, report, _CACHE_SECONDS)
    return report


def _weakest_machine(config: RunConfig) -> dict[str, Any] | None:
    """The smallest machine among the workers that may claim the run, or else that come nearest.

    It is None with no worker alive, and the child then looks at this machine.
    """
    machines = [Machine(**each) for each in Worker.alive().values_list("machine", flat=True) if each]
    if not machines:
        return None
    gpus = min(gpus_wanted(config), max(machine.gpus for machine in machines))
    machines = [machine for machine in machines if machine.gpus >= gpus]
    if config.device in ("auto", "cuda"):
        machines = [machine for machine in machines if not machine.driver_mismatch] or machines
    if config.engine.mode == "server":
        machines = [machine for machine in machines if machine.vllm_servers] or machines
    elif config.engine.kind == "vllm":
        machines = [machine for machine in machines if machine.vllm] or machines
    on_gpu = config.device in ("auto", "cuda")
    smallest = min(machines, key=lambda machine: machine.gpu_memory * on_gpu or machine.memory)
    lacks = {name: why for machine in machines for name, why in machine.lacks.items()}
    return asdict(smallest) | {"lacks": lacks}


def _file_times(config: RunConfig) -> list[int]:
    times = []
    for path in [
        config.model.name,
        *filter(None, [config.teacher.name]),
        *(each.source for each in config.sources.values()),
    ]:
        with suppress(OSError, ValueError):
            times.append(Path(path).stat().st_mtime_ns)
    return times
