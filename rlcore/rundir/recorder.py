"""Writes a run directory. Each attempt at a run appends only to files of its own."""

import json
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from rlcore.config import RunConfig, to_data, to_toml
from rlcore.config.files import each_value
from rlcore.config.imported import ImportedConfig
from rlcore.errors import UserError
from rlcore.plugins import module_hashes
from rlcore.plugins.objects import function_name, is_missing, is_object, role
from rlcore.rundir import (
    CONFIG,
    DRAFTS,
    EVENTS,
    FORMAT_VERSION,
    MANIFEST,
    ROWS,
    RunDir,
    attempt_path,
    attempts,
    has_results,
    last_ready,
)
from rlcore.rundir.events import Event, Kind, json_line, storable
from rlcore.rundir.extension import require_extendable
from rlcore.rundir.fencing import Superseded, locked, own_claim, seal
from rlcore.rundir.given_rows import place_in_run
from rlcore.rundir.problems import PROBLEMS, StoredProblems, problem_line
from rlcore.rundir.records import Checkpoint, EvalRow, Evaluation, Notice, ProgressReport, Ready, Row, Step
from rlcore.system.disk import lack_of_disk, publish, sync
from rlcore.types import Problem

_PROGRESS_SECONDS = 0.5
# They change how a run is computed, not what, so they may differ on resuming: on other hardware, say.
_MAY_CHANGE = (
    "optimizer.micro_batch_tokens",
    "optimizer.gradient_checkpointing",
    "alerts.stop_on_severe",
    "checkpoint.minutes",
    "checkpoint.keep",
    "checkpoint.keep_best",
    "checkpoint.snapshots",
    "sampling.token_detail",
    "sampling.ahead",  # it needs a server, so it must be free to change with the engine
    "engine.",
    "hardware.",
    "tracking.",
)


@contextmanager
def claim_directory(path: Path, config: RunConfig, claim: int | None = None) -> Iterator[RunDir]:
    """Hold the directory for this config alone, creating it if need be. A worker gives its `claim`."""
    if isinstance(config, ImportedConfig):
        raise UserError(
            "This config stands for another trainer's logs, and cannot be trained. Write your own."
        )
    with ExitStack() as holding:
        try:
            path.mkdir(parents=True, exist_ok=True)
            if not (path / MANIFEST).exists() and any(path.glob("[!.]*")):
                raise UserError(
                    f"{path} holds other files and is not a run directory. Choose a new or empty folder."
                )
            holding.enter_context(locked(path, claim or own_claim()))
            if not (path / MANIFEST).exists():
                write_whole(path / MANIFEST, json.dumps({"format": FORMAT_VERSION}) + "\n")
            run = RunDir(path)
            # Until something is recorded, a corrected config may take the place of a mistaken one.
            if has_results(path):
                _require_same(run, config)
                require_extendable(run, config.steps)
            else:
                write_whole(path / CONFIG, to_toml(config))
        except OSError as error:
            advice = lack_of_disk(error) or f"{error.strerror}. Choose another folder."
            raise UserError(f"Cannot write a run to {path}: {advice}") from None
        yield run


