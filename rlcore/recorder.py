"""Writes a run directory. Each attempt at a run appends only to files of its own."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlcore.config import RunConfig, to_data, to_toml
from rlcore.config.fields import flatten
from rlcore.errors import UserError
from rlcore.events import Event, Kind, json_line, storable
from rlcore.rundir import (
    CONFIG,
    EVENTS,
    FORMAT_VERSION,
    MANIFEST,
    ROWS,
    RunDir,
    attempt_path,
    attempts,
    has_results,
)

_LOCK = ".lock"
_PROGRESS_SECONDS = 0.5
# They change how a run is computed, not what, so they may differ on resuming: on other hardware, say.
_MAY_CHANGE = (
    "optimizer.micro_batch_tokens",
    "optimizer.gradient_checkpointing",
    "alerts.stop_on_severe",
    "checkpoint.snapshots",
    "engine.",
    "hardware.",
)


@contextmanager
def claim_directory(path: Path, config: RunConfig) -> Iterator[RunDir]:
    """Hold the directory for this config alone, creating it if need be."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / MANIFEST).exists() and any(not file.name.startswith(".") for file in path.iterdir()):
            raise UserError(
                f"{path} holds other files and is not a run directory. Choose a new or empty folder."
            )
        lock = FileLock(path / _LOCK, blocking=False)
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is training in {path}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write a run to {path}: {error.strerror}. Choose another folder.") from None
    try:
        if not (path / MANIFEST).exists():
            _write_whole(path / MANIFEST, json.dumps({"format": FORMAT_VERSION}) + "\n")
        run = RunDir(path)
        # Until something is recorded, a corrected config may take the place of a mistaken one.
        if has_results(path):
            _require_same(run, config)
        else:
            _write_whole(path / CONFIG, to_toml(config))
        yield run
    finally:
        lock.release()


class Recorder:
    """One attempt's events. Rows are on disk before the event that points to them."""

    def __init__(
        self, run: Path, listener: Callable[[Event], None] | None = None, attempt: int | None = None
    ) -> None:
        """It begins a new attempt, unless it is given one to carry on."""
        self.run = run
        self.attempt = attempt or max(attempts(run), default=0) + 1
        self.path = attempt_path(run, self.attempt)
        self.path.mkdir(parents=True, exist_ok=bool(attempt))
        self.listeners = [listener] if listener else []
        self._last_progress = ("", 0.0, 0.0)

    def record(
        self,
        kind: Kind,
        data: dict[str, Any],
        step: int | None = None,
        rows: Iterable[dict[str, Any]] | None = None,
    ) -> None:
        span = None if rows is None else self._append(ROWS, b"".join(map(json_line, rows)), durable=True)
        fields: dict[str, Any] = {"kind": kind, "time": time.time(), "step": step, "rows": span}
        self._append(EVENTS, json_line({**fields, "data": data}), durable=kind != "progress")
        for listener in self.listeners:
            listener(Event(**fields, data=storable(data), attempt=self.attempt))

    def notice(self, message: str) -> None:
        self.record("notice", {"message": message})

    def progress(
        self, activity: str, done: int | None = None, total: int | None = None, unit: str = ""
    ) -> None:
        """Recorded when the activity changes, after half a second, or after a twentieth of the work."""
        last_activity, last_time, last_share = self._last_progress
        now, share = time.monotonic(), (done or 0) / (total or 1)
        if activity != last_activity or now - last_time > _PROGRESS_SECONDS or share - last_share >= 0.05:
            self._last_progress = (activity, now, share)
            self.record("progress", {"activity": activity, "done": done, "total": total, "unit": unit})

    def mend(self) -> None:
        """Drop the half line that a killed process may have left, so that the attempt can be written to."""
        os.truncate(self.path / EVENTS, (self.path / EVENTS).read_bytes().rfind(b"\n") + 1)

    def _append(self, name: str, content: bytes, durable: bool) -> tuple[int, int]:
        with (self.path / name).open("ab") as file:
            start = file.tell()
            try:
                file.write(content)
                file.flush()
            except BaseException:
                os.truncate(file.fileno(), start)  # half a line would spoil the next one
                raise
            if durable:
                os.fsync(file.fileno())
        return start, start + len(content)


def _require_same(run: RunDir, config: RunConfig) -> None:
    stored, given = flatten(to_data(run.config)), flatten(to_data(config))
    differences = [
        f"{key} is {stored.get(key, 'not set')} there and {given.get(key, 'not set')} here"
        for key in {**stored, **given}
        if stored.get(key) != given.get(key) and not key.startswith(_MAY_CHANGE)
        # Whether auto comes to what the run has used is checked once the data is open.
        if not (key.endswith((".template", ".verifier")) and given.get(key) == "auto")
    ]
    if differences:
        raise UserError(
            f"{run.path} holds a run with another config: {'; '.join(differences[:5])}. "
            "Choose a new folder, or repeat that run's settings to resume it."
        )


def _write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
