"""Which worker has which run and GPU. The database decides, so a lost or repeated message does no harm."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from webapp.fleet.plan import Turn, plan
from webapp.fleet.state import Fleet
from webapp.jobs.models import Job
from webapp.runs.doorbell import ring
from webapp.runs.models import Run, Worker

_LOAD_A_MODEL = ("sample", "ask")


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
            claimed = unchanged.update(
                status=Run.Status.RUNNING,
                worker=worker,
                gpus=turn.gpus,
                heartbeat_at=timezone.now(),
                started_at=Coalesce("started_at", Now()),
            )
        if claimed:
            ring(turn.run.pk)
            return Run.objects.get(pk=turn.run.pk)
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


def held(run: Run) -> QuerySet[Run]:
    """The run's row, as long as the worker that `run` names still has it."""
    return Run.objects.filter(pk=run.pk, status=Run.Status.RUNNING, worker=run.worker)


def release(run: Run, status: str, reason: str = "") -> None:
    """End the claim: the run is over, or with the status "queued" is for the next worker."""
    if status == Run.Status.QUEUED and held(run).filter(stop_requested=True).exists():
        status = Run.Status.STOPPED
    ended_at = None if status == Run.Status.QUEUED else timezone.now()
    held(run).update(status=status, reason=reason, ended_at=ended_at, progress=None)
    ring(run.pk)


@contextmanager
def _alone() -> Iterator[None]:
    """One claim at a time, as two workers may see the same GPU. SQLite's transactions are so anyway."""
    with transaction.atomic():
        list(Worker.objects.select_for_update().order_by("pk").values_list("pk"))
        yield


def _next_turn(worker: str, skip: Container[int]) -> Turn | None:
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
    fleet.kept_for.clear()
    host = next(host for host in fleet.hosts if host.name == worker)
    return fleet.free(host, 1) or fleet.free(host, 1, "locked")  # the report lags when a job has just ended
