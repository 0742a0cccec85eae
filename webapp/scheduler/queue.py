"""Puts runs and short jobs in their queues, and takes them out.

The database is the queue; Celery only wakes workers.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import slugify

from rlcore.config import RunConfig, to_toml
from rlcore.errors import UserError
from rlcore.rundir import RunDir
from rlcore.rundir.events import storable
from webapp.runs.doorbell import ring
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.waiting import start_of_only, waiting_for

WAKE_TASK = "rollscope.run_queued"
_REDIS_LIMITS = {"socket_timeout": 2, "socket_connect_timeout": 2}  # it would wait for ever
logger = logging.getLogger(__name__)


def enqueue(name: str, config: RunConfig, owner: User | None, **fields: Any) -> Run:
    folder = f"{timezone.now():%Y%m%d}-{slugify(name)[:50] or 'run'}-{secrets.token_hex(3)}"
    run = Run.objects.create(name=name, owner=owner, config_toml=to_toml(config), folder=folder, **fields)
    transaction.on_commit(wake_a_worker)
    return run


def request_stop(run: Run, now: bool = False) -> None:
    """Stop a run. One that is running first saves a checkpoint, unless `now`; any other ends at once.

    A run and the supervised start that it waits for stop together.
    """
    for each in filter(None, [run, start_of_only(run), *waiting_for(run)]):
        _stop(each, now)


def _stop(run: Run, now: bool) -> None:
    with _locked(run) as this:
        this.filter(status=Run.Status.QUEUED).update(status=Run.Status.STOPPED, ended_at=timezone.now())
        this.filter(status=Run.Status.PAUSED).update(status=Run.Status.STOPPED)
        this.filter(status=Run.Status.RUNNING).update(
            stop_requested=True, **({"stop_now": True} if now else {})
        )
        call_off_extension(run)


def call_off_extension(run: Run) -> None:
    """Make a run finished again, if its extension has ended before it changed anything."""
    this = Run.objects.filter(pk=run.pk, external_path="", status__in=[Run.Status.STOPPED, Run.Status.FAILED])
    with suppress(UserError, OSError):  # it has no directory yet, or a damaged one
        row, directory = this.first(), RunDir(run.path)
        if row and (steps := directory.config.steps) < row.config.steps and directory.finished:
            this.update(
                status=Run.Status.FINISHED,
                config_toml=to_toml(row.config.model_copy(update={"steps": steps})),
                reason=row.reason or "It was stopped before it took another step.",
                stop_requested=False,
                stop_now=False,
            )
            ring(run.pk)


def request_pause(run: Run) -> None:
    """Pause a run. One that is running first ends its step and saves a checkpoint."""
    if run.external_path:
        raise UserError("It is trained outside the dashboard. Stop it where it runs, and resume it there.")
    if not run.kind.trains:
        raise UserError("An evaluation has no steps to pause between. Stop it: its finished sets are kept.")
    if not run.active and run.status != Run.Status.PAUSED:
        raise UserError(f"It has {run.status}, so there is nothing to pause.")
    with _locked(run) as this:
        this.filter(status=Run.Status.QUEUED).update(status=Run.Status.PAUSED, ended_at=timezone.now())
        this.filter(status=Run.Status.RUNNING).update(pause_requested=True)
    if (start := start_of_only(run)) and start.active:
        request_pause(start)


@contextmanager
def _locked(run: Run) -> Iterator[QuerySet[Run]]:
    """Yield the run's row, which no worker claims or releases meanwhile."""
    this = Run.objects.filter(pk=run.pk, external_path="")
    with transaction.atomic():
        list(this.select_for_update().values_list("pk"))
        yield this
    ring(run.pk)


def submit(kind: str, request: dict[str, Any], owner: User | None, run: Run | None = None) -> Job:
    """Queue a short job. rollscope/commands/job.py has the kinds."""
    job = Job.objects.create(kind=kind, request=storable(request), owner=owner, run=run)
    transaction.on_commit(wake_a_worker)
    return job


def cancel(job: Job) -> None:
    """Fail a short job that has not ended. Its worker ends the process once it sees that."""
    active = Job.objects.filter(pk=job.pk, status__in=[Job.Status.QUEUED, Job.Status.RUNNING])
    active.update(status=Job.Status.FAILED, error="It was cancelled.")


def wake_a_worker() -> None:
    """Tell a worker to look at the queues now. A broker that cannot be reached is only logged."""
    limits = _REDIS_LIMITS if settings.REDIS_URL else {}
    try:
        with (
            Celery(set_as_current=False) as app,
            app.connection_for_write(settings.BROKER_URL, transport_options=limits) as connection,
        ):
            connection.ensure_connection(max_retries=0)
            app.send_task(WAKE_TASK, queue=settings.BROKER_QUEUE, connection=connection, retry=False)
    except Exception as error:  # each transport has its own; nothing is lost
        logger.warning("Could not reach the broker (%s). Workers find new work on their timer.", error)
