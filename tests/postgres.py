"""The database tests, on a PostgreSQL server of their own: python -m tests.postgres [pytest arguments]."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

from tests.support.system import free_port, require, wait_for

# As on most servers, and unlike SQLite or the C locale, "a" sorts before "B" and "É" has a lower case.
_LOCALE = ["-E", "UTF8", "--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"]


@contextmanager
def postgres_server():
    """Yields its URL."""
    initdb = Path(require("PostgreSQL", *glob("/usr/lib/postgresql/*/bin/initdb"), "initdb")).resolve()  # noqa: PTH207
    port, user = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run(
            [initdb, "-D", "data", "-U", "test", "-A", "trust", "-N", *_LOCALE], check=True, **options
        )
        address = ["-h", "127.0.0.1", "-p", str(port)]
        command = [initdb.with_name("postgres"), "-D", "data", "-F", "-k", "", *address]
        ready = [initdb.with_name("pg_isready"), "-q", "-U", "test", "-d", "postgres", *address]
        with subprocess.Popen([*command, "-c", "log_min_messages=panic"], **options) as server:
            try:
                wait_for(lambda: server.poll() is not None or subprocess.run(ready).returncode == 0)
                assert server.poll() is None, "PostgreSQL did not start"
                yield f"postgres://test@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)  # on SIGTERM it would wait for its clients


if __name__ == "__main__":
    with postgres_server() as url:
        command = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/webapp tests/workers"]
        tests = subprocess.run([*command, *sys.argv[1:]], env=os.environ | {"TEST_DATABASE_URL": url})
    sys.exit(tests.returncode)
