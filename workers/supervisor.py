"""Trains one claimed run in a child process, and watches it until it has exited."""

import logging
import math
import signal
import subprocess
import threading
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from django.db import Error
from filelock import Timeout

from rlcore.config import RunConfig, to_data
from rlcore.config.fields import flatten
from rlcore.errors import OUT_OF_MEMORY_FIX, UserError
from rlcore.rundir import CONFIG, MANIFEST
from rlcore.rundir.checkpoints import kept_when_finished, remove_checkpoints
from rlcore.rundir.ending import LOST_RANK
from rlcore.rundir.fencing import CLAIM, Superseded, ask_to_pause, take_over
from rlcore.rundir.recorder import claim_directory
from rlcore.system.children import SHUTDOWN_SECONDS, end_child, explain_death, start_child
from rlcore.system.disk import lack_of_disk
from rlcore.system.secrets import redact
from webapp.accounts.confinement import confine_hub_ids
from webapp.runs.models import Run
from webapp.scheduler.resuming import CHANGEABLE
from workers.claims import held, interrupt, last_end, release
from workers.gpus import hold
from workers.ingest import ingest, is_behind
from workers.outages import RETRY_SECONDS, is_outage, patiently, reconnect

_GLANCE_SECONDS = 0.1
_GLANCES = 10  # between two looks at the database and the log, unless there are new events
_STOP_SECONDS = 1800  # for an update to end and a checkpoint to be written; "Stop now" waits for neither
_INTERRUPTED = "interrupted"  # through no fault of the run's, so that it may well work another time
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcome:
    status: str
    reason: str = ""
    fix: str = ""  # for when an interruption keeps happening


def supervise(run: Run, shutting_down: threading.Event) -> None:
    logger.info("Run %s started: %s", run.pk, run.name)
    try:
        outcome = _outcome(run, shutting_down)
        if outcome.status == _INTERRUPTED:
            status = patiently(lambda: interrupt(run, outcome.reason, outcome.fix), shutting_down)
        else:
            status = patiently(lambda: release(run, outcome.status, outcome.reason), shutting_down)
    except Error as error:
        if not is_outage(error):
            raise
        logger.warning("Run %s is left for the next worker, as the database is not answering.", run.pk)
        return
    reason = outcome.reason if status in (outcome.status, Run.Status.QUEUED, Run.Status.FAILED) else ""
    logger.info("Run %s is now %s. %s", run.pk, status or "another worker's", redact(reason))


def _outcome(run: Run, shutting_down: threading.Event) -> _Outcome:
    try:
        return _train(run, shutting_down)
    except Timeout as error:
        logger.warning("The lock %s is still held.", error.lock_file)
        return _Outcome(Run.Status.QUEUED)
    except Superseded:
        return _Outcome(Run.Status.QUEUED)
    except UserError as error:
        return _Outcome(Run.Status.FAILED, str(error))
    except Exception as error:  # whatever one run does, the worker goes on to the next
        if is_outage(error):
            raise
        if known := lack_of_disk(error):
            return _Outcome(Run.Status.FAILED, known)
        logger.exception("Supervising run %s failed.", run.pk)
        return _Outcome(Run.Status.FAILED, f"The worker failed with {type(error).__name__}: {error}")


