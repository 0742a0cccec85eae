"""Starts every queued run that this worker has room for, each in a thread of its own, and short jobs."""

import threading
from collections.abc import Callable

from webapp.runs.models import Run
from workers.claims import claim_next
from workers.heartbeat import Pulse
from workers.jobs import run_queued_jobs
from workers.outages import keep_doing, reconnect
from workers.supervisor import supervise

_LOOK_SECONDS = 1.0
_JOBS_AT_ONCE = 2  # so that a long import does not hold up a question


class _Bell:
    def __init__(self) -> None:
        self._rung = threading.Event()
        self.ring = self._rung.set

    def wait(self) -> None:
        self._rung.wait(_LOOK_SECONDS)
        self._rung.clear()


class Dispatcher:
    """It also looks on a timer: the broker may be away, or wake a worker that the run does not fit."""

    def __init__(self, pulse: Pulse, shutting_down: threading.Event) -> None:
        self._pulse, self._shutting_down = pulse, shutting_down
        self._runs_bell, self._job_bells = _Bell(), [_Bell() for _ in range(_JOBS_AT_ONCE)]
        self._threads: list[threading.Thread] = []

    def wake(self) -> None:
        for bell in (self._runs_bell, *self._job_bells):
            bell.ring()

    def keep_dispatching(self) -> None:
        """Returns once the worker is shutting down and its runs and jobs are back in their queues."""
        for bell in self._job_bells:
            self._start(keep_doing, self._run_jobs, bell.wait, self._shutting_down)
        keep_doing(self._dispatch, self._runs_bell.wait, self._shutting_down)
        for thread in self._threads:
            thread.join()

    def _start(self, function: Callable[..., None], *arguments: object) -> None:
        self._threads.append(threading.Thread(target=function, args=arguments))
        self._threads[-1].start()

    def _run_jobs(self) -> None:
        if self._pulse.reported:
            run_queued_jobs(self._pulse.worker, self._shutting_down)

    def _dispatch(self) -> None:
        pulse = self._pulse
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        while pulse.reported and not self._shutting_down.is_set():
            # A run that is resumed at once may still have its last supervisor here.
            if not (run := claim_next(pulse.worker, skip=set(pulse.runs))):
                return
            pulse.runs[run.pk] = run
            self._start(self._supervise, run)

    def _supervise(self, run: Run) -> None:
        try:
            supervise(run, self._shutting_down)
        finally:
            del self._pulse.runs[run.pk]
            reconnect()
            self.wake()
