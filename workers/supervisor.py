"""Sees a claimed run or short job through: starts its child process, watches it, and records its outcome.

`_Supervisor` is what the two share. Its subclasses say what the child is, and how the worker hears from it.
"""

import json
import logging
import math
import signal
import subprocess
import threading
import time
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, Generic, TypeVar

from django.db import Error
from filelock import Timeout

from rlcore.config import RunConfig, to_data, to_toml
from rlcore.config.fields import flatten
from rlcore.errors import OUT_OF_MEMORY_FIX, UserError
from rlcore.rundir import CONFIG, MANIFEST, fencing, has_results
from rlcore.rundir.checkpoints import kept_when_finished, remove_checkpoints
from rlcore.rundir.extension import is_done
from rlcore.rundir.recorder import claim_directory
from rlcore.system.children import SHUTDOWN_SECONDS, end_child, explain_death, start_child
from rlcore.system.disk import lack_of_disk
from rlcore.system.secrets import redact
from webapp.accounts.confinement import confine_hub_ids
from webapp.runs.lineage import as_queued
from webapp.runs.models import Run
from webapp.scheduler.extending import free_outgrown_checkpoints
from webapp.scheduler.models import Job
from webapp.scheduler.queue import call_off_extension
from webapp.scheduler.resuming import CHANGEABLE
from webapp.scheduler.waiting import awaited_by, why_ended, why_waiting
from workers.claims import W, Work, held, interrupt, release, signs_of_life, take_back
from workers.exchange import OUTCOME, PROGRESS, REQUEST
from workers.gpus import hold
from workers.ingest import ingest, is_behind, last_ending
from workers.outages import RETRY_SECONDS, is_outage, patiently, reconnect

_TICK_SECONDS = 0.1
_STOP_SECONDS = 1800  # for an update to end and a checkpoint to be written; "Stop now" waits for neither
_QUEUED, _FAILED = "queued", "failed"  # of a run or a job
_INTERRUPTED = "interrupted"  # through no fault of the run's, so that it may well work another time
_ENDED_FROM_OUTSIDE = "The training process was told to end from outside the dashboard."
logger = logging.getLogger(__name__)

T = TypeVar("T")
Child = subprocess.Popen[bytes]


def supervise(work: Work, shutting_down: threading.Event) -> None:
    """Return once the run or job has ended, or is back in its queue, and none of its processes is left."""
    if isinstance(work, Run):
        logger.info("Run %s started: %s", work.pk, work.name)
        _RunSupervisor(work, shutting_down).supervise()
    else:
        _JobSupervisor(work, shutting_down).supervise()


def take_over(work: Work) -> None:
    """Take a run or a job from its silent worker. A run resumes if it has not ended; a job fails."""
    cause = f"Its worker, {work.worker}, stopped answering."
    if isinstance(work, Job):
        held(work).filter(**signs_of_life(work)).update(status=_FAILED, error=f"{cause} Try again.")
    elif run := take_back(work):
        logger.warning("The worker of run %s, %s, has stopped answering.", run.pk, run.worker)
        with suppress(UserError, OSError):  # a damaged directory must not keep the run "running"
            if (run.path / MANIFEST).exists():
                fencing.take_over(run.path, run.claim)  # its training process may still be going
            ingest(run)
        # The last ending of a run that is being extended may be from before that.
        endings = ("finished", "alert") if run.step >= run.config.steps else ("alert",)
        if (ending := last_ending(run)) and ending.code in endings:
            release(run, ending.status, ending.reason or "")
        else:
            interrupt(run, cause)
            call_off_extension(run)


@dataclass(frozen=True)
class _Outcome:
    status: str
    reason: str = ""
    fix: str = ""  # for when a run's interruption keeps happening
    result: Any = None  # of a job


