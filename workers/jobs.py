"""Claims short jobs and runs each in a child process, which answers through files in a folder."""

import json
import logging
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.db import Error
from django.db.models import QuerySet
from django.utils import timezone
from filelock import Timeout

from rlcore.errors import UserError
from rlcore.system.children import end_child, explain_death, start_child
from rlcore.system.secrets import redact
from webapp.accounts.confinement import confine_hub_ids
from webapp.scheduler.models import Job
from workers.claims import claim_job
from workers.exchange import OUTCOME, PROGRESS, REQUEST
from workers.gpus import hold
from workers.outages import is_outage, patiently, reconnect

_WATCH_SECONDS = 0.2
logger = logging.getLogger(__name__)


def run_queued_jobs(worker: str, shutting_down: threading.Event | None = None) -> None:
    shutting_down = shutting_down or threading.Event()
    while not shutting_down.is_set() and (job := claim_job(worker)):
        _see_through(job, worker, shutting_down)


def _see_through(job: Job, worker: str, shutting_down: threading.Event) -> None:
    held = Job.objects.filter(pk=job.pk, status=Job.Status.RUNNING, worker=worker)
    try:
        patiently(lambda: confine_hub_ids(job.request.get("config", {}), job.owner), shutting_down)
        with TemporaryDirectory(prefix="rollscope-job-") as folder, ExitStack() as holding:
            try:
                variables = holding.enter_context(hold(job.gpus))
            except Timeout:
                patiently(lambda: held.update(gpus=[]), shutting_down)
                variables = holding.enter_context(hold([]))
            ending = _run(job, held, Path(folder), variables, shutting_down)
    except UserError as error:
        ending = {"status": Job.Status.FAILED, "error": str(error)}
    except OSError as error:
        ending = {"status": Job.Status.FAILED, "error": f"Its worker could not start it: {error}."}
    ending["error"] = redact(ending.get("error", ""))
    patiently(lambda: held.update(progress=None, **ending), shutting_down)


def _run(
    job: Job, held: QuerySet[Job], folder: Path, variables: dict[str, str], shutting_down: threading.Event
) -> dict[str, Any]:
    """The fields that say how the job ended."""
    (folder / REQUEST).write_text(json.dumps(job.request))
    with (folder / "log").open("wb") as log:
        child = start_child("rollscope", "job", job.kind, str(folder), output=log, env=variables)
    try:
        while child.poll() is None:
            if shutting_down.is_set() or not _still_wanted(held, _read(folder / PROGRESS)):
                return {"status": Job.Status.QUEUED}
            with suppress(subprocess.TimeoutExpired):
                child.wait(_WATCH_SECONDS)
    finally:
        end_child(child)
    if outcome := _read(folder / OUTCOME):
        return {"status": Job.Status.FAILED if "error" in outcome else Job.Status.FINISHED, **outcome}
    logger.error("Job %s crashed:\n%s", job.pk, redact((folder / "log").read_text(errors="replace")[-4000:]))
    error = (
        f"The job's process {explain_death(child.returncode)}. The worker's terminal shows its last words."
    )
    return {"status": Job.Status.FAILED, "error": error}


def _still_wanted(held: QuerySet[Job], progress: Any) -> bool:
    """The heartbeat also finds out whether the job has been cancelled."""
    try:
        return bool(held.update(progress=progress, heartbeat_at=timezone.now()))
    except Error as error:
        if not is_outage(error):
            raise
        reconnect()
        return True


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None
