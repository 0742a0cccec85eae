"""Which worker has which run or short job, and which GPUs.

The database decides, so a lost or repeated message does no harm.
"""

import os
from collections.abc import Callable, Container
from typing import Any, TypeVar

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from rlcore.errors import UserError
from rlcore.rundir.fencing import highest_claim
from rlcore.system.secrets import redact
from rlcore.units import counted
from webapp.runs.doorbell import ring
from webapp.runs.models import SILENCE, Run
from webapp.scheduler.models import Job
from webapp.scheduler.plan import Fleet, plan
from workers.outages import brief_transaction

Work = Run | Job
W = TypeVar("W", Run, Job)

_LOAD_A_MODEL = ("sample", "ask", "merge", "rescore")
_CLAIMING = 0x726F6C6C  # the key of an advisory lock


def claim_next(worker: str, skip: Container[int] = ()) -> Run | None:
    """Claim the oldest queued run that the plan gives this worker, with its GPUs."""

    def choose() -> tuple[QuerySet[Run], dict[str, Any]] | None:
        queued = Run.managed(Run.Status.QUEUED)
        for placed in plan(Fleet.now(worker), worker) if queued.exists() else ():
            if placed.worker == worker and placed.run.pk not in skip:
                # Meanwhile it may be stopped, or given other hardware.
                unchanged = queued.filter(pk=placed.run.pk, config_toml=placed.run.config_toml)
                return unchanged, {"gpus": placed.gpus, "started_at": Coalesce("started_at", Now())}
        return None

    if run := _claim_first(choose, worker):
        ring(run.pk)
    return run


def claim_job(worker: str) -> Job | None:
    """Claim the oldest queued job. One that loads a model gets a GPU if the runs leave one over."""

    def choose() -> tuple[QuerySet[Job], dict[str, Any]] | None:
        queued = Job.objects.filter(status=Job.Status.QUEUED)
        if not (job := queued.order_by("pk").first()):
            return None
        return queued.filter(pk=job.pk), {"gpus": _spare_gpus(worker)[:1] if _wants_gpu(job) else []}

    return _claim_first(choose, worker)


def held(work: Work) -> QuerySet[Any]:
    """The row of a run or a job, as long as the claim that `work` was read under still stands."""
    claim = {"claim": work.claim} if isinstance(work, Run) else {"worker": work.worker}
    return type(work).objects.filter(pk=work.pk, status=work.Status.RUNNING, **claim)


def signs_of_life(work: Work) -> dict[str, Any]:
    """The fields of which some keep changing while its worker lives."""
    indexed = ["claim", "attempt", "offset"] if isinstance(work, Run) else []
    return {name: getattr(work, name) for name in ("heartbeat_at", *indexed)}


def take_back(run: Run) -> Run | None:
    """Claim a run from its silent worker, unless that has given a sign of life since `run` was read."""
    with brief_transaction():
        return _claim(held(run).filter(**signs_of_life(run)))


def release(run: Run, status: str, reason: str = "", **fields: Any) -> str | None:
    """End the claim on a run, which is over or, with the status "queued", is for the next worker.

    Returns the status that it got, or None if the claim no longer stood.
    """
    with brief_transaction():
        if not (row := held(run).select_for_update().only("stop_requested", "pause_requested").first()):
            return None
        if status == Run.Status.QUEUED and (row.stop_requested or row.pause_requested):
            status, fields = Run.Status.STOPPED if row.stop_requested else Run.Status.PAUSED, {}
        ended_at = None if status == Run.Status.QUEUED else timezone.now()
        held(run).update(status=status, reason=redact(reason), ended_at=ended_at, progress=None, **fields)
    ring(run.pk)
    return status


def interrupt(run: Run, cause: str, fix: str = "") -> str | None:
    """End the claim on a run that was cut short. It resumes, unless that has got it nowhere too often."""
    checkpoint = run.events.filter(kind="checkpoint").order_by("seq").values_list("step", flat=True).last()
    tries = sum(earlier["step"] == (checkpoint or 0) for earlier in run.interruptions)
    wanted = not held(run).filter(stop_requested=False, pause_requested=False).exists()
    if wanted or tries < resume_tries():
        interruptions = [*run.interruptions, {"cause": cause, "step": checkpoint or 0}]
        return release(run, Run.Status.QUEUED, interruptions=interruptions)
    often = f"It was resumed {counted(tries, 'time')} and reached no new checkpoint." if tries else ""
    advice = fix or "Resume the run to carry on."
    return release(run, Run.Status.FAILED, " ".join(filter(None, [cause, often, advice])))


def takeover_seconds() -> int:
    """How long a claim outlasts its worker's last sign of life."""
    return _whole_number("ROLLSCOPE_TAKEOVER_SECONDS", int(SILENCE.total_seconds()), least=2)


def resume_tries() -> int:
    """How often a run is resumed unasked from one checkpoint. Reaching another earns it as many again."""
    return _whole_number("ROLLSCOPE_RESUME_TRIES", 3, least=0)


def _whole_number(name: str, default: int, least: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        raise UserError(
            f"{name} is not a whole number of at least {least}. Write it as {default}, or unset it."
        )
    return int(text)


def _claim_first(choose: Callable[[], tuple[QuerySet[W], dict[str, Any]] | None], worker: str) -> W | None:
    """Claim the row that `choose` gives, with the fields that it gives, until that succeeds."""
    while choose():  # most looks find nothing, and need hold up nobody
        with brief_transaction():
            # One claim at a time, as two workers may see the same GPU. SQLite's transactions are so anyway.
            if connection.vendor == "postgresql":
                with connection.cursor() as cursor:
                    cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_CLAIMING])
            if not (choice := choose()):
                break
            row, fields = choice
            if work := _claim(row, status="running", worker=worker, heartbeat_at=timezone.now(), **fields):
                return work
    return None


def _claim(row: QuerySet[W], **fields: Any) -> W | None:
    """Update and return the row, if it is there. The caller's transaction keeps a later claim out."""
    if not (work := row.select_for_update().first()):
        return None
    if isinstance(work, Run):
        # The directory knows of more claims when the database has been restored from a backup.
        fields["claim"] = max(work.claim, highest_claim(work.path)) + 1
    row.update(**fields)
    work.refresh_from_db()
    return work


def _wants_gpu(job: Job) -> bool:
    config = job.request.get("config", {}) if job.kind in _LOAD_A_MODEL else {}
    return config.get("model", {}).get("device") in ("auto", "cuda")


def _spare_gpus(worker: str) -> list[str]:
    """The GPUs that no run can use now. One that is reserved counts, as it is idle and a job is soon over."""
    fleet = Fleet.now(worker)
    list(plan(fleet, worker))  # runs that can start come first
    fleet.reserved.clear()
    host = next(host for host in fleet.hosts if host.name == worker)
    return fleet.free(host, 1) or fleet.free(host, 1, "locked")  # the report lags when a job has just ended
