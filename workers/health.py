"""A container's health check: `python -m workers.health` fails unless a worker on this host is beating."""

import os
import re
import socket
import sys

import django
from django.db import DatabaseError

from rlcore.errors import UserError
from workers.outages import cause_of


def check() -> None:
    """Raise `UserError` unless the database has a recent heartbeat of a worker on this host."""
    from webapp.runs.models import Worker

    host = socket.gethostname()
    try:
        names = list(Worker.alive().values_list("name", flat=True))
    except DatabaseError as error:
        raise UserError(
            f"Cannot use the database: {cause_of(error)}. Check DATABASE_URL and ROLLSCOPE_HOME."
        ) from None
    if not any(re.fullmatch(rf"{re.escape(host)}-\d+-\w+", name) for name in names):
        raise UserError(f"No worker on {host} has a heartbeat. Start one with `rollscope worker`.")


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    try:
        django.setup()
        check()
    except UserError as error:
        sys.exit(f"Error: {error}")
