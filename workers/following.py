"""Follows the runs that `rlcore.train` asks the dashboard to show, by way of rlcore/system/dashboard.py."""

import logging
import os
import threading
from functools import partial
from pathlib import Path

from filelock import FileLock

from rlcore.errors import UserError
from rlcore.system.dashboard import ANSWER, FOLLOWING, LOCK, REQUEST, write_whole
from rlcore.system.home import private_folder
from webapp.runs.models import Run
from workers.importing import Follower, own_run
from workers.outages import keep_doing

_LOOK_SECONDS = 0.5
logger = logging.getLogger(__name__)


class Requests:
    """Each request stays on disk until its attempt has ended, so a restarted dashboard takes it up again."""

    def __init__(self, address: str) -> None:
        self.folder, self._address = private_folder(FOLLOWING), address
        self._followers: dict[Path, Follower] = {}

    def keep_following(self, leaving: threading.Event) -> None:
        with FileLock(self.folder / LOCK):  # a second dashboard on this home waits its turn here
            for unread in self.folder.glob(f"*{ANSWER}"):
                unread.unlink(missing_ok=True)
            keep_doing(self.look, lambda: leaving.wait(_LOOK_SECONDS), leaving)

    def look(self) -> None:
        for request in sorted(self.folder.glob(f"*{REQUEST}")):
            try:
                goes_on = self._follow(request)
            except (UserError, OSError) as error:
                logger.info("A run is no longer followed. %s", error)
                goes_on = False
            if not goes_on:
                self._followers.pop(request, None)
                request.unlink(missing_ok=True)

    def _follow(self, request: Path) -> bool:
        path = Path(os.fsdecode(request.read_bytes()))
        if request not in self._followers:
            if run := own_run(path):
                self._answer(request, run)
                return False
            self._followers[request] = Follower(path, "", partial(self._answer, request), logger.debug)
        run = self._followers[request].look()
        return run.active if run else path.is_dir()

    def _answer(self, request: Path, run: Run) -> None:
        write_whole(request.with_suffix(ANSWER), f"{self._address}{run.get_absolute_url()}".encode())
