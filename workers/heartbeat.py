"""Heartbeats: a worker says that it and its runs and jobs are alive, and watches for those that are not."""

import logging
import threading
import time
from contextlib import suppress

from django.db import Error
from django.utils import timezone

from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job
from workers.claims import Work, held, signs_of_life, takeover_seconds
from workers.gpus import MachineMonitor
from workers.outages import RETRY_SECONDS, cause_of, keep_doing, patiently
from workers.supervisor import take_over

_BEAT_SECONDS = 2.0
logger = logging.getLogger(__name__)


class Heartbeat:
    """Writes a worker's report to the database, and renews the heartbeat of all that it supervises."""

    def __init__(self, worker: str) -> None:
        self.worker, self.monitor = worker, MachineMonitor()
        self.interval = min(_BEAT_SECONDS, takeover_seconds() / 6)
        self.reported = False  # whether the database knows what this worker has
        self.supervised: set[Work] = set()
        # The seconds for which this worker has been able to beat. It stands still while the database is
        # down or locked and while the machine sleeps, which is when the others cannot beat either.
        self.clock = 0.0
        self._last: float | None = None
        self._cut_off = False

    def keep_beating(self, shutting_down: threading.Event) -> None:
        def wait() -> None:
            shutting_down.wait(self.interval if self.reported and self._last else RETRY_SECONDS)

        keep_doing(self.beat, wait, shutting_down)
        with suppress(Error):  # it then falls silent instead
            patiently(Worker.objects.filter(name=self.worker).delete, shutting_down)

    def beat(self) -> None:
        last, self._last = self._last, None
        try:
            self._say_alive()
        except Error as error:
            if not self._cut_off:
                logger.warning("The database is not answering (%s). Training carries on.", cause_of(error))
            self._cut_off = True
            raise
        if self._cut_off:
            logger.info("The database answers again.")
        self._last, self._cut_off = time.monotonic(), False
        self.clock += min(self._last - last, 2 * self.interval) if last else 0

    def _say_alive(self) -> None:
        now, report = timezone.now(), self.monitor.report()
        if not Worker.objects.filter(name=self.worker).update(seen_at=now, **report):
            Worker.objects.create(name=self.worker, seen_at=now, **report)
        self.reported = report["machine"] is not None
        for work in self.supervised.copy():
            held(work).update(heartbeat_at=now)


class Watchdog:
    """Takes over the runs and jobs whose workers have died or frozen.

    A heartbeat is old when this worker has itself watched it stand still, by its own heartbeat's clock.
    The time of day would condemn live runs after an outage or a laptop's sleep, or across skewed clocks.
    """

    def __init__(self, heartbeat: Heartbeat, patience: float | None = None) -> None:
        self._heartbeat, self._patience = heartbeat, takeover_seconds() if patience is None else patience
        self._first_seen: dict[tuple[object, ...], float] = {}

    def look(self) -> None:
        now = self._heartbeat.clock
        running: list[Work] = [
            *Run.managed(Run.Status.RUNNING).defer("log_tail"),
            *Job.objects.filter(status=Job.Status.RUNNING).defer("request"),
        ]
        signs = {(work, *signs_of_life(work).values()): work for work in running}
        self._first_seen = {sign: self._first_seen.get(sign, self._heartbeat.clock) for sign in signs}
        for sign, work in signs.items():
            if now - self._first_seen[sign] > self._patience:
                take_over(work)
