"""Indexes a run directory that something else writes, for `rollscope import`. It is only ever read."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import IntegrityError, InterfaceError, OperationalError, connection, transaction
from django.utils import timezone
from filelock import FileLock

from rlcore.config import RunConfig, to_toml
from rlcore.errors import UserError
from rlcore.imported import COPIES, find_logs, kept_copy
from rlcore.imported.converter import Converter
from rlcore.imported.logs import Unreadable
from rlcore.kinds import kind_of
from rlcore.rundir import CONFIG, EVENTS, MANIFEST, START, Cursor, RunDir, attempt_path, read_events
from rlcore.system.home import private_folder
from webapp.launch.starting import LONGEST_NAME, start_name
from webapp.runs.doorbell import ring
from webapp.runs.lineage import origin_of
from webapp.runs.models import Run
from workers.ingest import ingest
from workers.outages import cause_of

_QUIET_SECONDS = 30 * 60  # a live run reports its progress far more often, even around a large checkpoint
_QUIET = (
    "Nothing has been written for half an hour: its job was probably killed. It shows again if it resumes."
)
_NO_NEW_LOGS = "Nothing has been logged for half an hour, and the logs do not say whether it finished."
_BEAT = timedelta(seconds=2)
_LOOK_SECONDS = 0.5
_LOOK_AT_LOGS_SECONDS = 2.0  # each look lists all their files


def own_run(path: Path) -> Run | None:
    """The run that the dashboard itself trains there, if any."""
    # A run's directory may be a link to another disk.
    folders = [folder.name for folder in (settings.HOME / "runs").glob("*") if folder.resolve() == path]
    return Run.existing().filter(folder__in=folders, external_path="").first()


def converter_of(path: Path) -> Converter | None:
    """What keeps a run directory for the folder, if that holds another trainer's logs."""
    if not (logs := find_logs(path)):
        return None
    private_folder(COPIES)
    return Converter(logs, kept_copy(logs))


def adopt(path: Path, name: str) -> Run:
    """The row of the run that is in the directory now. The time of its first event tells one from another."""
    stored, began = RunDir(path).config, _began(path)
    config, folder = to_toml(stored), path if kind_of(stored).is_ours else Path(stored.tasks[0].source)
    start = _index_start(path, stored, following=False)
    with FileLock(settings.HOME / ".import.lock"), transaction.atomic():  # two imports make one row
        run = Run.existing().filter(external_path=str(path)).first()
        if run and not _holds(path, run, began):
            run = _let_go(run)
        run = run or _moved(path, began)
        if not run:
            origin = origin_of(stored.model.name) if kind_of(stored).is_ours else None
            is_start = folder.name == START and (folder.parent / MANIFEST).exists()
            run = Run.objects.create(
                parent=origin.run if origin else None,
                parent_step=origin.step if origin else None,
                name=name or (start_name(folder.parent.name) if is_start else folder.name[:LONGEST_NAME]),
                folder=f"imported-{secrets.token_hex(6)}",  # only a key: there is no such folder
                external_path=str(path),
                config_toml=config,
                status=Run.Status.RUNNING,
            )
        # Until it has results, a run may start again with a corrected config. Later, it may be extended.
        _update(run, name=name or run.name, external_path=str(path), config_toml=config, started_at=began)
        if start:
            _update(run, parent_id=start.pk, parent_step=start.config.steps)
    return Run.objects.get(pk=run.pk)


def _index_start(path: Path, config: RunConfig, following: bool) -> Run | None:
    """Index the supervised start inside the directory, if any. They may have been copied from elsewhere."""
    if not RunDir(path).holds_start(config):
        return None
    catch_up(start := adopt(path / START, ""), following)
    return start


def is_current(run: Run) -> bool:
    """Whether `adopt` would change nothing."""
    began = _began(run.path)
    if began != run.started_at or not _holds(run.path, run, began):
        return False
    config = RunDir(run.path).config
    if run.has_results and run.kind.is_ours:  # the config of another trainer's run grows with its logs
        return config.steps == run.config.steps
    return to_toml(config) == run.config_toml


def catch_up(run: Run, following: bool) -> None:
    """Index the run's new events, and give it the status that they show."""
    known = run.seq
    try:
        if run.started_at:  # or else a first event that has come since would not be known as this run's
            ingest(run)
    except (AttributeError, IntegrityError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{run.path} has a record that cannot be read ({error!r}). Copy the run directory again."
        ) from None
    last, file = run.events.order_by("seq").last(), attempt_path(run.path, run.attempt) / EVENTS
    if last and last.kind == "end":
        status = Run.Status.FINISHED if _has_finished(run) else last.data["status"]
        _end(run, status, last.data["reason"] or "", run.seq > known)
    elif run.started_at and time.time() - file.stat().st_mtime > _QUIET_SECONDS:
        _end(run, Run.Status.STOPPED, _QUIET if run.kind.is_ours else _NO_NEW_LOGS, run.seq > known)
    else:  # without a heartbeat, its pages say that nobody is following it
        _update(run, status=Run.Status.RUNNING, reason="", ended_at=None)
        if following and (not run.heartbeat_at or timezone.now() - run.heartbeat_at > _BEAT):
            _update(run, heartbeat_at=timezone.now())


def leave(run: Run) -> None:
    """Note that nothing follows the run any more, so that it does not seem live."""
    _update(run, heartbeat_at=None)


