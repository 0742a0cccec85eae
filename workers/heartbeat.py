"""A worker's heartbeat: says that it, and each run that it supervises, is alive."""

import logging
import threading
import time
from contextlib import suppress

from django.db import Error
from django.utils import timezone

from rlcore.system.secrets import redact
from webapp.runs.models import Run, Worker
from workers.claims import held
from workers.gauges import Gauges
from workers.limits import takeover_seconds
from workers.outages import RETRY_SECONDS, keep_doing, patiently

_BEAT_SECONDS = 2.0
logger = logging.getLogger(__name__)


class Pulse:
    def __init__(self, worker: str) -> None:
        self.worker, self.gauges = worker, Gauges()
        self.interval = min(_BEAT_SECONDS, takeover_seconds() / 6)
        self.reported = False  # whether the database knows what this worker has
        self.runs: dict[int, Run] = {}  # those that it is supervising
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
                cause = redact(str(error).strip().partition("\n")[0])
                logger.warning("The database is not answering (%s). Training carries on.", cause)
            self._cut_off = True
            raise
        if self._cut_off:
            logger.info("The database answers again.")
        self._last, self._cut_off = time.monotonic(), False
        self.clock += min(self._last - last, 2 * self.interval) if last else 0

    def _say_alive(self) -> None:
        now, report = timezone.now(), self.gauges.report()
        if not Worker.objects.filter(name=self.worker).update(seen_at=now, **report):
            Worker.objects.create(name=self.worker, seen_at=now, **report)
        self.reported = report["machine"] is not None
        for run in list(self.runs.values()):
            held(run).update(heartbeat_at=now)
