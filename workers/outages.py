"""Rides out a database that is restarting, locked or out of room."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.db import Error, InterfaceError, InternalError, OperationalError, connection, transaction

from rlcore.system.secrets import redact

RETRY_SECONDS = 0.5
_BEYOND_LIMITS = "54"  # PostgreSQL's class of errors for a value that is too large: it would be again
logger = logging.getLogger(__name__)

T = TypeVar("T")


def is_outage(error: BaseException) -> bool:
    """Whether it is an error of the database that may well pass."""
    state = getattr(error.__cause__, "sqlstate", None) or ""
    passing = isinstance(error, InterfaceError | InternalError | OperationalError)
    return passing and not state.startswith(_BEYOND_LIMITS)


def cause_of(error: Error) -> str:
    """The first line of a database's error, without any password."""
    return redact(str(error).strip().partition("\n")[0])


def reconnect() -> None:
    """Have this thread's next query open a new connection."""
    with suppress(Error):
        connection.close()


def patiently(action: Callable[[], T], shutting_down: threading.Event) -> T:
    """Repeat the action until the database answers. Once shutting down, give up after one more try."""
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


@contextmanager
def carrying_on() -> Iterator[None]:
    """Log an error instead of raising it, so that it ends none of a worker's threads."""
    try:
        yield
    except Exception as error:
        if not is_outage(error):  # of those, the heartbeat tells
            logger.exception("The worker met an error, and carries on.")
        reconnect()


def keep_doing(action: Callable[[], object], wait: Callable[[], object], until: threading.Event) -> None:
    """Act and wait in turns, whatever errors the action meets, until the event is set."""
    while not until.is_set():
        with carrying_on():
            action()
        wait()
    reconnect()


@contextmanager
def brief_transaction() -> Iterator[None]:
    """A transaction that PostgreSQL ends if this process freezes in it, so its locks block no successor."""
    with transaction.atomic():
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        yield
