"""Keeps up with an imported run: before its directory exists, across attempts and through outages."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.db import InterfaceError, OperationalError, connection

from rlcore.errors import UserError
from rlcore.rundir import CONFIG, MANIFEST, RunDir
from webapp.runs.models import Run
from workers.importing import adopt, catch_up, is_current, leave

_LOOK_SECONDS = 0.5


class Follower:
    def __init__(
        self, path: Path, name: str, found: Callable[[Run], None], say: Callable[[str], None]
    ) -> None:
        self._path, self._name, self._found, self._say = path, name, found, say
        self._said = ""
        self.run: Run | None = None

    def follow(self) -> Run:
        """Until the run has finished. One that failed or was stopped may yet be started again."""
        try:
            while not (run := self.look()) or run.status != Run.Status.FINISHED:
                time.sleep(_LOOK_SECONDS)
            return run
        finally:
            if self.run:
                with suppress(InterfaceError, OperationalError):  # its heartbeat soon says the same
                    leave(self.run)

    def look(self) -> Run | None:
        try:
            return self._look()
        except (InterfaceError, OperationalError) as error:  # the directory keeps everything meanwhile
            connection.close()
            cause = str(error).strip().partition("\n")[0]
            self._tell(f"The database is not answering ({cause}). Still trying.")
        except Run.DoesNotExist:
            raise UserError("The run was deleted in the dashboard. Its folder stays as it is.") from None
        except (UserError, OSError) as error:
            if not self.run:
                raise
            # A copy in progress, or a network file system, can show an event before its rows.
            self._tell(f"{error} Still trying.")
        return None

    def _look(self) -> Run | None:
        if self.run:
            self.run = Run.existing().get(pk=self.run.pk)
        if not self._has_begun():
            self._tell(f"Waiting for a run in {self._path}.")
            return None
        if not self.run or self.run.path != self._path or not is_current(self.run):
            earlier, self.run = self.run, adopt(self._path, self._name)
            if self.run != earlier:
                self._found(self.run)
        run = self.run
        catch_up(run, following=True)
        if run.status == Run.Status.RUNNING:
            self._tell(f"Following attempt {run.attempt}.")
        elif run.status != Run.Status.FINISHED:
            self._tell(f"The run has {run.status}. {run.reason}".strip() + " Waiting for it to start again.")
        return run

    def _has_begun(self) -> bool:
        if (self._path / MANIFEST).exists():
            return (self._path / CONFIG).exists()
        if self._path.is_file() or any(self._path.glob("[!.]*")):
            RunDir(self._path)  # no run can begin there either, and this says so
        return False

    def _tell(self, news: str) -> None:
        if news != self._said:
            self._said = news
            self._say(news)
