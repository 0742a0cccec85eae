"""`rollscope serve`, `worker` and `link`."""

import getpass
import ipaddress
import logging
import os
import shlex
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import django
import redis
import uvicorn
from django.conf import settings
from django.core.management import call_command
from django.db import Error, OperationalError
from filelock import FileLock

from rlcore.errors import UserError
from rlcore.system.children import GRACE_SECONDS, SHUTDOWN_SECONDS, end_child, follow_parent, start_child
from rlcore.system.secrets import redact
from workers.outages import cause_of

_WORKER_GRACE_SECONDS = SHUTDOWN_SECONDS + 2 * GRACE_SECONDS  # it first gives its own child time to stop
_LOOK_SECONDS, _LONGEST_WAIT_SECONDS = 0.2, 30.0
logger = logging.getLogger(__name__)


def run_server(host: str, port: int, with_worker: bool) -> None:
    listener = _listen(host, port)
    set_up_django()
    _create_file_broker()
    if with_worker:
        _check_limits()
    # Other machines may know this one by any name. On loopback the list stops DNS rebinding.
    loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    if not settings.PUBLIC_URL:
        settings.ALLOWED_HOSTS.append(host_in_url(host) if loopback else "*")
    config = uvicorn.Config(
        "webapp.asgi:application",
        lifespan="off",
        log_config=None,
        access_log=False,  # it would hold sign-in links
        proxy_headers=False,  # or any local user could name another client
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    config.load()
    from workers.following import Requests

    following = Requests(_address(host, port)).keep_following
    threading.Thread(target=following, args=[threading.Event()], daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _own_worker() if with_worker else nullcontext():
        print(f"Rollscope is running, with its state in {settings.HOME}. Ctrl-C stops it.")
        _print_way_in(host, port, loopback)
        uvicorn.Server(config).run([listener])


def run_worker() -> None:
    supervised = follow_parent(_WORKER_GRACE_SECONDS)
    # `serve` has checked Redis, and an outage since then is no reason to stay away.
    set_up_django(check_redis=not supervised)
    _create_file_broker()
    _check_limits()
    from celery.signals import worker_shutting_down

    from workers.app import work

    if not supervised:
        print(f"Waiting for runs, with the state in {settings.HOME}. Ctrl-C stops this worker.", flush=True)
    # Celery warns about running as root, which is how containers and many GPU servers work.
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    worker_shutting_down.connect(_on_shutdown)
    work()


def print_link(host: str, port: int) -> None:
    set_up_django()
    _print_link(host, port)


def tunnel_command(host: str, port: int) -> str | None:
    """Over SSH, what to run on one's own machine to reach a dashboard on this one's loopback."""
    match os.environ.get("SSH_CONNECTION", "").split():
        case [_, _, server, ssh_port]:
            with suppress(KeyError, OSError):  # a container's user may have no name
                server = f"{getpass.getuser()}@{server}"
            forward = f"{port}:{host_in_url(host)}:{port}"
            return shlex.join(["ssh", "-N", "-L", forward, *["-p", ssh_port] * (ssh_port != "22"), server])
    return None


def _on_shutdown(sender: str, signal: Any, **_: Any) -> None:
    signal.disconnect(_on_shutdown)
    # This is a signal handler, which must not wait for the database.
    threading.Thread(target=_print_saving, args=[sender.rpartition("@")[2]], daemon=True).start()


def _print_saving(worker: str) -> None:
    """Says why a worker does not end at once. The one that `serve` starts shares its terminal."""
    from webapp.runs.models import Run

    with suppress(Error, BrokenPipeError):  # the database or the terminal may have gone first
        runs = Run.managed(Run.Status.RUNNING).filter(worker=worker)
        if count := sum(run.kind.trains for run in runs):
            saving = "1 run is saving a checkpoint" if count == 1 else f"{count} runs are saving checkpoints"
            print(f"{saving} first, which can take up to {SHUTDOWN_SECONDS:.0f} seconds.", flush=True)


def _print_way_in(host: str, port: int, loopback: bool) -> None:
    from webapp.accounts.links import is_link_private

    if not settings.PUBLIC_URL and not loopback:
        print("Other machines can reach it, over plain HTTP: use it on a network that you trust.")
    elif not settings.PUBLIC_URL and (tunnel := tunnel_command(host, port)):
        print(f"\nTo reach it from your own machine, first run this there:\n  {tunnel}")
    if is_link_private():  # a service's log is widely readable
        print(f"\nSign in: {settings.PUBLIC_URL}/\n", flush=True)
    else:
        _print_link(host, port)


def _print_link(host: str, port: int) -> None:
    from webapp.accounts.links import owner_link

    print(f"\nSign in: {_address(host, port)}{owner_link()}\n", flush=True)


def _address(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::") else host_in_url(host)
    return settings.PUBLIC_URL or f"http://{name}:{port}"


def host_in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None


def _check_limits() -> None:
    """Read the worker's limits, so that a mistake in them shows now, and not when a run needs them."""
    from workers.claims import resume_tries, takeover_seconds

    resume_tries()
    takeover_seconds()


def _create_file_broker() -> None:
    """Send a first message under a lock, as processes would otherwise race to create the tables."""
    from webapp.scheduler.queue import wake_a_worker

    if not settings.REDIS_URL:
        with FileLock(settings.HOME / ".setup.lock"):
            wake_a_worker()


def set_up_django(check_redis: bool = True) -> None:
    """Load the dashboard's settings, and migrate its database."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()
    try:
        with FileLock(settings.HOME / ".setup.lock"):
            call_command("migrate", verbosity=0)
    except OperationalError as error:
        raise UserError(
            f"Cannot use the database: {cause_of(error)}. Check DATABASE_URL, or unset it for SQLite."
        ) from None
    if settings.REDIS_URL and check_redis:
        try:
            with redis.from_url(settings.REDIS_URL) as client:
                client.ping()
        except (redis.RedisError, ValueError) as error:
            cause = redact(str(error).rstrip("."))
            raise UserError(
                f"Cannot use Redis: {cause}. Check REDIS_URL, or unset it to do without."
            ) from None


@contextmanager
def _own_worker() -> Iterator[None]:
    leaving = threading.Event()
    thread = threading.Thread(target=_restart_worker, args=[leaving], daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()


def _restart_worker(leaving: threading.Event) -> None:
    """Keep a worker running. One that dies at once, as without its database, is tried ever less often."""
    wait = 0.0
    while not leaving.wait(wait):
        started, worker = time.monotonic(), start_child("rollscope", "worker")
        while worker.poll() is None and not leaving.wait(_LOOK_SECONDS):
            pass
        end_child(worker, _WORKER_GRACE_SECONDS)
        lasted = time.monotonic() - started > _LONGEST_WAIT_SECONDS
        wait = 1.0 if lasted else min(max(1.0, 2 * wait), _LONGEST_WAIT_SECONDS)
        if not leaving.is_set():
            logger.warning(
                "The worker ended with code %s. Another starts in %.0f s.", worker.returncode, wait
            )