class _Supervisor(ABC, Generic[W]):
    shutdown_seconds: float  # how long the child has to save its work when the worker shuts down
    ticks: int  # between two calls of `sync`, unless the child `has_news`

    def __init__(self, work: W, shutting_down: threading.Event) -> None:
        self.work: W = work
        self.shutting_down = shutting_down
        self.name = f"{type(work).__name__} {work.pk}"
        self.asked: str | None = None  # the status that is due, once the child has been asked to end
        self._deadline = math.inf

    @abstractmethod
    def execute(self) -> _Outcome:
        """Prepare the child, `run_child`, and read what came of it."""

    @abstractmethod
    def sync(self, child: Child) -> None:
        """Pass the child's progress to the database, and the users' requests to the child."""

    @abstractmethod
    def record(self, outcome: _Outcome) -> None:
        """End the claim, if it still stands."""

    def has_news(self) -> bool:
        return False

    def supervise(self) -> None:
        try:
            outcome = self._outcome()
            self.patiently(lambda: self.record(outcome))
        except Error as error:
            if not is_outage(error):
                raise
            logger.warning("%s is left for the next worker, as the database is not answering.", self.name)

    def run_child(self, arguments: Sequence[str], log: Path, variables: Mapping[str, str]) -> int:
        """Run a `rollscope` command on the work's GPUs, and return its exit code."""
        with hold(self.work.gpus) as given:
            with log.open("ab") as output:
                child = start_child("rollscope", *arguments, output=output, env={**given, **variables})
            try:
                self.watch(child)
            finally:
                end_child(child)
        return child.returncode

    def watch(self, child: Child) -> None:
        """Keep in `sync` with the child until it exits, or has been asked to end and its time is up."""
        complaint = ""
        while child.poll() is None and time.monotonic() < self._deadline:
            if self.shutting_down.is_set():
                self.ask_to_end(child, _QUEUED, self.shutdown_seconds)
            try:
                self.sync(child)
            except Error as error:  # the child's files keep everything meanwhile
                if not is_outage(error) and complaint != (complaint := str(error)):
                    logger.warning("%s cannot be indexed (%s). Training carries on.", self.name, error)
                reconnect()
                self.shutting_down.wait(RETRY_SECONDS)
            # Waiting must be cheap: on a CPU, all of the trainer's threads wait while one lends its core.
            for _ in range(self.ticks):
                time.sleep(_TICK_SECONDS)
                to_be_asked = self.shutting_down.is_set() and not self.asked
                if self.has_news() or to_be_asked or child.poll() is not None:
                    break

    def ask_to_end(self, child: Child, status: str, seconds: float) -> None:
        """Watch the child for at most `seconds` more. A stop overrides a return to the queue."""
        if self.asked != Run.Status.STOPPED:
            self.asked = status
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def patiently(self, action: Callable[[], T]) -> T:
        return patiently(action, self.shutting_down)

    def _outcome(self) -> _Outcome:
        try:
            return self.execute()
        except Timeout as error:
            logger.warning("The lock %s is still held.", error.lock_file)
            return _Outcome(_QUEUED)
        except fencing.Superseded:
            return _Outcome(_QUEUED)
        except UserError as error:
            return _Outcome(_FAILED, str(error))
        except Exception as error:  # whatever one run or job does, the worker goes on to the next
            if is_outage(error):
                raise
            if known := lack_of_disk(error):
                return _Outcome(_FAILED, known)
            logger.exception("Supervising %s failed.", self.name.lower())
            return _Outcome(_FAILED, f"The worker failed with {type(error).__name__}: {error}")


class _RunSupervisor(_Supervisor[Run]):
    """Its child is `rollscope train`, which it hears from through the run directory."""

    shutdown_seconds = SHUTDOWN_SECONDS
    ticks = 10

    def execute(self) -> _Outcome:
        run = self.work
        if start := self.patiently(lambda: awaited_by(run)):
            return _Outcome(_QUEUED) if why_waiting(start) else _Outcome(start.status, why_ended(start))
        if run.step and not (run.path / MANIFEST).exists():
            raise UserError(
                f"The worker does not find its directory, {run.path}. Restore that, or give every worker "
                "the dashboard's ROLLSCOPE_HOME, and resume the run."
            )
        self.patiently(free_outgrown_checkpoints)
        if not has_results(run.path) and (config := as_queued(run)) != run.config:
            run.config, run.config_toml = config, to_toml(config)
            self.patiently(lambda: held(run).update(config_toml=run.config_toml))
        with claim_directory(run.path, run.config, run.claim) as directory:
            fencing.take_over(run.path, run.claim)
            already_finished = is_done(directory, run.config)
            changes = _changes(directory.config, run.config)
        # What an earlier attempt left, so that its ending is not taken for this one's.
        self.patiently(lambda: ingest(run))
        if already_finished:
            remove_checkpoints(run.path, kept_when_finished(run.path, run.config), None)
            return _Outcome(Run.Status.FINISHED)
        earlier = run.seq
        self.patiently(lambda: confine_hub_ids(tomllib.loads(run.config_toml), run.owner))

        # Preflight has had its say in the form.
        arguments = ["train", str(run.path / CONFIG), "--out", str(run.path), "--force", *changes]
        code = self.run_child(arguments, run.log_path, {fencing.CLAIM: str(run.claim)})
        self.patiently(lambda: ingest(run))

        ending = self.patiently(lambda: last_ending(run, earlier))
        if ending and ending.code not in ("interrupted", "lost_rank"):
            return _Outcome(ending.status, ending.reason or "")
        if self.asked or self.shutting_down.is_set():  # a service manager signals the child too
            return _Outcome(self.asked or _QUEUED)
        if not ending:
            return _death(run.path, code)
        if ending.code == "lost_rank":
            fix = f"It may have lacked memory. The ranks' output is in attempts/{run.attempt}/ranks.log."
            return _Outcome(_INTERRUPTED, "One of the run's processes died or stopped answering.", fix)
        return _Outcome(_INTERRUPTED, _ENDED_FROM_OUTSIDE)  # or paused, which `interrupt` tells from its row

    def sync(self, child: Child) -> None:
        run = self.work
        requests = held(run).values("stop_requested", "stop_now", "pause_requested").first()
        if requests is None or requests["stop_requested"]:
            seconds = _STOP_SECONDS if requests and not requests["stop_now"] else 0
            self.ask_to_end(child, Run.Status.STOPPED, seconds)
        elif requests["pause_requested"]:
            fencing.ask_to_pause(run.path, run.claim)
        ingest(run, batches=10)

    def has_news(self) -> bool:
        return is_behind(self.work)

    def ask_to_end(self, child: Child, status: str, seconds: float) -> None:
        if not self.asked:
            child.terminate()  # it saves a checkpoint, and exits
        super().ask_to_end(child, status, seconds)

    def watch(self, child: Child) -> None:
        super().watch(child)
        child.send_signal(signal.SIGINT)  # after the SIGTERM, this is the second Ctrl-C

    def record(self, outcome: _Outcome) -> None:
        if outcome.status == _INTERRUPTED:
            status = interrupt(self.work, outcome.reason, outcome.fix)
        else:
            status = release(self.work, outcome.status, outcome.reason)
        call_off_extension(self.work)
        reason = outcome.reason if status in (outcome.status, _QUEUED, _FAILED) else ""
        logger.info("%s is now %s. %s", self.name, status or "another worker's", redact(reason))


