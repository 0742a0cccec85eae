"""The Django app of the index of runs."""

from typing import Any

from django.apps import AppConfig
from django.db import connections, transaction
from django.db.models.signals import post_migrate

from webapp.runs import fulltext


class RunsConfig(AppConfig):
    """Mends the full-text index after each migration."""

    name = "webapp.runs"

    def ready(self) -> None:
        post_migrate.connect(_mend_index, sender=self)


def _mend_index(using: str, **_: Any) -> None:
    if fulltext.is_orphaned(connections[using]):
        with transaction.atomic(using):  # made anew, as the migration may also have changed rows
            fulltext.uninstall(connections[using])
            fulltext.install(connections[using])
