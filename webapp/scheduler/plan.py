"""Deals the workers' devices out to the queue, oldest run first.

Workers claim by this plan and pages explain it, so the reason shown is the reason that a run waits.
"""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from django.template.defaultfilters import pluralize
from django.utils.text import capfirst, get_text_list
from rich.filesize import decimal

from rlcore.config import validate
from rlcore.errors import UserError
from rlcore.units import counted
from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job
from webapp.scheduler.waiting import awaited_by, why_waiting


@dataclass(frozen=True)
class Requirements:
    """What a run asks of a worker."""

    gpus: int = 0  # without which it cannot start
    takes_gpu: bool = False  # one, on a worker that has any
    vllm: bool = False
    server: bool = False


@lru_cache(maxsize=4096)
def requirements_of(config_toml: str) -> Requirements:
    try:
        config = validate(tomllib.loads(config_toml))
    except UserError:  # any worker may take it, and will say what is wrong
        return Requirements()
    server = config.engine.mode == "server"
    gpus = config.hardware.gpus or int(config.device == "cuda")
    return Requirements(gpus, config.device == "auto", config.engine.kind == "vllm" and not server, server)


@dataclass
class Host:
    """What one worker has to offer. Its `gpus` are as workers/gpus.py reports them."""

    name: str
    gpus: list[dict[str, Any]] = field(default_factory=list)
    vllm: bool = False
    servers: int = 0
    problem: str = ""
    driver_mismatch: bool = False  # whether its PyTorch cannot use its GPUs

    @classmethod
    def of(cls, worker: Worker) -> "Host":
        machine, usage = worker.machine or {}, worker.usage or {}
        engines = machine.get("vllm", False), machine.get("vllm_servers", 0)
        faults = usage.get("problem", ""), bool(machine.get("driver_mismatch"))
        return cls(worker.name, usage.get("gpus", []), *engines, *faults)

    def gpu_count(self, required: Requirements) -> int:
        """How many GPUs such a run gets on this worker."""
        return required.gpus or int(required.takes_gpu and bool(self.gpus))

    def usable(self, count: int) -> list[dict[str, Any]]:
        """The GPUs that a run on `count` of them could use, largest first."""
        # MIG slices cannot talk to each other, so several ranks need whole GPUs.
        gpus = [gpu for gpu in self.gpus if count < 2 or gpu["uuid"].startswith("GPU-")]
        return sorted(gpus, key=lambda gpu: -(gpu["memory"] or 0))

    def has_engine(self, required: Requirements) -> bool:
        return (self.vllm or not required.vllm) and (self.servers > 0 or not required.server)


@dataclass
class Fleet:
    """The living workers, and who holds their GPUs, CPUs and vLLM servers.

    Runs are named by their ids. GPUs go by UUID, as two workers on one machine may see the same one.
    """

    hosts: list[Host]
    holders: dict[str, int | None] = field(default_factory=dict)  # by UUID; None is a short job
    on_cpu: dict[str, int] = field(default_factory=dict)  # by worker
    leases: list[int] = field(default_factory=list)  # the runs that have a vLLM server, or keep one
    reserved: dict[str, int] = field(default_factory=dict)  # idle GPUs that a run is gathering, by UUID

    @classmethod
    def now(cls, asking: str = "") -> "Fleet":
        """The fleet as the database has it. The worker that is `asking` is alive, whatever its row says."""
        workers = (Worker.alive() | Worker.objects.filter(name=asking)).exclude(machine=None)
        fleet = cls([Host.of(worker) for worker in workers.order_by("name")])
        if asking and not any(host.name == asking for host in fleet.hosts):
            fleet.hosts.append(Host(asking))
        for gpus in Job.objects.filter(status=Job.Status.RUNNING).values_list("gpus", flat=True):
            fleet.holders |= dict.fromkeys(gpus)
        for run in Run.managed(Run.Status.RUNNING).only("worker", "gpus", "config_toml"):
            fleet.assign(run.pk, requirements_of(run.config_toml), run.worker, run.gpus)
        return fleet

    def assign(self, run: int, required: Requirements, worker: str, gpus: list[str]) -> None:
        self.holders |= dict.fromkeys(gpus, run)
        if not gpus:
            self.on_cpu[worker] = run
        if required.server:
            self.leases.append(run)

    def free(self, host: Host, count: int, state: str = "free") -> list[str]:
        """The host's usable GPUs in that state which nobody holds or has reserved."""
        uuids = [gpu["uuid"] for gpu in host.usable(count) if gpu["state"] == state]
        return [uuid for uuid in uuids if uuid not in self.holders and uuid not in self.reserved]

    def within_reach(self, host: Host, count: int) -> bool:
        """Whether that many are free there once our own runs have ended."""
        ours = [
            gpu["state"] in ("free", "locked") or gpu["uuid"] in self.holders for gpu in host.usable(count)
        ]
        return sum(ours) >= count

    def lacks_lease(self, host: Host, required: Requirements) -> bool:
        return required.server and 0 < host.servers <= len(self.leases)