class Recorder:
    """One attempt's events. Rows are on disk before the event that points to them."""

    def __init__(
        self, run: Path, listener: Callable[[Event], None] | None = None, attempt: int | None = None
    ) -> None:
        """It begins a new attempt, unless it is given one to carry on."""
        self.run = run
        self.attempt = attempt or _begin(run)
        self.path = attempt_path(run, self.attempt)
        self.drafts = self.path / DRAFTS  # whatever it publishes or removes passes through here
        self.listeners = [listener] if listener else []
        self._last_progress = ("", 0.0, 0.0)
        self._writing = threading.RLock()  # a thread that samples ahead may have a notice

    @overload
    def record(
        self, kind: Literal["start", "alert", "end"], data: dict[str, Any], step: int | None = None
    ) -> None: ...
    @overload
    def record(self, kind: Literal["progress", "notice"], data: ProgressReport | Notice) -> None: ...
    @overload
    def record(self, kind: Literal["ready"], data: Ready, step: int | None) -> None: ...
    @overload
    def record(self, kind: Literal["checkpoint"], data: Checkpoint, step: int) -> None: ...
    @overload
    def record(
        self, kind: Literal["step"], data: Step, step: int, rows: Iterable[Row] | None = None
    ) -> None: ...
    @overload
    def record(
        self, kind: Literal["eval", "set"], data: Evaluation, step: int, rows: Iterable[EvalRow]
    ) -> None: ...
    def record(
        self, kind: Kind, data: Any, step: int | None = None, rows: Iterable[Row] | None = None
    ) -> None:
        """Every event is written here."""
        if self.drafts.is_file():
            raise Superseded(self.run)
        fields: dict[str, Any] = {"kind": kind, "time": time.time(), "step": step, "rows": None}
        with self._writing:
            if rows is not None:
                content = b"".join(map(json_line, rows))
                fields |= {"rows": self._append(ROWS, content, durable=True), "checksum": zlib.crc32(content)}
            self._append(EVENTS, json_line({**fields, "data": data}), durable=kind != "progress")
            for listener in self.listeners:
                listener(Event(**fields, data=storable(data), attempt=self.attempt))

    def store_problems(self, problems: Iterable[tuple[str, str, Problem]]) -> None:
        """Store those that the run has not met, each given after its task's label and its id."""
        new = {(task, id_): each for task, id_, each in problems if (task, id_) not in self._problems}
        if new:
            self._append(PROBLEMS, b"".join(problem_line(*key, new[key]) for key in new), durable=True)
            self._problems.update(new)

    @cached_property
    def _problems(self) -> set[tuple[str, str]]:
        try:
            return set(StoredProblems.of_run(self.run).known)
        except UserError:  # a damaged file must not cost the run
            return set()

    def notice(self, message: str) -> None:
        self.record("notice", {"message": message})

    def routine_notice(self, message: str) -> None:
        self.record("notice", {"message": message, "routine": True})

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
        # Unbuffered, or closing the file would write the rest of what has just been cut off.
        with (self.path / name).open("ab", buffering=0) as file:
            start, rest = file.tell(), memoryview(content)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException:
                file.truncate(start)  # half a line would spoil the next one
                raise
            if durable:
                os.fsync(file.fileno())
        if not start:
            sync(self.path)
        return start, start + len(content)


def _begin(run: Path) -> int:
    """A new attempt's number."""
    while True:
        earlier = attempts(run)
        attempt = max(earlier, default=0) + 1
        path = attempt_path(run, attempt)
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if not path.is_dir():
                raise
            continue  # a process of an older claim was quicker
        seal(run, earlier, own_claim())
        try:
            (path / DRAFTS).mkdir()
        except FileExistsError:
            raise Superseded(run) from None
        sync(path.parent)
        sync(run)
        return attempt


def _require_same(run: RunDir, config: RunConfig) -> None:
    stored, given = each_value(to_data(run.config)), each_value(to_data(config))
    differences = [
        _difference(run, key, stored.get(key, "not set"), given.get(key, "not set"))
        for key in {**stored, **given}
        if stored.get(key) != given.get(key) and key != "steps" and not key.startswith(_MAY_CHANGE)
        # Whether auto comes to what the run has used is checked once the data is open.
        if not (key.endswith((".template", ".verifier")) and given.get(key) == "auto")
    ]
    if differences:
        raise UserError(
            f"{run.path} holds a run with another config: {'; '.join(differences[:5])}. "
            "Choose a new folder, or repeat that run's settings to resume it."
        )


def _difference(run: RunDir, key: str, stored: Any, given: Any) -> str:
    if place_in_run(stored) and place_in_run(given):
        return f"the rows of {key} have changed"
    old, new = str(stored), str(given)
    if not (is_object(old) and is_object(new) and function_name(old) == function_name(new)):
        old, new = (f"the function {function_name(e)}" if is_object(e) else e for e in (old, new))
        return f"{key} is {old} there and {new} here"
    ready = last_ready(run)
    sources = [*ready.get("tasks", {}).values(), *ready.get("sets", {}).values()]
    then = next((used["modules"][old] for used in sources if old in used["modules"]), {})
    now = {} if is_missing(new) else module_hashes(new)
    part = next((name for name, digest in now.items() if then.get(name, digest) != digest), None)
    changed = f"the {role(key)} {function_name(new)} ({key}) has changed"
    return f"{changed}, since {part}, which it uses, is different" if part else changed


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)
