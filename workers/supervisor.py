"""Trains one claimed run in a child process, and watches it until it has exited."""

import logging
import signal
import subprocess
import threading
import time

from django.db import DatabaseError, connection
from filelock import Timeout

from rlcore.config import RunConfig, to_data
from rlcore.config.fields import flatten
from rlcore.errors import OUT_OF_MEMORY_FIX, UserError
from rlcore.lifeline import end_child, explain_death, start_child
from rlcore.recorder import claim_directory
from rlcore.rundir import CONFIG
from webapp.fleet.resuming import CHANGEABLE
from webapp.runs.models import Run
from workers.claims import held, release
from workers.holding import hold
from workers.ingest import ingest

_WATCH_SECONDS = 0.1
logger = logging.getLogger(__name__)


def supervise(run: Run, shutting_down: threading.Event) -> None:
    logger.info("Run %s started: %s", run.pk, run.name)
    try:
        status, reason = _train(run, shutting_down)
    except Timeout as error:
        logger.warning("The lock %s is still held.", error.lock_file)
        status, reason = Run.Status.QUEUED, ""
    except UserError as error:
        status, reason = Run.Status.FAILED, str(error)
    except Exception as error:  # whatever one run does, the worker goes on to the next
        logger.exception("Supervising run %s failed.", run.pk)
        status, reason = Run.Status.FAILED, f"The worker failed with {type(error).__name__}: {error}"
    release(run, status, reason)
    logger.info("Run %s is now %s. %s", run.pk, status, reason)


def _train(run: Run, shutting_down: threading.Event) -> tuple[str, str]:
    with claim_directory(run.path, run.config) as directory:
        already_finished = directory.finished
        changes = _changes(directory.config, run.config)
    ingest(run)  # what an earlier attempt left, so that its ending is not taken for this one's
    if already_finished:
        return Run.Status.FINISHED, ""
    earlier = run.seq

    # Preflight has had its say in the form.
    arguments = ["train", str(run.path / CONFIG), "--out", str(run.path), "--force", *changes]
    with hold(run.gpus) as variables:
        with run.log_path.open("ab") as log:
            child = start_child("rollscope", *arguments, output=log, env=variables)
        try:
            interruption = _watch(run, child, shutting_down)
        finally:
            end_child(child)
    ingest(run)

    end = run.events.filter(kind="end", seq__gt=earlier).first()
    if end and (end.data["status"] != Run.Status.STOPPED or end.data["reason"]):
        return end.data["status"], end.data["reason"] or ""
    if interruption or end:
        return interruption or Run.Status.STOPPED, ""
    return Run.Status.FAILED, _explain_death(child.returncode)


def _changes(stored: RunConfig, wanted: RunConfig) -> list[str]:
    """Once a directory has results, its config stays as it is, so what was changed since goes by flags."""
    old, new = flatten(to_data(stored)), flatten(to_data(wanted))
    return [f"--set={key}={new.get(key, '')}" for key in CHANGEABLE if old.get(key) != new.get(key)]


def _watch(run: Run, child: subprocess.Popen[bytes], shutting_down: threading.Event) -> str | None:
    """Ingest until the child exits, or until it must be ended: then, the status that the run gets."""
    while child.poll() is None:
        if shutting_down.is_set():
            return Run.Status.QUEUED
        try:
            if not held(run).filter(stop_requested=False).exists():
                return Run.Status.STOPPED
            ingest(run)
        except DatabaseError as error:  # the run directory keeps everything meanwhile
            logger.warning("The database is not answering (%s). Training carries on.", error)
            connection.close()
            time.sleep(2)
        time.sleep(_WATCH_SECONDS)
    return None


def _explain_death(code: int) -> str:
    fix = OUT_OF_MEMORY_FIX if code == -signal.SIGKILL else "The log shows its last words."
    return f"The training process {explain_death(code)}. {fix}"
