"""Claims short jobs and runs each in a child process, which answers through files in a folder."""

import json
import logging
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from filelock import Timeout

from rlcore.lifeline import end_child, explain_death, start_child
from webapp.jobs.models import Job
from workers.claims import claim_job
from workers.exchange import OUTCOME, PROGRESS, REQUEST
from workers.holding import hold

_WATCH_SECONDS = 0.2
logger = logging.getLogger(__name__)


def run_queued_jobs(worker: str, shutting_down: threading.Event | None = None) -> None:
    shutting_down = shutting_down or threading.Event()
    while not shutting_down.is_set() and (job := claim_job(worker)):
        held = Job.objects.filter(pk=job.pk, status=Job.Status.RUNNING, worker=worker)
        with TemporaryDirectory(prefix="rollscope-job-") as folder, ExitStack() as holding:
            try:
                variables = holding.enter_context(hold(job.gpus))
            except Timeout:
                held.update(gpus=[])
                variables = holding.enter_context(hold([]))
            ending = _run(job, held, Path(folder), variables, shutting_down)
        held.update(progress=None, **ending)


def _run(
    job: Job, held: QuerySet[Job], folder: Path, variables: dict[str, str], shutting_down: threading.Event
) -> dict[str, Any]:
    """The fields that say how the job ended."""
    (folder / REQUEST).write_text(json.dumps(job.request))
    with (folder / "log").open("wb") as log:
        child = start_child("rollscope", "job", job.kind, str(folder), output=log, env=variables)
    try:
        while child.poll() is None:
            # The update also finds out whether the job has been cancelled.
            progress = _read(folder / PROGRESS)
            if shutting_down.is_set() or not held.update(progress=progress, heartbeat_at=timezone.now()):
                return {"status": Job.Status.QUEUED}
            with suppress(subprocess.TimeoutExpired):
                child.wait(_WATCH_SECONDS)
    finally:
        end_child(child)
    if outcome := _read(folder / OUTCOME):
        return {"status": Job.Status.FAILED if "error" in outcome else Job.Status.FINISHED, **outcome}
    logger.error("Job %s crashed:\n%s", job.pk, (folder / "log").read_text(errors="replace")[-4000:])
    error = (
        f"The job's process {explain_death(child.returncode)}. The worker's terminal shows its last words."
    )
    return {"status": Job.Status.FAILED, "error": error}


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None
