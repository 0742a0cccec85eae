"""Why a queued run waits, in words. Commands are in backticks, and runs are written as #12."""

from collections.abc import Iterable, Iterator

from django.template.defaultfilters import filesizeformat, pluralize
from django.utils.text import capfirst, get_text_list

from webapp.runs.models import Worker
from webapp.scheduler.state import Fleet, Host, Needs


def unfit(fleet: Fleet, needs: Needs) -> str:
    if not fleet.hosts:
        if Worker.any_alive():
            return "A worker is starting."
        return "No worker is running. Start one with `rollscope worker`."
    most = max(len(host.usable(needs.gpus)) for host in fleet.hosts)
    lack = f"the largest worker has {most}" if most else "no worker has any"
    if any(len(host.gpus) >= needs.gpus for host in fleet.hosts):
        lack += " (MIG slices serve only runs on one GPU)"
    failing = [host.name for host in fleet.hosts if host.problem]
    return f"It needs {_gpus(needs.gpus)}, and {lack}. It starts when a worker with enough comes." + (
        f" Not every GPU could be read on {_listed(failing)}." if failing else ""
    )


def busy(fleet: Fleet, hosts: list[Host], needs: Needs, only_these: bool, behind: int) -> str:
    """`only_these`: other workers would do, but lack the engine. `behind`: how many runs go first."""
    said = [f"It needs {_gpus(needs.gpus)}."] if needs.gpus > 1 else []
    if only_these:
        engine, names = "a vLLM server" if needs.server else "vLLM", [host.name for host in hosts]
        said.append(f"It needs {engine}, which only {_listed(names)} {pluralize(names, 'has,have')}.")
    if all(fleet.lacks_lease(host, needs) for host in hosts):
        said.append(f"Every vLLM server is taken, by {_runs(fleet.leases)}.")
    else:
        for host in hosts:
            obstacles = "; ".join(_obstacles(fleet, host, needs)) or "its vLLM servers are taken"
            said.append(
                f"On {host.name}, {obstacles}." if len(fleet.hosts) > 1 else f"{capfirst(obstacles)}."
            )
    if behind:
        said.append(f"It is behind {behind} queued run{pluralize(behind)}.")
    return " ".join(said)


def _obstacles(fleet: Fleet, host: Host, needs: Needs) -> Iterator[str]:
    if not (count := host.gives(needs)):
        if host.name in fleet.on_cpu:
            yield f"the CPU is busy with {_runs([fleet.on_cpu[host.name]])}"
        return
    gpus = host.usable(count)
    if runs := [run for gpu in gpus if (run := fleet.holders.get(gpu["uuid"]))]:
        yield f"{_gpus(len(runs))} {pluralize(runs, 'is,are')} busy with {_runs(runs)}"
    if runs := [run for gpu in gpus if (run := fleet.kept_for.get(gpu["uuid"]))]:
        yield f"{_gpus(len(runs))} {pluralize(runs, 'is,are')} kept for {_runs(runs)}"
    for gpu in gpus:
        if gpu["uuid"] in fleet.holders:
            if fleet.holders[gpu["uuid"]] is None:
                yield f"GPU {gpu['index']} is busy with a short job"
        elif gpu["state"] == "filled":
            yield f"GPU {gpu['index']} is filled by another process ({filesizeformat(gpu['used'])})"
        elif gpu["state"] == "locked":
            yield f"GPU {gpu['index']} is being freed"
    if any(gpu["state"] == "unknown" for gpu in gpus):
        yield "the GPUs cannot be read, as nvidia-smi is failing"


def _gpus(count: int) -> str:
    return f"{count} GPU{pluralize(count)}"


def _runs(ids: Iterable[int]) -> str:
    names = [f"#{pk}" for pk in sorted(set(ids))]
    return f"run{pluralize(names)} {_listed(names)}"


def _listed(names: list[str]) -> str:
    return str(get_text_list(names, "and"))
