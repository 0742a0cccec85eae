"""Putting short jobs in their queue and taking them out."""

from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from rlcore.rundir.events import storable
from webapp.scheduler.models import Job
from webapp.scheduler.queue import wake

WAKE_TASK = "rollscope.run_jobs"


def submit(kind: str, request: dict[str, Any], owner: User | None) -> Job:
    job = Job.objects.create(kind=kind, request=storable(request), owner=owner)
    transaction.on_commit(wake_for_jobs)
    return job


def cancel(job: Job) -> None:
    """Its worker ends the process once it sees that the job is no longer running."""
    active = Job.objects.filter(pk=job.pk, status__in=[Job.Status.QUEUED, Job.Status.RUNNING])
    active.update(status=Job.Status.FAILED, error="It was cancelled.")


def wake_for_jobs() -> None:
    wake(WAKE_TASK, settings.JOBS_QUEUE)
