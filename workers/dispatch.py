"""Starts every queued run that this worker has room for, each supervised by a thread of its own."""

import logging
import threading

from django.db import DatabaseError, connection

from webapp.runs.models import Run
from workers.claims import claim_next
from workers.pulse import Pulse
from workers.supervisor import supervise

_LOOK_SECONDS = 1.0
logger = logging.getLogger(__name__)


class Dispatcher:
    """It also looks on a timer: the broker may wake a worker that the run does not fit."""

    def __init__(self, pulse: Pulse, shutting_down: threading.Event) -> None:
        self._pulse, self._shutting_down = pulse, shutting_down
        self._woken = threading.Event()
        self._threads: list[threading.Thread] = []

    def wake(self) -> None:
        self._woken.set()

    def keep_dispatching(self) -> None:
        """Returns once the worker is shutting down and its runs are back in the queue."""
        while not self._shutting_down.is_set():
            self._woken.clear()
            try:
                self._dispatch()
            except DatabaseError:  # the pulse says so
                connection.close()
            except Exception:
                logger.exception("Looking for a queued run failed.")
            self._woken.wait(_LOOK_SECONDS)
        for thread in self._threads:
            thread.join()
        connection.close()

    def _dispatch(self) -> None:
        pulse = self._pulse
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        while pulse.reported and not self._shutting_down.is_set():
            # A run that is resumed at once may still have its last supervisor here.
            if not (run := claim_next(pulse.worker, skip=set(pulse.runs))):
                return
            pulse.runs[run.pk] = run
            self._threads.append(threading.Thread(target=self._supervise, args=[run]))
            self._threads[-1].start()

    def _supervise(self, run: Run) -> None:
        try:
            supervise(run, self._shutting_down)
        finally:
            del self._pulse.runs[run.pk]
            connection.close()
            self.wake()
