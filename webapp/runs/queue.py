"""Putting runs in the queue and taking them out. The database is the queue; Celery only wakes workers."""

import logging
import secrets
from typing import Any

from celery import Celery
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from django.utils.text import slugify

from rlcore.config import RunConfig, to_toml
from webapp.runs.doorbell import ring
from webapp.runs.models import Run

WAKE_TASK = "rollscope.run_queued"
logger = logging.getLogger(__name__)


def enqueue(name: str, config: RunConfig, owner: User | None, **fields: Any) -> Run:
    folder = f"{timezone.now():%Y%m%d}-{slugify(name)[:50] or 'run'}-{secrets.token_hex(3)}"
    run = Run.objects.create(name=name, owner=owner, config_toml=to_toml(config), folder=folder, **fields)
    transaction.on_commit(wake_a_worker)
    return run


def request_stop(run: Run) -> None:
    """A queued run ends at once. A running one ends when its worker sees the flag."""
    this = Run.objects.filter(pk=run.pk, external_path="")
    if not this.filter(status=Run.Status.QUEUED).update(status=Run.Status.STOPPED, ended_at=timezone.now()):
        this.filter(status=Run.Status.RUNNING).update(stop_requested=True)
    ring(run.pk)


def wake_a_worker() -> None:
    wake(WAKE_TASK, settings.BROKER_QUEUE)


def wake(task: str, queue: str) -> None:
    try:
        with Celery(set_as_current=False) as app, app.connection_for_write(settings.BROKER_URL) as connection:
            connection.ensure_connection(max_retries=0)
            app.send_task(task, queue=queue, connection=connection, retry=False)
    except Exception as error:  # each transport has its own; the run is safe, and workers look on a timer
        logger.warning("Could not reach the broker (%s). Short jobs start once it is back.", error)
