"""A worker's timer: says that it is alive, notices workers that are not, and looks for queued runs."""

import logging
import threading
import time
from contextlib import suppress
from datetime import datetime

from django.db import DatabaseError, connection
from django.utils import timezone

from rlcore.errors import UserError
from webapp.runs.models import SILENCE, Run, Worker
from webapp.runs.queue import wake_a_worker
from workers.claims import held, release
from workers.ingest import ingest

_BEAT_SECONDS = 2.0
logger = logging.getLogger(__name__)


class Pulse:
    def __init__(self, worker: str, patience: float = SILENCE.total_seconds()) -> None:
        self.worker, self._patience = worker, patience
        self.current: Run | None = None
        self._first_seen: dict[tuple[int, datetime | None], float] = {}

    def keep_beating(self, shutting_down: threading.Event) -> None:
        while not shutting_down.is_set():
            try:
                self.beat()
            except DatabaseError as error:
                logger.warning("The database is not answering (%s).", error)
                connection.close()
                self._first_seen.clear()  # nobody could beat meanwhile
            shutting_down.wait(_BEAT_SECONDS)
        Worker.objects.filter(name=self.worker).delete()

    def beat(self) -> None:
        now, current = timezone.now(), self.current
        Worker.objects.update_or_create(name=self.worker, defaults={"seen_at": now})
        if current:
            held(current).update(heartbeat_at=now)
        self._end_abandoned_runs()
        if not current and Run.objects.filter(status=Run.Status.QUEUED).exists():
            wake_a_worker()

    def _end_abandoned_runs(self) -> None:
        # A heartbeat is old when this worker has itself watched it stand still. Comparing it with
        # the time of day would condemn live runs after a laptop's sleep, or across skewed clocks.
        now = time.monotonic()
        runs = {(run.pk, run.heartbeat_at): run for run in Run.objects.filter(status=Run.Status.RUNNING)}
        self._first_seen = {key: self._first_seen.get(key, now) for key in runs}
        for key, run in runs.items():
            if now - self._first_seen[key] > self._patience:
                with suppress(UserError):  # a damaged directory must not keep the run "running"
                    ingest(run)
                last = run.events.order_by("seq").last()
                if last and last.kind == "end" and last.data["status"] == Run.Status.FINISHED:
                    release(run, Run.Status.FINISHED)
                else:
                    reason = f"Its worker, {run.worker}, stopped answering. Clone the run to start it again."
                    release(run, Run.Status.FAILED, reason)
