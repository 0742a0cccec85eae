"""Which worker has which run. The database decides, so a lost or repeated message does no harm."""

from django.db.models import QuerySet
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from webapp.runs.doorbell import ring
from webapp.runs.models import Run


def claim_next(worker: str) -> Run | None:
    """The oldest queued run. Of workers that race for it, one's conditional UPDATE wins."""
    queued = Run.managed(Run.Status.QUEUED)
    while (pk := queued.order_by("pk").values_list("pk", flat=True).first()) is not None:
        if queued.filter(pk=pk).update(
            status=Run.Status.RUNNING,
            worker=worker,
            heartbeat_at=timezone.now(),
            started_at=Coalesce("started_at", Now()),
        ):
            ring(pk)
            return Run.objects.get(pk=pk)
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
