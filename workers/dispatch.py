"""Claims every queued run and short job that this worker has room for, and gives each a supervisor."""

import threading
from collections.abc import Callable

from webapp.runs.models import Run
from webapp.scheduler.models import Job
from workers.claims import Work, claim_job, claim_next
from workers.heartbeat import Heartbeat
from workers.outages import carrying_on, reconnect
from workers.supervisor import supervise

_LOOK_SECONDS = 1.0
_JOBS_AT_ONCE = 2  # so that a long import does not hold up a question


class Dispatcher:
    """Looks at the queues when it is woken, and starts a thread for whatever it claims.

    It also looks on a timer: the broker may be away, or wake a worker that the run does not fit.
    """

    def __init__(self, heartbeat: Heartbeat, shutting_down: threading.Event) -> None:
        self._heartbeat, self._shutting_down = heartbeat, shutting_down
        self._woken = threading.Event()
        self._threads: list[threading.Thread] = []

    def wake(self) -> None:
        self._woken.set()

    def keep_dispatching(self) -> None:
        """Dispatch until the worker is shutting down, and its runs and jobs are back in their queues."""
        while not self._shutting_down.is_set():
            for claim in (self._claim_run, self._claim_job):
                with carrying_on():  # an error with one queue does not block the other
                    self._dispatch(claim)
            self._woken.wait(_LOOK_SECONDS)
            self._woken.clear()
        reconnect()
        for thread in self._threads:
            thread.join()

    def _dispatch(self, claim: Callable[[], Work | None]) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        while self._heartbeat.reported and not self._shutting_down.is_set() and (work := claim()):
            self._heartbeat.supervised.add(work)
            self._threads.append(threading.Thread(target=self._supervise, args=[work]))
            self._threads[-1].start()

    def _claim_run(self) -> Run | None:
        # A run that is resumed at once may still have its last supervisor here.
        return claim_next(self._heartbeat.worker, skip=self._supervised(Run))

    def _claim_job(self) -> Job | None:
        return claim_job(self._heartbeat.worker) if len(self._supervised(Job)) < _JOBS_AT_ONCE else None

    def _supervised(self, model: type[Work]) -> set[int]:
        return {work.pk for work in self._heartbeat.supervised.copy() if isinstance(work, model)}

    def _supervise(self, work: Work) -> None:
        with carrying_on():
            supervise(work, self._shutting_down)
        self._heartbeat.supervised.remove(work)
        reconnect()
        self.wake()