def _train(run: Run, shutting_down: threading.Event) -> _Outcome:
    if run.step and not (run.path / MANIFEST).exists():
        raise UserError(
            f"The worker does not find its directory, {run.path}. Restore that, or give every worker "
            "the dashboard's ROLLSCOPE_HOME, and resume the run."
        )
    with claim_directory(run.path, run.config, run.claim) as directory:
        take_over(run.path, run.claim)
        already_finished = directory.finished
        changes = _changes(directory.config, run.config)
    # What an earlier attempt left, so that its ending is not taken for this one's.
    patiently(lambda: ingest(run), shutting_down)
    if already_finished:
        remove_checkpoints(run.path, kept_when_finished(run.path, run.config), None)
        return _Outcome(Run.Status.FINISHED)
    earlier = run.seq
    patiently(lambda: confine_hub_ids(tomllib.loads(run.config_toml), run.owner), shutting_down)

    # Preflight has had its say in the form.
    arguments = ["train", str(run.path / CONFIG), "--out", str(run.path), "--force", *changes]
    with hold(run.gpus) as variables:
        with run.log_path.open("ab") as log:
            child = start_child("rollscope", *arguments, output=log, env=variables | {CLAIM: str(run.claim)})
        try:
            asked = _watch(run, child, shutting_down)
        finally:
            end_child(child)
    patiently(lambda: ingest(run), shutting_down)

    end = patiently(lambda: last_end(run, earlier), shutting_down)
    lost_rank = end and (end["reason"] or "").startswith(str(LOST_RANK.reason))
    if end and not lost_rank and (end["status"] != Run.Status.STOPPED or end["reason"]):
        return _Outcome(end["status"], end["reason"] or "")
    if asked or shutting_down.is_set():  # a service manager signals the child too
        return _Outcome(asked or Run.Status.QUEUED)
    if lost_rank:
        fix = f"It may have lacked memory. The ranks' output is in attempts/{run.attempt}/ranks.log."
        return _Outcome(_INTERRUPTED, "One of the run's processes died or stopped answering.", fix)
    if end:  # as also after a pause, which `interrupt` tells from the run's row
        return _Outcome(_INTERRUPTED, "The training process was told to end from outside the dashboard.")
    return _death(run.path, child.returncode)


def _changes(stored: RunConfig, wanted: RunConfig) -> list[str]:
    """Once a directory has results, its config stays as it is, so what was changed since goes by flags."""
    old, new = flatten(to_data(stored)), flatten(to_data(wanted))
    return [f"--set={key}={new.get(key, '')}" for key in CHANGEABLE if old.get(key) != new.get(key)]


def _watch(run: Run, child: subprocess.Popen[bytes], shutting_down: threading.Event) -> str | None:
    """Ingest until the child exits or must be ended. If it was told to end, returns the run's status."""
    complaint, status, deadline = "", None, math.inf

    def ask_to_end(then: str, seconds: float) -> None:
        nonlocal status, deadline
        if not status:
            child.terminate()
        status = Run.Status.STOPPED if Run.Status.STOPPED in (status, then) else then
        deadline = min(deadline, time.monotonic() + seconds)

    while child.poll() is None and time.monotonic() < deadline:
        if shutting_down.is_set():
            ask_to_end(Run.Status.QUEUED, SHUTDOWN_SECONDS)
        try:
            wishes = held(run).values("stop_requested", "stop_now", "pause_requested").first()
            if wishes is None or wishes["stop_requested"]:
                ask_to_end(Run.Status.STOPPED, _STOP_SECONDS if wishes and not wishes["stop_now"] else 0)
            elif wishes["pause_requested"]:
                ask_to_pause(run.path, run.claim)
            ingest(run, batches=10)
        except Error as error:  # the run directory keeps everything meanwhile
            if not is_outage(error) and complaint != (complaint := str(error)):
                logger.warning("Run %s cannot be indexed (%s). Training carries on.", run.pk, error)
            reconnect()
            shutting_down.wait(RETRY_SECONDS)
        _await_news(run, child, None if status else shutting_down)
    child.send_signal(signal.SIGINT)  # after the SIGTERM, this is the second Ctrl-C
    return status


def _await_news(run: Run, child: subprocess.Popen[bytes], shutting_down: threading.Event | None) -> None:
    """Cheaply: on a CPU, all of the trainer's threads wait while one of them lends its core."""
    for _ in range(_GLANCES):
        time.sleep(_GLANCE_SECONDS)
        if is_behind(run) or (shutting_down and shutting_down.is_set()) or child.poll() is not None:
            return


def _death(folder: Path, code: int) -> _Outcome:
    """Of a child that has recorded no ending, perhaps because there was no room to."""
    try:
        with TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        if known := lack_of_disk(error):
            return _Outcome(Run.Status.FAILED, known)
    if code == 128 + signal.SIGINT:  # before it had begun an attempt
        return _Outcome(_INTERRUPTED, "The training process was told to end from outside the dashboard.")
    cause = f"The training process {explain_death(code)}."
    fix = OUT_OF_MEMORY_FIX if code == -signal.SIGKILL else "The log shows its last words."
    return _Outcome(_INTERRUPTED, cause, fix) if code < 0 else _Outcome(Run.Status.FAILED, f"{cause} {fix}")
