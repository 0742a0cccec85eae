"""The folders whose files someone without a shell on this machine may name."""

import os
from pathlib import Path

from rlcore.errors import UserError
from rlcore.system.home import home

VARIABLE = "ROLLSCOPE_FOLDERS"


def configured() -> list[Path]:
    entries = [each.strip() for each in os.environ.get(VARIABLE, "").split(os.pathsep)]
    folders = [os.path.expanduser(entry) for entry in entries if entry]  # noqa: PTH111 - never raises
    if relative := [folder for folder in folders if not Path(folder).is_absolute()]:
        raise UserError(
            f"{VARIABLE} holds {relative[0]}, which is not a full path. Write it as in /data:/models."
        )
    return list(map(real, folders))


def shared() -> list[Path]:
    """The folders that are open to everyone who may start a run."""
    return [*configured(), *(real(home() / name) for name in ("data", "models", "runs", "datasets"))]


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def is_inside(path: Path, folders: list[Path]) -> bool:
    """Whether the path is in one of the folders. Hidden entries, such as .ssh and .env, do not count."""
    return any(
        path.is_relative_to(folder) and not any(part[0] == "." for part in path.relative_to(folder).parts)
        for folder in folders
    )


def how_to_add(folder: Path) -> str:
    value = os.pathsep.join(map(str, [*configured(), folder]))
    return f"set {VARIABLE}={value} where Rollscope starts"
