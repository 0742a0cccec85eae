"""The Celery app. One task wakes the dispatcher of runs, the other runs short jobs. Set Django up first."""

import os
import socket
import threading
from secrets import token_hex
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.db import connection

from webapp.jobs import queue as jobs
from webapp.runs import queue as runs
from workers.dispatch import Dispatcher
from workers.jobs import run_queued_jobs
from workers.pulse import Pulse

_JOBS_AT_ONCE = 2  # so that a long import does not hold up a question

app = Celery("rollscope", broker=settings.BROKER_URL)
app.conf.update(
    task_default_queue=settings.BROKER_QUEUE,
    task_ignore_result=True,
    # A job is a child process, so a thread is enough; the main one stays free to hear signals.
    worker_pool="threads",
    worker_concurrency=_JOBS_AT_ONCE + 1,  # the last answers the calls that take no time
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)

_pulse = Pulse(f"{socket.gethostname()}-{os.getpid()}-{token_hex(2)}")
_shutting_down = threading.Event()
_dispatcher = Dispatcher(_pulse, _shutting_down)
_reading = threading.Thread(target=_pulse.gauges.keep_reading, args=[_shutting_down], daemon=True)
_beating = threading.Thread(target=_pulse.keep_beating, args=[_shutting_down], daemon=True)
_dispatching = threading.Thread(target=_dispatcher.keep_dispatching, daemon=True)
_job_places = threading.Semaphore(_JOBS_AT_ONCE)


@app.task(name=runs.WAKE_TASK)
def run_queued() -> None:
    _dispatcher.wake()


@app.task(name=jobs.WAKE_TASK)
def run_jobs() -> None:
    """A busy or starting worker drops the call: it looks again when it is done, and on a timer."""
    if _pulse.reported and _job_places.acquire(blocking=False):
        try:
            run_queued_jobs(_pulse.worker, _shutting_down)
        finally:
            _job_places.release()
            connection.close()


def work() -> None:
    """Until SIGTERM or Ctrl-C. Runs in progress then go back to the queue, to be resumed."""
    signals.setup_logging.connect(_keep_django_logging)
    signals.worker_ready.connect(_start)
    signals.worker_shutting_down.connect(_shut_down)
    _reading.start()
    try:
        options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        queues = [settings.BROKER_QUEUE, settings.JOBS_QUEUE]
        app.Worker(hostname=_pulse.worker, queues=queues, quiet=True, **options).start()
    finally:
        _shut_down()
        for thread in (_dispatching, _beating):  # not the reading, which may be stuck in the driver
            if thread.is_alive():
                thread.join()


def _keep_django_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def _start(**_: Any) -> None:
    _beating.start()
    _dispatching.start()


def _shut_down(**_: Any) -> None:
    _shutting_down.set()
    _dispatcher.wake()
