"""Which worker has which run and GPU. The database decides, so a lost or repeated message does no harm."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection
from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from rlcore.rundir.fencing import highest_claim
from rlcore.system.secrets import redact
from webapp.runs.doorbell import ring
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.plan import Fleet, Placement, plan
from workers.limits import resume_tries
from workers.outages import brief_transaction

_LOAD_A_MODEL = ("sample", "ask")
_CLAIMING = 0x726F6C6C  # the key of an advisory lock


def claim_next(worker: str, skip: Container[int] = ()) -> Run | None:
    """The oldest queued run that the plan gives this worker, with its GPUs."""
    while _next_turn(worker, skip):  # most looks find nothing, and need hold up nobody
        with _alone():
            if not (turn := _next_turn(worker, skip)):
                break
            # Meanwhile it may have been stopped, or given other hardware.
            unchanged = Run.managed(Run.Status.QUEUED).filter(
                pk=turn.run.pk, config_toml=turn.run.config_toml
            )
            run = _claim(
                unchanged,
                status=Run.Status.RUNNING,
                worker=worker,
                gpus=turn.gpus,
                heartbeat_at=timezone.now(),
                started_at=Coalesce("started_at", Now()),
            )
        if run:
            ring(run.pk)
            return run
    return None


def claim_job(worker: str) -> Job | None:
    """The oldest queued job. One that loads a model gets a GPU if the runs leave one over."""
    queued = Job.objects.filter(status=Job.Status.QUEUED)
    while job := queued.order_by("pk").first():
        with _alone():
            job.gpus = _spare_gpus(worker)[:1] if _wants_gpu(job) else []
            if queued.filter(pk=job.pk).update(
                status=Job.Status.RUNNING, worker=worker, gpus=job.gpus, heartbeat_at=timezone.now()
            ):
                return job
    return None


def take_back(run: Run) -> Run | None:
    """From its silent worker, unless that has given a sign of life since `run` was read."""
    with brief_transaction():
        return _claim(held(run).filter(heartbeat_at=run.heartbeat_at, attempt=run.attempt, offset=run.offset))


def held(run: Run) -> QuerySet[Run]:
    """The run's row, as long as the claim that `run` was read under still stands."""
    return Run.objects.filter(pk=run.pk, status=Run.Status.RUNNING, claim=run.claim)


def release(run: Run, status: str, reason: str = "", **fields: Any) -> str | None:
    """End the claim: the run is over, or with the status "queued" is for the next worker.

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
    often = f"It was resumed {tries} time{'s' * (tries > 1)} and reached no new checkpoint." if tries else ""
    advice = fix or "Resume the run to carry on."
    return release(run, Run.Status.FAILED, " ".join(filter(None, [cause, often, advice])))


def last_end(run: Run, after: int = 0) -> dict[str, Any] | None:
    """How its latest attempt ended. One process may make several, when ranks run out of memory."""
    last = run.events.filter(kind__in=("start", "end"), seq__gt=after).order_by("seq").last()
    return last.data if last and last.kind == "end" else None


def _claim(row: QuerySet[Run], **fields: Any) -> Run | None:
    """In a transaction, so that what is returned is never a later claim's row."""
    if not (run := row.select_for_update().first()):
        return None
    # The directory knows of more claims when the database has been restored from a backup.
    row.update(claim=max(run.claim, highest_claim(run.path)) + 1, **fields)
    return Run.objects.get(pk=run.pk)


@contextmanager
def _alone() -> Iterator[None]:
    """One claim at a time, as two workers may see the same GPU. SQLite's transactions are so anyway."""
    with brief_transaction():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_CLAIMING])
        yield


def _next_turn(worker: str, skip: Container[int]) -> Placement | None:
    if not Run.managed(Run.Status.QUEUED).exists():
        return None
    turns = plan(Fleet.now(worker), worker)
    return next((turn for turn in turns if turn.worker == worker and turn.run.pk not in skip), None)


def _wants_gpu(job: Job) -> bool:
    config = job.request.get("config", {}) if job.kind in _LOAD_A_MODEL else {}
    return config.get("model", {}).get("device") in ("auto", "cuda")


def _spare_gpus(worker: str) -> list[str]:
    """A GPU that is kept for a waiting run counts too: it is idle, and a job is soon over."""
    fleet = Fleet.now(worker)
    list(plan(fleet, worker))  # runs that can start come first
    fleet.reserved.clear()
    host = next(host for host in fleet.hosts if host.name == worker)
    return fleet.free(host, 1) or fleet.free(host, 1, "locked")  # the report lags when a job has just ended
