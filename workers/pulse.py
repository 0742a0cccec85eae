"""A worker's timer: says that it is alive, notices workers that are not, and looks for queued jobs."""

import logging
import threading
import time
from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError, connection
from django.utils import timezone

from rlcore.errors import UserError
from webapp.jobs.models import Job
from webapp.jobs.queue import wake_for_jobs
from webapp.runs.models import SILENCE, Run, Worker
from workers.claims import held, release
from workers.gauges import Gauges
from workers.ingest import ingest

_BEAT_SECONDS = 2.0
logger = logging.getLogger(__name__)


class Pulse:
    def __init__(self, worker: str, patience: float = SILENCE.total_seconds()) -> None:
        self.worker, self._patience = worker, patience
        self.gauges = Gauges()
        self.reported = False  # whether the database knows what this worker has
        self.runs: dict[int, Run] = {}  # those that it is supervising
        self._first_seen: dict[tuple[Run | Job, datetime | None], float] = {}

    def keep_beating(self, shutting_down: threading.Event) -> None:
        while not shutting_down.is_set():
            try:
                self.beat()
            except DatabaseError as error:
                logger.warning("The database is not answering (%s).", error)
                connection.close()
                self._first_seen.clear()  # nobody could beat meanwhile
            shutting_down.wait(_BEAT_SECONDS if self.reported else _BEAT_SECONDS / 4)
        Worker.objects.filter(name=self.worker).delete()

    def beat(self) -> None:
        now, report = timezone.now(), self.gauges.report()
        Worker.objects.update_or_create(name=self.worker, defaults={"seen_at": now, **report})
        self.reported = report["machine"] is not None
        for run in list(self.runs.values()):
            held(run).update(heartbeat_at=now)
        self._end_abandoned_work()
        if Job.objects.filter(status=Job.Status.QUEUED).exists():
            wake_for_jobs()

    def _end_abandoned_work(self) -> None:
        # A heartbeat is old when this worker has itself watched it stand still. Comparing it with
        # the time of day would condemn live runs after a laptop's sleep, or across skewed clocks.
        now = time.monotonic()
        running: list[Run | Job] = [
            *Run.managed(Run.Status.RUNNING),
            *Job.objects.filter(status=Job.Status.RUNNING).defer("request"),
        ]
        keys = [(work, work.heartbeat_at) for work in running]
        self._first_seen = {key: self._first_seen.get(key, now) for key in keys}
        for work, beat in keys:
            if now - self._first_seen[work, beat] <= self._patience:
                continue
            if isinstance(work, Run):
                _end_run(work)
            else:
                Job.objects.filter(pk=work.pk, status=Job.Status.RUNNING).update(
                    status=Job.Status.FAILED,
                    error=f"Its worker, {work.worker}, stopped answering. Try again.",
                )


def _end_run(run: Run) -> None:
    with suppress(UserError):  # a damaged directory must not keep the run "running"
        ingest(run)
    last = run.events.order_by("seq").last()
    if last and last.kind == "end" and last.data["status"] == Run.Status.FINISHED:
        release(run, Run.Status.FINISHED)
    else:
        reason = f"Its worker, {run.worker}, stopped answering. Resume the run to carry on."
        release(run, Run.Status.FAILED, reason)
