"""The table of short jobs."""

from django.conf import settings
from django.db import models

from webapp.runs.models import Run, Worker


class Job(models.Model):
    """A short job for a worker, such as a dataset import. Unlike a run, it is never resumed."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        FINISHED = "finished"
        FAILED = "failed"

    kind = models.CharField(max_length=16)  # rollscope/commands/job.py says what each kind does
    request = models.JSONField()
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, null=True, on_delete=models.SET_NULL)
    run = models.ForeignKey(
        Run, null=True, on_delete=models.CASCADE, related_name="jobs"
    )  # that it goes with
    created_at = models.DateTimeField(auto_now_add=True)

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED, db_index=True)
    worker = models.CharField(max_length=300, blank=True)
    gpus = models.JSONField(default=list)  # the UUID of the one that it was given, if any
    heartbeat_at = models.DateTimeField(null=True)
    progress = models.JSONField(null=True)
    result = models.JSONField(null=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"{self.kind} {self.pk}"

    @property
    def active(self) -> bool:
        return self.status in (self.Status.QUEUED, self.Status.RUNNING)

    @property
    def unattended(self) -> bool:
        return self.active and not Worker.any_alive()
