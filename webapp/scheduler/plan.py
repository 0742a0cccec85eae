"""Deals the workers' devices out to the queue, oldest run first.

Workers claim by this plan and pages explain it, so the reason shown is the reason that a run waits.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from webapp.runs.models import Run
from webapp.scheduler import reasons
from webapp.scheduler.state import Fleet, Host, Needs, needs_of


@dataclass(frozen=True)
class Turn:
    run: Run
    reason: str
    worker: str = ""  # which can start it now
    gpus: tuple[str, ...] = ()
    stuck: bool = False  # until another worker comes, or the run asks for less


def plan(fleet: Fleet, asking: str = "") -> Iterator[Turn]:
    """A turn for each queued run; `fleet` fills up as it goes. Of equal workers, the one `asking` wins."""
    ahead: list[set[str]] = []  # for each run that waits, the workers that it waits for
    for run in Run.managed(Run.Status.QUEUED).only("name", "config_toml"):
        needs = needs_of(run.config_toml)
        able = [host for host in fleet.hosts if len(host.usable(needs.gpus)) >= needs.gpus]
        if not able:
            yield Turn(run, reasons.unfit(fleet, needs), stuck=True)
            continue
        # Where none has the engine, the run starts anywhere, and fails with how to get it.
        hosts = [host for host in able if host.has_engine(needs)] or able
        if ready := [host for host in hosts if _has_room(fleet, host, needs)]:
            host = max(ready, key=lambda host: (host.gives(needs), host.name == asking))
            gpus = fleet.free(host, needs.gpus)[: host.gives(needs)]
            fleet.give(run.pk, needs, host.name, gpus)
            yield Turn(run, f"Starting on {host.name}.", host.name, tuple(gpus))
            continue
        names = {host.name for host in hosts}
        behind = sum(bool(names & others) for others in ahead)
        yield Turn(run, reasons.busy(fleet, hosts, needs, len(hosts) < len(able), behind))
        ahead.append(names)
        _keep_for(run.pk, fleet, hosts, needs)


def turn_of(run: Run) -> Turn | None:
    if run.status != Run.Status.QUEUED:
        return None
    return next((turn for turn in plan(Fleet.now()) if turn.run.pk == run.pk), None)


def _has_room(fleet: Fleet, host: Host, needs: Needs) -> bool:
    if fleet.lacks_lease(host, needs):
        return False
    count = host.gives(needs)
    return len(fleet.free(host, count)) >= count if count else host.name not in fleet.on_cpu


def _keep_for(run: int, fleet: Fleet, hosts: list[Host], needs: Needs) -> None:
    """So that younger runs cannot starve it, it keeps the idle GPUs of the worker that lacks the fewest.

    Not where it also waits for a vLLM server, or for somebody else's process: that may last for days.
    """
    count = needs.gpus
    hosts = [host for host in hosts if fleet.within_reach(host, count) and not fleet.lacks_lease(host, needs)]
    if hosts and count:
        idle = max((fleet.free(host, count) for host in hosts), key=len)
        fleet.kept_for |= dict.fromkeys(idle, run)
        fleet.leases += [run] * needs.server
