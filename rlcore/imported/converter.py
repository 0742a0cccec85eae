"""Keeps a run directory in step with another trainer's logs, one step at a time.

The directory only grows. When a step's files or metrics change, a `ready` event supersedes it and all later
ones, as after a resume, and they are converted again.
"""

import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from rlcore.config import to_toml
from rlcore.config.imported import MOST_STEPS, imported_config
from rlcore.errors import UserError
from rlcore.imported import records
from rlcore.imported.alerts import LogDetector
from rlcore.imported.logs import LoggedStep, Logs, Progress, Unreadable
from rlcore.monitoring.alerts.rules import Alert
from rlcore.rundir import CONFIG, EVENTS, FORMAT_VERSION, MANIFEST, attempts, current_events, read_rows
from rlcore.rundir.ending import FINISHED
from rlcore.rundir.events import Event
from rlcore.rundir.problems import PROBLEMS, problem_line
from rlcore.rundir.recorder import Recorder, write_whole
from rlcore.units import counted

_LEDGER = "converted.json"
_NOT_CURVES = ("tasks", "measures", "logged", "non_finite", "led_by")


class _File(NamedTuple):
    """A file as it was last seen."""

    size: int
    modified: int
    checksum: int
    fault: str = ""  # why it could not be read
    outdated: bool = False  # the run went back to before it, and has not yet written it again


@dataclass
class _Ledger:
    """What the directory was made from. It is written last, so that work that broke off is done again."""

    files: dict[str, Any] = field(default_factory=dict)  # each is a `_File`
    steps: dict[str, int] = field(default_factory=dict)  # a checksum of what each was made from
    reading: dict[str, Any] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)  # the `logs` of the last `ready` event


