"""Riding out a database that is restarting, locked or out of room."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.db import Error, InterfaceError, InternalError, OperationalError, connection, transaction

RETRY_SECONDS = 0.5
_BEYOND_LIMITS = "54"  # PostgreSQL's class of errors for a value that is too large: it would be again
logger = logging.getLogger(__name__)

T = TypeVar("T")


def is_outage(error: BaseException) -> bool:
    state = getattr(error.__cause__, "sqlstate", None) or ""
    passing = isinstance(error, InterfaceError | InternalError | OperationalError)
    return passing and not state.startswith(_BEYOND_LIMITS)


def reconnect() -> None:
    """This thread's next query opens a new connection."""
    with suppress(Error):
        connection.close()


def patiently(action: Callable[[], T], shutting_down: threading.Event) -> T:
    """Repeat it until the database answers. A worker that is shutting down gives up after one more try."""
    while True:
        last = shutting_down.is_set()
        try:
            return action()
        except Error as error:
            if not is_outage(error):
                raise
            reconnect()
            if last:
                return action()  # the connection may only have been stale
        shutting_down.wait(RETRY_SECONDS)


def keep_doing(action: Callable[[], object], wait: Callable[[], object], until: threading.Event) -> None:
    """The life of one of a worker's threads, which no error ends."""
    while not until.is_set():
        try:
            action()
        except Exception as error:
            if not is_outage(error):  # of those, the pulse tells
                logger.exception("The worker met an error, and carries on.")
            reconnect()
        wait()
    reconnect()


@contextmanager
def brief_transaction() -> Iterator[None]:
    """One that PostgreSQL ends if this process freezes in it, so that its locks hold up no successor."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        yield
