"""Other trainers' logs, converted to run directories. docs/from-trl.md says what is read.

The trainer's own folder is only ever read.
"""

import atexit
import hashlib
import logging
import os
import shutil
import tempfile
from pathlib import Path

from rlcore.errors import UserError
from rlcore.imported.converter import Converter
from rlcore.imported.logs import Logs
from rlcore.imported.trl import TrlLogs, refuse_without_completions
from rlcore.imported.verl import VerlLogs
from rlcore.rundir import MANIFEST
from rlcore.system.home import home

COPIES = "imported"  # in the home folder
_opened: dict[Path, Converter] = {}  # by the folder of the logs


def find_logs(folder: Path) -> Logs | None:
    """The logs of TRL or verl in the folder. It is None for a run directory, and until there are any."""
    folder = Path(os.path.realpath(folder))
    if not folder.is_dir() or (folder / MANIFEST).exists():
        return None
    return TrlLogs.find(folder) or VerlLogs.find(folder)


def kept_copy(logs: Logs) -> Path:
    """Where `rollscope import` keeps the run directory that it makes of the logs."""
    return home() / COPIES / hashlib.sha256(os.fsencode(logs.folder)).hexdigest()[:16]


def converter_for(logs: Logs) -> Converter:
    """Its run directory is the dashboard's, if the logs are imported. Any other ends with this process."""
    if logs.folder not in _opened or not _opened[logs.folder].path.is_dir():
        copy = kept_copy(logs)
        _opened[logs.folder] = Converter(
            logs, copy if copy.is_dir() else Path(tempfile.mkdtemp("-rollscope"))
        )
    return _opened[logs.folder]


def converted(folder: Path) -> Path | None:
    """A run directory with all that the folder's logs hold by now, or None if it has no logs."""
    try:
        if not (logs := find_logs(folder)):
            refuse_without_completions(folder)
            return None
        converter = converter_for(logs)
        warnings = converter.update()
    except OSError as error:
        raise UserError(
            f"Cannot convert the logs in {folder}: {error}. Put that right, and try again."
        ) from None
    for warning in warnings:
        logging.getLogger(__name__).warning("Warning: %s", warning)
    return converter.path


@atexit.register
def remove_temporary_copies() -> None:
    while _opened:
        if (path := _opened.popitem()[1].path).parent.name != COPIES:
            shutil.rmtree(path, ignore_errors=True)
