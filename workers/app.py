"""The Celery app. Its one task trains queued runs until there are none. Set Django up first."""

import os
import socket
import threading
from secrets import token_hex
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.db import connection

from webapp.runs.queue import WAKE_TASK
from workers.claims import claim_next
from workers.pulse import Pulse
from workers.supervisor import supervise

app = Celery("rollscope", broker=settings.BROKER_URL)
app.conf.update(
    task_default_queue=settings.BROKER_QUEUE,
    task_ignore_result=True,
    # Training is a child process, so a thread is enough; the main one stays free to hear signals.
    worker_pool="threads",
    worker_concurrency=1,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)

_pulse = Pulse(f"{socket.gethostname()}-{os.getpid()}-{token_hex(2)}")
_shutting_down = threading.Event()
_beating = threading.Thread(target=_pulse.keep_beating, args=[_shutting_down], daemon=True)


@app.task(name=WAKE_TASK)
def run_queued() -> None:
    try:
        while not _shutting_down.is_set() and (run := claim_next(_pulse.worker)):
            _pulse.current = run
            supervise(run, _shutting_down)
    finally:
        _pulse.current = None
        connection.close()


def work() -> None:
    """Until SIGTERM or Ctrl-C. A run in progress then goes back to the queue, to be resumed."""
    signals.setup_logging.connect(_keep_django_logging)
    signals.worker_ready.connect(_start_beating)
    signals.worker_shutting_down.connect(_shut_down)
    try:
        options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        app.Worker(hostname=_pulse.worker, quiet=True, **options).start()
    finally:
        _shutting_down.set()
        if _beating.is_alive():
            _beating.join()


def _keep_django_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def _start_beating(**_: Any) -> None:
    _beating.start()


def _shut_down(**_: Any) -> None:
    _shutting_down.set()