def _has_finished(run: Run) -> bool:
    """An extension that fails before it is ready leaves a run finished."""
    ready = run.events.filter(kind="ready").order_by("seq").values_list("seq", flat=True).last()
    return run.events.filter(kind="end", seq__gt=ready or 0, data__status="finished").exists()


def _holds(path: Path, run: Run, began: datetime | None) -> bool:
    """Whether the directory has all that was indexed of the run."""
    if not run.offset:
        return True
    file = attempt_path(path, run.attempt) / EVENTS
    return began == run.started_at and file.exists() and file.stat().st_size >= run.offset


def _let_go(run: Run) -> Run | None:
    """Part a row from its directory, which now holds another run. Returns it if that run can reuse it.

    A false start gives up its row. Results stay, and never lead to another run's files.
    """
    if not run.has_results:
        run.events.all().delete()
        _update(run, attempt=1, offset=0, progress=None, ended_at=None)
        return run
    status = Run.Status.STOPPED if run.active else run.status
    reason = f"Its folder, {run.path}, now holds another run. This is what had been indexed before that."
    _update(run, external_path=f"{run.path} (replaced)", status=status, reason=reason, progress=None)
    return None


def _moved(path: Path, began: datetime | None) -> Run | None:
    same = Run.existing().exclude(external_path="").filter(started_at=began) if began else []
    lost = (run for run in same if not os.path.exists(run.path / MANIFEST))  # noqa: PTH110 - never raises
    return next((run for run in lost if _holds(path, run, began)), None)


def _end(run: Run, status: str, reason: str, has_new_events: bool) -> None:
    ended_at = run.ended_at
    if has_new_events or not ended_at or (run.status, run.reason) != (status, reason):
        events = read_events(run.path, Cursor(run.attempt))
        ended_at = datetime.fromtimestamp(events[-1][0].time, UTC) if events else None
    _update(run, status=status, reason=reason, ended_at=ended_at, progress=None)


def _update(run: Run, **fields: Any) -> None:
    if changed := {name: value for name, value in fields.items() if getattr(run, name) != value}:
        Run.existing().filter(pk=run.pk).update(**changed)
        vars(run).update(changed)
        ring(run.pk)


def _began(path: Path) -> datetime | None:
    first = read_events(path, Cursor(), 1)
    if not first:
        return None
    began = datetime.fromtimestamp(first[0][0].time, UTC)
    return began.replace(microsecond=began.microsecond // 1000 * 1000)  # all that a dump of the rows keeps


class Follower:
    """Keeps up with an imported run: before its directory exists, across attempts and through outages."""

    def __init__(
        self, path: Path, name: str, found: Callable[[Run], None], say: Callable[[str], None]
    ) -> None:
        self._path, self._name, self._found, self._say = path, name, found, say
        self._said = ""
        self._converter: Converter | None = None
        self.run: Run | None = None

    def follow(self) -> Run:
        """Return the run once it has finished. One that failed or was stopped may yet be started again."""
        try:
            while not (run := self.look()) or run.status != Run.Status.FINISHED:
                time.sleep(_LOOK_AT_LOGS_SECONDS if self._converter else _LOOK_SECONDS)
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
            self._tell(f"The database is not answering ({cause_of(error)}). Still trying.")
        except Run.DoesNotExist:
            raise UserError("The run was deleted in the dashboard. Its folder stays as it is.") from None
        except Unreadable as error:
            self._tell(f"Waiting. {error}")
        except (UserError, OSError) as error:
            if not self.run:
                raise
            # A copy in progress, or a network file system, can show an event before its rows.
            self._tell(f"{error} Still trying.")
        return None

    def _look(self) -> Run | None:
        if self.run:
            self.run = Run.existing().get(pk=self.run.pk)
        self._converter, warnings = self._converter or converter_of(self._path), []
        if self._converter:
            self._path, warnings = self._converter.path, self._converter.update()
        if not self._has_begun():
            self._tell(f"Waiting for a run in {self._path}.")
            return None
        if not self.run or self.run.path != self._path or not is_current(self.run):
            earlier, self.run = self.run, adopt(self._path, self._name)
            if self.run != earlier:
                self._found(self.run)
        run = self.run
        catch_up(run, following=True)
        if not run.started_at and (start := _index_start(run.path, run.config, following=True)):
            self._tell(f"Waiting for its supervised start, run #{start.pk}.")
        elif self._converter and run.status != Run.Status.FINISHED:
            self._tell(" ".join([*warnings, run.reason, f"Following {run.logs['trainer']}'s logs."]).strip())
        elif run.status == Run.Status.RUNNING:
            self._tell(f"Following attempt {run.attempt}.")
        elif run.status != Run.Status.FINISHED:
            self._tell(f"The run has {run.status}. {run.reason}".strip() + " Waiting for it to start again.")
        return run

    def _has_begun(self) -> bool:
        if (self._path / MANIFEST).exists():
            return (self._path / CONFIG).exists()
        if (self._path / "completions").is_dir():  # TRL makes it long before its first file
            return False
        if self._path.is_file() or any(self._path.glob("[!.]*")):
            RunDir(self._path)  # no run can begin there either, and this says so
        return False

    def _tell(self, message: str) -> None:
        if message != self._said:
            self._said = message
            self._say(message)