class _JobSupervisor(_Supervisor[Job]):
    """Its child is `rollscope job`, which it hears from through files in a temporary folder."""

    shutdown_seconds = 0
    ticks = 2

    def execute(self) -> _Outcome:
        job = self.work
        self.patiently(lambda: confine_hub_ids(job.request.get("config", {}), job.owner))
        try:
            with TemporaryDirectory(prefix="rollscope-job-") as folder:
                self._folder = Path(folder)
                return self._execute()
        except OSError as error:
            return _Outcome(_FAILED, f"Its worker could not start it: {error}.")

    def sync(self, child: Child) -> None:
        if not held(self.work).update(progress=self._read(PROGRESS)):  # it was cancelled, or taken over
            self.ask_to_end(child, _FAILED, 0)

    def record(self, outcome: _Outcome) -> None:
        error = redact(outcome.reason)
        held(self.work).update(status=outcome.status, error=error, result=outcome.result, progress=None)

    def _execute(self) -> _Outcome:
        job, log = self.work, self._folder / "log"
        (self._folder / REQUEST).write_text(json.dumps(job.request))
        arguments = ["job", job.kind, str(self._folder)]
        try:
            code = self.run_child(arguments, log, {})
        except Timeout:  # its GPU is still another's, and the CPU will do
            job.gpus = []
            self.patiently(lambda: held(job).update(gpus=[]))
            code = self.run_child(arguments, log, {})
        outcome = self._read(OUTCOME) or {}
        if "result" in outcome:
            return _Outcome(Job.Status.FINISHED, result=outcome["result"])
        if self.asked:
            return _Outcome(self.asked)
        if "error" in outcome:
            return _Outcome(_FAILED, outcome["error"])
        logger.error("%s crashed:\n%s", self.name, redact(log.read_text(errors="replace")[-4000:]))
        return _Outcome(
            _FAILED, f"The job's process {explain_death(code)}. The worker's terminal shows its last words."
        )

    def _read(self, name: str) -> Any:
        path = self._folder / name
        return json.loads(path.read_bytes()) if path.exists() else None


def _changes(stored: RunConfig, wanted: RunConfig) -> list[str]:
    """The flags for what was changed on resuming, as a directory with results keeps its config as it is."""
    old, new = flatten(to_data(stored)), flatten(to_data(wanted))
    return [
        f"--set={key}={new.get(key, '')}" for key in ("steps", *CHANGEABLE) if old.get(key) != new.get(key)
    ]


def _death(folder: Path, code: int) -> _Outcome:
    """The outcome of a run whose child has recorded no ending, perhaps because there was no room to."""
    try:
        with TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        if known := lack_of_disk(error):
            return _Outcome(_FAILED, known)
    if code == 128 + signal.SIGINT:  # before it had begun an attempt
        return _Outcome(_INTERRUPTED, _ENDED_FROM_OUTSIDE)
    cause = f"The training process {explain_death(code)}."
    fix = OUT_OF_MEMORY_FIX if code == -signal.SIGKILL else "The log shows its last words."
    return _Outcome(_INTERRUPTED, cause, fix) if code < 0 else _Outcome(_FAILED, f"{cause} {fix}")
