"""The webhook's outbox."""

from django.db import models


class Notification(models.Model):
    """What the webhook has been or will be told. Workers share the table, so each thing is told once."""

    key = models.CharField(max_length=64, unique=True)  # a hash of what happened
    body = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    tries = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True)  # null once it is delivered or given up

    def __str__(self) -> str:
        return self.key
