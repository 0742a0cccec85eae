"""`rollscope serve`, `worker` and `link`."""

import ipaddress
import os
import signal
import socket
import warnings
from contextlib import suppress

import django
import redis
import uvicorn
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError
from filelock import FileLock

from rlcore.errors import UserError
from rlcore.lifeline import GRACE_SECONDS, end_child, follow_parent, start_child

_WORKER_GRACE_SECONDS = 2 * GRACE_SECONDS  # it first gives its own child time to stop


def run_server(host: str, port: int, with_worker: bool) -> None:
    listener = _listen(host, port)
    _set_up()
    # Other machines may know this one by any name. On loopback the list stops DNS rebinding.
    loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    settings.ALLOWED_HOSTS.append(_in_url(host) if loopback else "*")
    config = uvicorn.Config(
        "webapp.asgi:application",
        lifespan="off",
        log_config=None,
        access_log=False,  # it would hold sign-in links
        timeout_graceful_shutdown=3,
    )
    config.load()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    worker = start_child("rollscope", "worker") if with_worker else None
    try:
        print(f"Rollscope is running, with its state in {settings.HOME}. Ctrl-C stops it.")
        if not loopback:
            print("Other machines can reach it, over plain HTTP: use it on a network that you trust.")
        _print_link(host, port)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    finally:
        if worker:
            end_child(worker, _WORKER_GRACE_SECONDS)


def run_worker() -> None:
    supervised = follow_parent(_WORKER_GRACE_SECONDS)
    _set_up()
    from workers.app import work

    if not supervised:
        print(f"Waiting for runs, with the state in {settings.HOME}. Ctrl-C stops this worker.", flush=True)
    # Celery warns about running as root, which is how containers and many GPU servers work.
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    work()


def print_link(host: str, port: int) -> None:
    _set_up()
    _print_link(host, port)


def _print_link(host: str, port: int) -> None:
    from webapp.accounts.links import owner_link

    name = socket.gethostname() if host in ("0.0.0.0", "::") else _in_url(host)
    print(f"\nSign in: http://{name}:{port}{owner_link()}\n", flush=True)


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None


def _set_up() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()
    try:
        with FileLock(settings.HOME / ".setup.lock"):
            call_command("migrate", verbosity=0)
    except OperationalError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot use the database: {cause}. Check DATABASE_URL, or unset it for SQLite."
        ) from None
    if settings.REDIS_URL:
        try:
            with redis.from_url(settings.REDIS_URL) as client:
                client.ping()
        except (redis.RedisError, ValueError) as error:
            cause = str(error).rstrip(".")
            raise UserError(
                f"Cannot use Redis: {cause}. Check REDIS_URL, or unset it to do without."
            ) from None
