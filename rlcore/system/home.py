"""Where Rollscope keeps its state, and keeping that from the machine's other users."""

import os
import stat
from contextlib import suppress
from pathlib import Path

SERVERS = "servers.toml"
FOLDERS = ("runs", "datasets", "merged", "hub", "hashes", "kept", "imported")
# The home folder itself stays as its owner made it: a vLLM server that runs as another user reads vllm/.
_OURS = ("secret-key", "rollscope.sqlite3*", "broker.sqlite3*", *FOLDERS)
_THE_USERS = ("data", "models", "plugins", SERVERS)


def home() -> Path:
    return Path(os.environ.get("ROLLSCOPE_HOME") or "~/.rollscope").expanduser().resolve()


def private_home() -> Path:
    """Makes the home folder if it is missing, and closes the state in it to other users."""
    (folder := home()).mkdir(mode=0o700, parents=True, exist_ok=True)
    for pattern in _OURS:
        for path in folder.glob(pattern):
            _close(path)
    for name in _THE_USERS:
        if not (folder / name).is_symlink():  # a link may lead to what others share
            _close(folder / name)
    return folder


def private_folder(name: str) -> Path:
    """A folder in the home that only this user can enter, made if it is missing."""
    (folder := private_home() / name).mkdir(mode=0o700, exist_ok=True)
    return folder


def _close(path: Path) -> None:
    with suppress(OSError):  # it is missing, another user's, or mounted read-only
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
