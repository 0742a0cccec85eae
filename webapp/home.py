"""The folder that holds the dashboard's state."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from rlcore.errors import UserError
from rlcore.system.home import FOLDERS, private_folder, private_home
from rlcore.system.home import home as home_path


def open_home() -> tuple[Path, str]:
    """The folder and the secret key in it, both made on first use."""
    try:
        home = private_home()
        for name in FOLDERS:
            private_folder(name)
        # SQLite would make these readable by all. Its -wal, -shm and -journal files take their mode.
        for variable, name in (("DATABASE_URL", "rollscope.sqlite3"), ("REDIS_URL", "broker.sqlite3")):
            if not os.environ.get(variable):
                with suppress(FileExistsError):
                    (home / name).touch(mode=0o600, exist_ok=False)
        key = home / "secret-key"
        with FileLock(home / ".setup.lock"):
            if not key.exists() or not key.read_text():
                key.touch(mode=0o600)
                key.write_text(secrets.token_urlsafe(50))
            return home, key.read_text()
    except OSError as error:
        raise UserError(
            f"Cannot use {home_path()}: {error.strerror}. Set ROLLSCOPE_HOME to a writable folder."
        ) from None