@dataclass(frozen=True)
class Placement:
    """Where a queued run can start now, or why it cannot."""

    run: Run
    reason: str  # commands are in backticks, and runs are written as #12
    worker: str = ""  # which can start it now
    gpus: tuple[str, ...] = ()
    stuck: bool = False  # until another worker comes, or the run asks for less


def plan(fleet: Fleet, asking: str = "") -> Iterator[Placement]:
    """Place each queued run, filling `fleet` up. Of equal workers, the one `asking` wins."""
    ahead: list[set[str]] = []  # for each run that waits, the workers that it waits for
    for run in Run.managed(Run.Status.QUEUED).only("name", "config_toml", "parent", "external_path"):
        if (start := awaited_by(run)) and (reason := why_waiting(start)):
            yield Placement(run, reason)
            continue
        required = requirements_of(run.config_toml)
        able = [host for host in fleet.hosts if len(host.usable(required.gpus)) >= required.gpus]
        if not able:
            yield Placement(run, _why_unfit(fleet, required), stuck=True)
            continue
        # Where none has a working GPU, or the engine, the run starts anywhere, and fails with the fix.
        able = [host for host in able if not (host.driver_mismatch and host.gpu_count(required))] or able
        hosts = [host for host in able if host.has_engine(required)] or able
        if ready := [host for host in hosts if _has_room(fleet, host, required)]:
            host = max(ready, key=lambda host: (host.gpu_count(required), host.name == asking))
            gpus = fleet.free(host, required.gpus)[: host.gpu_count(required)]
            fleet.assign(run.pk, required, host.name, gpus)
            yield Placement(run, f"Starting on {host.name}.", host.name, tuple(gpus))
            continue
        names = {host.name for host in hosts}
        behind = sum(bool(names & others) for others in ahead)
        yield Placement(run, _why_waiting(fleet, hosts, required, len(hosts) < len(able), behind))
        ahead.append(names)
        _reserve(run.pk, fleet, hosts, required)


def placement_of(run: Run) -> Placement | None:
    if run.status != Run.Status.QUEUED:
        return None
    return next((each for each in plan(Fleet.now()) if each.run.pk == run.pk), None)


def _has_room(fleet: Fleet, host: Host, required: Requirements) -> bool:
    if fleet.lacks_lease(host, required):
        return False
    count = host.gpu_count(required)
    return len(fleet.free(host, count)) >= count if count else host.name not in fleet.on_cpu


