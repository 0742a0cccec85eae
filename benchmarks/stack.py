"""A whole deployment on loopback, for faults.py to break: PostgreSQL, Redis, the web server, two workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import psutil
import psycopg

WORKERS = ("worker-1", "worker-2")
_MARK = "FAULTS_MARK"  # whatever the web server and the workers start inherits it
_ROLLSCOPE = [sys.executable, "-m", "rollscope"]
_ENQUEUE = """
import django, sys
django.setup()
from rlcore import load_config
from webapp.scheduler.queue import enqueue
for file in sys.argv[1:]:
    enqueue(file.rpartition("/")[2], load_config(file), None)
"""


class Stack:
    """Like a service manager, it starts again whatever has died, unless that is being `kept_down`."""

    def __init__(self, folder: Path, **variables: str) -> None:
        self.folder, self.home = folder, folder / "home"
        self.port, self._redis_port, postgres_port = _free_ports(3)
        self._database = f"postgres://faults@127.0.0.1:{postgres_port}/postgres"
        self._environment = os.environ | variables | {_MARK: token_hex(8), "ROLLSCOPE_HOME": str(self.home)}
        self._environment |= {
            "DJANGO_SETTINGS_MODULE": "webapp.settings",
            "DATABASE_URL": self._database,
            "REDIS_URL": f"redis://127.0.0.1:{self._redis_port}/0",
        }
        self._initdb = _program("initdb", *map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))
        postgres, redis = str(self._initdb.resolve().with_name("postgres")), str(_program("redis-server"))
        self._commands = {
            "postgres": [postgres, "-D", "data", "-h", "127.0.0.1", "-p", str(postgres_port), "-k", ""],
            "redis": [redis, "--bind", "127.0.0.1", "--port", str(self._redis_port), "--save", ""],
            "web": [*_ROLLSCOPE, "serve", "--no-worker", "--port", str(self.port)],
            **{name: [*_ROLLSCOPE, "worker"] for name in WORKERS},
        }
        self._as_postgres: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses root
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.kept_down: set[str] = set()

    def start(self) -> str:
        """Returns the sign-in link."""
        self.folder.chmod(0o777)
        command = [
            str(self._initdb),
            "-D",
            "data",
            "-U",
            "faults",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run(command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **self._as_postgres)
        self.kept_down = {"web", *WORKERS}
        self.wait_for(lambda: self.query("SELECT 1") and _is_listening(self._redis_port), 60)
        self.kept_down = set()
        return self.wait_for(lambda: self.log("web").partition("Sign in: ")[2].partition("\n")[0])

    def enqueue(self, *files: Path) -> None:
        command = [sys.executable, "-c", _ENQUEUE, *map(str, files)]
        subprocess.run(command, env=self._environment, check=True)

    def query(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """No rows while the database is down."""
        with suppress(psycopg.OperationalError), psycopg.connect(self._database) as connection:
            return connection.execute(statement, values).fetchall()
        return []

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_for(self, condition: Callable[[], Any], seconds: float = 600) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            self._revive()
            if result := condition():
                return result
            if time.monotonic() > deadline:
                raise TimeoutError(f"Nothing has happened for {seconds} s. The logs are in {self.folder}.")
            time.sleep(0.2)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.wait_for(lambda: time.monotonic() > end)

    def family(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.Error):
            process = psutil.Process(self.processes[name].pid)
            return [process, *process.children(recursive=True)]
        return []

    def stop(self) -> list[str]:
        """As by Ctrl-C. Returns the commands of the processes that were left, having killed them."""
        for names in (("web", *WORKERS), ("redis", "postgres")):
            started = [self.processes[name] for name in names if name in self.processes]
            for process in started:
                process.send_signal(signal.SIGINT)
            for process in started:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(60)
        left = [" ".join(map(str, self._commands[n])) for n, p in self.processes.items() if p.poll() is None]
        for process in self.processes.values():
            process.kill()
            process.wait()
        for stray in psutil.process_iter():
            with suppress(psutil.Error):
                if stray.environ().get(_MARK) == self._environment[_MARK]:
                    left.append(" ".join(stray.cmdline()))
                    stray.kill()
        return left

    def _revive(self) -> None:
        for name, command in self._commands.items():
            if name in self.kept_down or (name in self.processes and self.processes[name].poll() is None):
                continue
            options = self._as_postgres if name == "postgres" else {"env": self._environment}
            with (self.folder / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    command, cwd=self.folder, stdout=log, stderr=log, start_new_session=True, **options
                )


def _program(*names: str) -> Path:
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        sys.exit(f"{names[0]} is not installed. Install PostgreSQL and Redis.")
    return Path(found)


def _free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