class Converter:
    """Converts `logs` to the run directory at `path`. Several processes may do so at once."""

    def __init__(self, logs: Logs, path: Path) -> None:
        self.logs, self.path = logs, path
        self._size = -1  # of the events, when this converter last wrote to them

    def update(self, anew: bool = False) -> list[str]:
        """Converts what has changed, or `anew` everything, and says which files are left out and why."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".converting.lock"):
            stored = (self.path / _LEDGER).exists() and not anew
            ledger = _Ledger(**json.loads((self.path / _LEDGER).read_bytes())) if stored else _Ledger()
            before = json.dumps(vars(ledger))
            warnings = self._update(ledger)
            if (after := json.dumps(vars(ledger))) != before:
                write_whole(self.path / _LEDGER, after)
            return warnings

    def _update(self, ledger: _Ledger) -> list[str]:
        logs, steps = self.logs, self.logs.files()
        if far := [path for path, step in steps.items() if step > MOST_STEPS]:
            raise UserError(f"{far[0]} is not named after a training step. Move it out of the folder.")
        logs.reading, logs.evidence = json.loads(json.dumps(ledger.reading)), ledger.evidence
        files = _look(steps, ledger.files)
        progress = logs.progress([steps[path] for path, file in files.items() if file.outdated])
        # A step whose metrics have come is studied again, as they may say what its file holds.
        sums = _checksums(steps, files, progress)
        for path in files:
            is_due = sums[steps[path]] != ledger.steps.get(str(steps[path]))
            if is_due and not (files[path].outdated or files[path].fault):
                try:
                    logs.study(path, steps[path])
                except Unreadable as error:
                    files[path] = files[path]._replace(fault=str(error))
        usable = {path: steps[path] for path, file in files.items() if not (file.fault or file.outdated)}
        warnings = _warnings(files)
        if not (usable or ledger.steps):
            raise Unreadable(
                next((file.fault for file in files.values()), f"{logs.folder} has no logs any more.")
            )

        sums = _checksums(steps, files, progress)
        known = ledger.steps if logs.reading == ledger.reading else {}
        first = min((step for step, own in sums.items() if known.get(str(step)) != own), default=None)
        if first is not None or ledger.described != self._described(ledger, progress, warnings):
            self._open()
            if first is not None:
                self._go_back(first if known else 0, ledger)
                self._convert([step for step in sorted(sums) if step >= first], usable, progress, ledger)
            self._describe(ledger, progress, warnings)
            newest = max((file.modified for file in files.values()), default=0)
            os.utime(self._events, ns=(newest, newest))  # by which the dashboard tells a run that has ended
            self._size = self._events.stat().st_size
        ledger.files = {str(path): file for path, file in files.items()}
        ledger.steps |= {str(step): own for step, own in sums.items()}
        ledger.reading = logs.reading
        return warnings

    @property
    def _events(self) -> Path:
        return self._recorder.path / EVENTS

    def _open(self) -> None:
        """Catches up with what another process, or an update that broke off, has written."""
        size, self._size = self._size, -1
        if size >= 0 and size == self._events.stat().st_size:
            return
        begun = bool(attempts(self.path))
        self._recorder = Recorder(self.path, self._hear, attempt=1 if begun else None)
        if self._events.exists():
            self._recorder.mend()
        else:
            self._recorder.record("start", {})
        self._replay()

    def _replay(self) -> None:
        self._detector = LogDetector(self.path)
        self._last: int | None = None  # step
        self._first_evaluation: Event | None = None
        self._announced: Mapping[str, Any] = {}  # in the last `ready` event
        for event in current_events(self.path, "step", "eval"):
            self._note(event)

    def _hear(self, event: Event) -> None:
        for alert in self._note(event) if event.kind in ("step", "eval") else ():
            self._recorder.record("alert", asdict(alert), event.step)

    def _note(self, event: Event) -> list[Alert]:
        self._last = event.step
        if event.kind == "eval":
            self._first_evaluation = self._first_evaluation or event
        return self._detector.see(event)

    def _go_back(self, first: int, ledger: _Ledger) -> None:
        """Supersedes the steps from `first` on."""
        if self._last is None or self._last < first:
            return
        earlier = (event.step or 0 for event in current_events(self.path, "step", "eval"))
        kept = max((step for step in earlier if step < first), default=None)
        self._recorder.record("ready", {"commits": {}, "logs": ledger.described}, kept)
        self._replay()
        ledger.steps = {step: own for step, own in ledger.steps.items() if int(step) < first}
        if kept is None:
            ledger.described = {}

    def _convert(
        self, steps: Sequence[int], usable: Mapping[Path, int], progress: Progress, ledger: _Ledger
    ) -> None:
        files, task = defaultdict(list), self.logs.trainer
        judged = self.logs.reading.get("judged", False)
        for path, step in usable.items():
            files[step].append(path)
        for step in steps:
            logged = self.logs.read(step, files[step]) if step in files else LoggedStep()
            self._store_problems(logged)
            samples = (each for group in (*logged.rollouts, *logged.answers) for each in group)
            rewards = {name: weight for each in samples for name, (weight, _) in each.scores.items()}
            ledger.described = ledger.described | {"rewards": ledger.described.get("rewards", {}) | rewards}
            rows, metrics = records.rollout_rows(step, task, logged.rollouts), progress.metrics.get(step, {})
            if step and (rows or metrics):
                own = records.step_metrics(task, rows, judged) if rows else {"rollouts": 0, "logged": {}}
                data: Any = {**metrics, **own, "logged": own["logged"] | metrics.get("logged", {})}
                self._recorder.record("step", data, step, rows or None)
                _note_step(ledger, data)
            if answers := records.answer_rows(step, task, logged.answers):
                first = read_rows(self.path, self._first_evaluation) if self._first_evaluation else None
                data = records.evaluation(task, answers, first, judged)
                self._recorder.record("eval", data, step, answers)
                ledger.described = ledger.described | {
                    "problems": len(logged.answers),
                    "samples": data["samples"],
                }

    def _store_problems(self, logged: LoggedStep) -> None:
        problems = {each.problem.id: each.problem for g in (*logged.rollouts, *logged.answers) for each in g}
        with (self._recorder.path / PROBLEMS).open("ab") as file:
            file.write(b"".join(problem_line(self.logs.trainer, *each) for each in problems.items()))

    def _described(self, ledger: _Ledger, progress: Progress, warnings: list[str]) -> dict[str, Any]:
        return ledger.described | {
            "trainer": self.logs.trainer,
            "model": progress.model,
            "steps": progress.steps,
            "finished": progress.finished,
            "judged": self.logs.reading.get("judged", False),
            "notes": self.logs.notes(),
            "warnings": warnings,
        }

    def _describe(self, ledger: _Ledger, progress: Progress, warnings: list[str]) -> None:
        """Writes the config, and the events that say what the logs hold and whether the run has finished."""
        described = self._described(ledger, progress, warnings)
        steps = max(progress.steps or 1, self._last or 1)
        write_whole(self.path / CONFIG, to_toml(imported_config(self.logs.folder, steps, described)))
        if not (self.path / MANIFEST).exists():
            write_whole(self.path / MANIFEST, json.dumps({"format": FORMAT_VERSION}) + "\n")
        if described != self._announced or progress.finished:
            self._recorder.record("ready", {"commits": {}, "logs": described}, self._last)
        if progress.finished:
            self._recorder.record("end", FINISHED.data)
        ledger.described = self._announced = described


def _note_step(ledger: _Ledger, data: Mapping[str, Any]) -> None:
    """Notes which curves there are, and the largest batch."""
    described = ledger.described = dict(ledger.described)
    parts = [name for task in data.get("tasks", {}).values() for name in task["reward_parts"]]
    curves = [key for key, value in data.items() if key not in _NOT_CURVES and value is not None]
    for key, names in {"curves": curves, "logged": data["logged"], "parts": parts}.items():
        described[key] = list(dict.fromkeys([*described.get(key, ()), *names]))
    if groups := data.get("groups"):
        described.setdefault("groups", groups)
        described.setdefault("group_size", round(data["rollouts"] / groups))


def _look(steps: Mapping[Path, int], seen: Mapping[str, Any]) -> dict[Path, _File]:
    """Each file as it is now, in the order of their steps."""
    files: dict[Path, _File] = {}
    restart: tuple[int, int] | None = None  # a step and a time
    for path in sorted(steps, key=steps.__getitem__):
        stat, old = path.stat(), _File(*seen[str(path)]) if str(path) in seen else None
        if old and (old.size, old.modified) == (stat.st_size, stat.st_mtime_ns):
            is_older = restart is not None and steps[path] > restart[0] and old.modified < restart[1]
            files[path] = old._replace(outdated=old.outdated or is_older)
            continue
        file = files[path] = _File(stat.st_size, stat.st_mtime_ns, zlib.crc32(path.read_bytes()))
        if old and old.checksum == file.checksum:
            files[path] = file._replace(fault=old.fault)
        elif old and not old.fault:  # written again: the run has resumed from before it
            restart = restart or (steps[path], file.modified)
    return files


def _checksums(steps: Mapping[Path, int], files: Mapping[Path, _File], progress: Progress) -> dict[int, int]:
    sources: dict[int, list[Any]] = defaultdict(list)
    for path, file in files.items():
        sources[steps[path]].append(None if file.fault or file.outdated else file.checksum)
    for step, metrics in progress.metrics.items():
        sources[step].append(metrics)
    return {step: zlib.crc32(json.dumps(own).encode()) for step, own in sources.items()}


def _warnings(files: Mapping[Path, _File]) -> list[str]:
    faults = [f"{file.fault} It is left out until it is whole." for file in files.values() if file.fault]
    warnings = faults[:3] + [f"So are {counted(len(faults) - 3, 'more file')}."] * (len(faults) > 3)
    if outdated := _names(path for path, file in files.items() if file.outdated):
        warnings.append(
            f"The run has gone back to an earlier step, so what it had logged after that is left out "
            f"({outdated}). To read every file, import it with --rebuild."
        )
    return warnings


def _names(paths: Iterable[Path]) -> str:
    names = [path.name for path in paths]
    return f"{names[0]} to {names[-1]}" if len(names) > 1 else "".join(names)