def _reserve(run: int, fleet: Fleet, hosts: list[Host], required: Requirements) -> None:
    """Reserve the idle GPUs of the worker that lacks the fewest, so that younger runs cannot starve the run.

    Not where it also waits for a vLLM server, or for somebody else's process: that may last for days.
    """
    count = required.gpus
    hosts = [
        host for host in hosts if fleet.within_reach(host, count) and not fleet.lacks_lease(host, required)
    ]
    if hosts and count:
        idle = max((fleet.free(host, count) for host in hosts), key=len)
        fleet.reserved |= dict.fromkeys(idle, run)
        fleet.leases += [run] * required.server


def _why_unfit(fleet: Fleet, required: Requirements) -> str:
    if not fleet.hosts:
        if Worker.any_alive():
            return "A worker is starting."
        return "No worker is running. Start one with `rollscope worker`."
    most = max(len(host.usable(required.gpus)) for host in fleet.hosts)
    lack = f"the largest worker has {most}" if most else "no worker has any"
    if any(len(host.gpus) >= required.gpus for host in fleet.hosts):
        lack += " (MIG slices serve only runs on one GPU)"
    failing = [host.name for host in fleet.hosts if host.problem]
    return (
        f"It needs {counted(required.gpus, 'GPU')}, and {lack}. It starts when a worker with enough comes."
        + (f" Not every GPU could be read on {_listed(failing)}." if failing else "")
    )


def _why_waiting(
    fleet: Fleet, hosts: list[Host], required: Requirements, only_these: bool, behind: int
) -> str:
    """What keeps a run from starting on any of `hosts`, with `behind` runs to go first.

    `only_these` says that other workers would do, but lack the engine.
    """
    said = [f"It needs {counted(required.gpus, 'GPU')}."] if required.gpus > 1 else []
    if only_these:
        engine, names = "a vLLM server" if required.server else "vLLM", [host.name for host in hosts]
        said.append(f"It needs {engine}, which only {_listed(names)} {pluralize(names, 'has,have')}.")
    if all(fleet.lacks_lease(host, required) for host in hosts):
        said.append(f"Every vLLM server is taken, by {_runs(fleet.leases)}.")
    else:
        for host in hosts:
            obstacles = "; ".join(_obstacles(fleet, host, required)) or "its vLLM servers are taken"
            said.append(
                f"On {host.name}, {obstacles}." if len(fleet.hosts) > 1 else f"{capfirst(obstacles)}."
            )
    if behind:
        said.append(f"It is behind {behind} queued run{pluralize(behind)}.")
    return " ".join(said)


def _obstacles(fleet: Fleet, host: Host, required: Requirements) -> Iterator[str]:
    if not (count := host.gpu_count(required)):
        if host.name in fleet.on_cpu:
            yield f"the CPU is busy with {_runs([fleet.on_cpu[host.name]])}"
        return
    gpus = host.usable(count)
    if runs := [run for gpu in gpus if (run := fleet.holders.get(gpu["uuid"]))]:
        yield f"{counted(len(runs), 'GPU')} {pluralize(runs, 'is,are')} busy with {_runs(runs)}"
    if runs := [run for gpu in gpus if (run := fleet.reserved.get(gpu["uuid"]))]:
        yield f"{counted(len(runs), 'GPU')} {pluralize(runs, 'is,are')} kept for {_runs(runs)}"
    for gpu in gpus:
        if gpu["uuid"] in fleet.holders:
            if fleet.holders[gpu["uuid"]] is None:
                yield f"GPU {gpu['index']} is busy with a short job"
        elif gpu["state"] == "filled":
            yield f"GPU {gpu['index']} is filled by another process ({decimal(gpu['used'])})"
        elif gpu["state"] == "locked":
            yield f"GPU {gpu['index']} is being freed"
    if any(gpu["state"] == "unknown" for gpu in gpus):
        yield "the GPUs cannot be read, as nvidia-smi is failing"


def _runs(ids: Iterable[int]) -> str:
    names = [f"#{pk}" for pk in sorted(set(ids))]
    return f"run{pluralize(names)} {_listed(names)}"


def _listed(names: list[str]) -> str:
    return str(get_text_list(names, "and"))
