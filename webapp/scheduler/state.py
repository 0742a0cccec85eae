"""What the workers have and what runs need, as the database tells it."""

import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from rlcore.config import validate
from rlcore.errors import UserError
from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job


@dataclass(frozen=True)
class Needs:
    gpus: int = 0  # without which it cannot start
    takes_gpu: bool = False  # one, on a worker that has any
    vllm: bool = False
    server: bool = False


@lru_cache(maxsize=4096)
def needs_of(config_toml: str) -> Needs:
    try:
        config = validate(tomllib.loads(config_toml))
    except UserError:  # any worker may take it, and will say what is wrong
        return Needs()
    server = config.engine.mode == "server"
    gpus = config.hardware.gpus or int(config.device == "cuda")
    return Needs(gpus, config.device == "auto", config.engine.kind == "vllm" and not server, server)


@dataclass
class Host:
    """A worker. Its `gpus` are as workers/gauges.py reports them."""

    name: str
    gpus: list[dict[str, Any]] = field(default_factory=list)
    vllm: bool = False
    servers: int = 0
    problem: str = ""

    @classmethod
    def of(cls, worker: Worker) -> "Host":
        machine, usage = worker.machine or {}, worker.usage or {}
        engines = machine.get("vllm", False), machine.get("vllm_servers", 0)
        return cls(worker.name, usage.get("gpus", []), *engines, usage.get("problem", ""))

    def gives(self, needs: Needs) -> int:
        """How many GPUs such a run gets here."""
        return needs.gpus or int(needs.takes_gpu and bool(self.gpus))

    def usable(self, count: int) -> list[dict[str, Any]]:
        """The largest first. MIG slices cannot talk to each other, so several ranks need whole GPUs."""
        gpus = [gpu for gpu in self.gpus if count < 2 or gpu["uuid"].startswith("GPU-")]
        return sorted(gpus, key=lambda gpu: -(gpu["memory"] or 0))

    def has_engine(self, needs: Needs) -> bool:
        return (self.vllm or not needs.vllm) and (self.servers > 0 or not needs.server)


@dataclass
class Fleet:
    """Runs are named by their ids. GPUs go by UUID, as two workers on one machine may see the same one."""

    hosts: list[Host]
    holders: dict[str, int | None] = field(default_factory=dict)  # by UUID; None is a short job
    on_cpu: dict[str, int] = field(default_factory=dict)  # by worker
    leases: list[int] = field(default_factory=list)  # the runs that have a vLLM server, or keep one
    kept_for: dict[str, int] = field(default_factory=dict)  # idle GPUs that a run is gathering, by UUID

    @classmethod
    def now(cls, asking: str = "") -> "Fleet":
        """The worker that is `asking` is alive, whatever its row says."""
        workers = (Worker.alive() | Worker.objects.filter(name=asking)).exclude(machine=None)
        fleet = cls([Host.of(worker) for worker in workers.order_by("name")])
        if asking and not any(host.name == asking for host in fleet.hosts):
            fleet.hosts.append(Host(asking))
        for gpus in Job.objects.filter(status=Job.Status.RUNNING).values_list("gpus", flat=True):
            fleet.holders |= dict.fromkeys(gpus)
        for run in Run.managed(Run.Status.RUNNING).only("worker", "gpus", "config_toml"):
            fleet.give(run.pk, needs_of(run.config_toml), run.worker, run.gpus)
        return fleet

    def give(self, run: int, needs: Needs, worker: str, gpus: list[str]) -> None:
        self.holders |= dict.fromkeys(gpus, run)
        if not gpus:
            self.on_cpu[worker] = run
        if needs.server:
            self.leases.append(run)

    def free(self, host: Host, count: int, state: str = "free") -> list[str]:
        """Of the GPUs there that a run on `count` of them could use."""
        uuids = [gpu["uuid"] for gpu in host.usable(count) if gpu["state"] == state]
        return [uuid for uuid in uuids if uuid not in self.holders and uuid not in self.kept_for]

    def within_reach(self, host: Host, count: int) -> bool:
        """Whether that many are free there once our own runs have ended."""
        ours = [
            gpu["state"] in ("free", "locked") or gpu["uuid"] in self.holders for gpu in host.usable(count)
        ]
        return sum(ours) >= count

    def lacks_lease(self, host: Host, needs: Needs) -> bool:
        return needs.server and 0 < host.servers <= len(self.leases)
