"""Notices runs and jobs whose workers have died or frozen, and takes them away."""

import logging
from contextlib import suppress

from rlcore.errors import UserError
from rlcore.rundir import MANIFEST
from rlcore.rundir.fencing import take_over
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from workers.claims import interrupt, last_end, release, take_back
from workers.heartbeat import Pulse
from workers.ingest import ingest
from workers.limits import takeover_seconds

logger = logging.getLogger(__name__)


class Lookout:
    """A heartbeat is old when this worker has itself watched it stand still, by its pulse's clock.

    The time of day would condemn live runs after an outage or a laptop's sleep, or across skewed clocks.
    """

    def __init__(self, pulse: Pulse, patience: float | None = None) -> None:
        self._pulse, self._patience = pulse, takeover_seconds() if patience is None else patience
        self._first_seen: dict[tuple[object, ...], float] = {}

    def look(self) -> None:
        now = self._pulse.clock
        signs: dict[tuple[object, ...], Run | Job] = {
            (run, run.claim, run.heartbeat_at, run.attempt, run.offset): run
            for run in Run.managed(Run.Status.RUNNING).defer("log_tail")
        }
        jobs = Job.objects.filter(status=Job.Status.RUNNING).defer("request")
        signs |= {(job, job.heartbeat_at): job for job in jobs}
        self._first_seen = {sign: self._first_seen.get(sign, self._pulse.clock) for sign in signs}
        for sign, work in signs.items():
            if now - self._first_seen[sign] <= self._patience:
                continue
            if isinstance(work, Job):
                error = f"Its worker, {work.worker}, stopped answering. Try again."
                jobs.filter(pk=work.pk, heartbeat_at=work.heartbeat_at).update(
                    status=Job.Status.FAILED, error=error
                )
            elif run := take_back(work):
                _rescue(run)


def _rescue(run: Run) -> None:
    logger.warning("The worker of run %s, %s, has stopped answering.", run.pk, run.worker)
    with suppress(UserError, OSError):  # a damaged directory must not keep the run "running"
        if (run.path / MANIFEST).exists():
            take_over(run.path, run.claim)  # its training process may still be going
        ingest(run)
    end = last_end(run)
    if end and end["status"] == Run.Status.FINISHED:
        release(run, Run.Status.FINISHED)
    elif end and end["status"] == Run.Status.STOPPED and end["reason"]:  # by an alert
        release(run, Run.Status.STOPPED, end["reason"])
    else:
        interrupt(run, f"Its worker, {run.worker}, stopped answering.")
