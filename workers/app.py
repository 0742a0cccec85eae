"""The Celery app, whose task wakes the dispatcher, and the threads of a worker. Set Django up first."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from secrets import token_hex
from typing import Any

from celery import Celery, signals
from django.conf import settings

from webapp.scheduler.queue import WAKE_TASK
from workers.dispatch import Dispatcher
from workers.heartbeat import Heartbeat, Watchdog
from workers.outages import keep_doing
from workers.webhook import keep_notifying

_RESTART_SECONDS = 5.0

app = Celery("rollscope", broker=settings.BROKER_URL)
app.conf.update(
    task_default_queue=settings.BROKER_QUEUE,
    task_ignore_result=True,
    # Runs and jobs are child processes, so a thread is enough; the main one stays free to hear signals.
    worker_pool="threads",
    worker_concurrency=1,
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)

_heartbeat = Heartbeat(f"{socket.gethostname()}-{os.getpid()}-{token_hex(2)}")
_shutting_down = threading.Event()
_dispatcher = Dispatcher(_heartbeat, _shutting_down)


class _Worker(app.Worker):  # type: ignore[name-defined]
    def install_platform_tweaks(self, worker: Any) -> None:
        """Celery would take a hang-up for a request to restart, even under nohup."""
        hang_up = signal.getsignal(signal.SIGHUP)
        super().install_platform_tweaks(worker)
        signal.signal(signal.SIGHUP, hang_up)


@app.task(name=WAKE_TASK)
def run_queued() -> None:
    _dispatcher.wake()


def work() -> None:
    """Be a worker until SIGTERM or Ctrl-C. Runs and jobs in progress then go back to their queues."""
    signals.setup_logging.connect(_keep_django_logging)
    signals.worker_shutting_down.connect(_shut_down)
    for ending in (signal.SIGINT, signal.SIGTERM):  # until Celery has put its own handlers in place
        signal.signal(ending, _leave)
    # None of these waits for the broker, which only saves them a moment.
    awaited: list[threading.Thread] = []
    try:
        _start(
            _heartbeat.monitor.keep_reading, _shutting_down
        )  # never awaited: it may be stuck in the driver
        _start(keep_notifying, _shutting_down)
        _start(
            keep_doing,
            Watchdog(_heartbeat).look,
            lambda: _shutting_down.wait(_heartbeat.interval),
            _shutting_down,
        )
        awaited.append(_start(_heartbeat.keep_beating, _shutting_down))
        awaited.append(_start(_dispatcher.keep_dispatching))
        while not _shutting_down.is_set():  # Celery gives up on some of a broker's faults
            options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
            _Worker(hostname=_heartbeat.worker, queues=[settings.BROKER_QUEUE], quiet=True, **options).start()
            _shutting_down.wait(_RESTART_SECONDS)
    finally:
        _shut_down()
        for thread in awaited:
            thread.join()


def _keep_django_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def _start(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _leave(*_: Any) -> None:
    _shut_down()
    raise SystemExit


def _shut_down(**_: Any) -> None:
    _shutting_down.set()
    _dispatcher.wake()
