"""The run directory, which is the record of a run. docs/run-directory.md describes the format."""

import json
import os
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, overload

from pydantic_core import from_json

from rlcore.config import RunConfig
from rlcore.config.files import read_config
from rlcore.config.imported import IMPORTED, stored_config
from rlcore.errors import UserError, suggest
from rlcore.rundir import upgrade
from rlcore.rundir.events import Event
from rlcore.rundir.given_rows import with_own_rows
from rlcore.rundir.marks import Marked, save_mark
from rlcore.rundir.problems import StoredProblems
from rlcore.rundir.records import Checkpoint, EvalRow, Evaluation, Ready, RolloutRow, Step
from rlcore.stats.measures import Measure, from_record
from rlcore.stats.scores import best_step
from rlcore.stats.verdict import compare, why_no_verdict
from rlcore.system.disk import remove
from rlcore.system.home import home

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
MANIFEST, CONFIG, EVENTS, ROWS = "run.json", "config.toml", "events.jsonl", "rows.jsonl"
START = "start"  # the folder in which the command line and Python train a supervised start
_CONVERTER = "rlcore.imported:converted"  # by name, since it writes run directories with this package
DRAFTS, SEAL = "drafts", "sealed"  # in an attempt's folder; see fencing.py
SUPERSEDED = ".superseded"  # in model/, with its step, while the run trains on from it; see finals.py
_TABLES = ("metrics", "rollouts", "evals", "sets", "alerts")


@dataclass(frozen=True, order=True)
class Cursor:
    """A place in a run's events."""

    attempt: int = 1
    offset: int = 0


class RunDir:
    """Reads a run directory, also while the run is going.

    Given TRL's or verl's logs, it reads a run directory that is made of what they hold by then.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if os.path.isdir(path) and not os.path.exists(self.path / MANIFEST):  # noqa: PTH110, PTH112 - never raise
            self.path = resolve_name(_CONVERTER)(self.path) or self.path
        try:
            version = json.loads((self.path / MANIFEST).read_bytes())["format"]
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(
                f"{self.path} is not a run directory. Give the folder that `rollscope train --out` wrote, "
                "or one with TRL's completions/*.parquet or verl's numbered .jsonl files."
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"Cannot read {self.path / MANIFEST} ({error}). Check that it is a run's."
            ) from None
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} was written by a newer Rollscope (format {version}). Upgrade to open it."
            )

    @property
    def config(self) -> RunConfig:
        config = with_own_rows(stored_config(read_config(self.path / CONFIG)), self.path)
        if not self.holds_start(config):
            return config
        name = str(self.path.absolute() / START / "model")  # as the directory may have moved
        return config.model_copy(update={"model": config.model.model_copy(update={"name": name})})

    def holds_start(self, config: RunConfig) -> bool:
        """Whether the model that the config names is that of a supervised start inside this directory."""
        return (
            Path(config.model.name).parts[-2:] == (START, "model") and (self.path / START / CONFIG).exists()
        )

    @property
    def model_path(self) -> Path:
        """Where the final model is, once the run has finished."""
        return self.path / "model"

    @property
    def tokenizer_path(self) -> Path:
        return self.path / "tokenizer"

    def snapshots(self) -> dict[int, Path]:
        """The steps whose weights are kept, in order, the final model included. Each loads as a model."""
        is_final = self.model_path.is_dir() and not (self.model_path / SUPERSEDED).exists()
        return current_snapshots(self.path) | ({self.config.steps: self.model_path} if is_final else {})

    @property
    def finished(self) -> bool:
        """Whether it has done all its steps. An extension undoes that once it is ready to train."""
        finished = False
        for event, _ in _events(self.path, Cursor()):
            if event.kind == "ready":
                finished = False
            elif event.kind == "end" and event.data["status"] == "finished":
                finished = True
        return finished

    def metrics(self) -> Iterator[dict[str, Any]]:
        return ({"step": event.step, **event.data} for event in self._current("step"))

    def rollouts(self) -> Iterator[dict[str, Any]]:
        return self._with_columns(row for event in self._current("step") for row in self._rows(event))

    def evals(self) -> Iterator[dict[str, Any]]:
        events = current_events(self.path, "eval", "set")
        return self._with_columns(row for event in events for row in self._rows(event))

    def sets(self) -> Iterator[dict[str, Any]]:
        return ({"step": event.step, **event.data} for event in self._current("set"))

    def alerts(self) -> Iterator[dict[str, Any]]:
        return ({"step": event.step, **event.data} for event in self._current("alert"))

    def dataframe(self, table: str = "metrics") -> "pandas.DataFrame":
        """One of the tables above. In metrics, sets and alerts, nested fields become columns such as a.b."""
        import pandas

        if table not in _TABLES:
            raise UserError(f"A run has no table called {table}. {suggest(str(table), _TABLES)}")
        rows = list(getattr(self, table)())
        return pandas.DataFrame(rows) if table in ("rollouts", "evals") else pandas.json_normalize(rows)

    def best_step(self) -> int | None:
        """The step that did best on the held-out problems: 0 for the starting model, None before any."""
        return best_step({event.step or 0: event.data for event in self._current("eval")})

    def verdict(self) -> dict[str, Any] | None:
        """The latest evaluation against the one before training.

        None until there are both, and when too many of their answers are unscored: see `why_no_verdict`.
        """
        evals = self._current("eval")
        if len(evals) < 2:
            return None
        if not (
            verdict := compare(self._rows(evals[0]), self._rows(evals[-1]), recorded_measures(evals[-1].data))
        ):
            return None
        return {**verdict, "step": evals[-1].step, "final": evals[-1].step == self.config.steps}

    def why_no_verdict(self) -> str | None:
        """What keeps a run that has been evaluated twice from having a verdict."""
        if len(evals := self._current("eval")) < 2 or self.verdict():
            return None
        return why_no_verdict(self._rows(evals[0]), self._rows(evals[-1]), recorded_measures(evals[-1].data))

    # What draws a run knows every kind of run, and so lies above this package. It is looked up by name.
    def __repr__(self) -> str:
        try:
            state = resolve_name("rlcore.report.page:one_line")(self)
        except (UserError, OSError):  # a debugger or a traceback may be asking
            state = "unreadable"
        return f"<RunDir {self.path}: {state}>"

    def _repr_html_(self) -> str:
        """The verdict and the curves, which is how Jupyter displays a run."""
        return resolve_name("rlcore.report.page:notebook_html")(self)

    def rescore(
        self,
        overrides: Iterable[str] = (),
        *,
        verifiers: Sequence[Any] | None = None,
        weights: Mapping[str, float] | None = None,
        every: int = 1,
        regrade: bool = False,
    ) -> dict[str, Any]:
        """What other verifiers or weights would have changed on the stored rollouts. Nothing is written."""
        rescore = resolve_name("rlcore.rescoring.requests:rescore_in_python")  # of a higher layer
        return rescore(self, overrides, verifiers, weights, every=every, regrade=regrade)

    def survey(self, question: str, sample: int = 200) -> dict[str, Any]:
        """The judge's answers to a yes-or-no question about a sample of the rollouts, and their curve."""
        return resolve_name("rlcore.rescoring.survey:survey")(self, question, sample)

    def mark(self, rollout: Mapping[str, Any], right: bool | None) -> None:
        """Mark a rollout of `rollouts()` or of a rescore as right or wrong, or with None take that back."""
        # A row of a DataFrame has keys, though it is no Mapping.
        if not (hasattr(rollout, "keys") and {"step", "group", "sample", "text"} <= set(rollout.keys())):
            raise UserError(
                "Only a rollout can be marked. Give a row of rollouts(), or of a rescore's lists."
            )
        if right not in (True, False, None):
            raise UserError(f"{right!r} is not a mark. Give True for right, False for wrong, or None.")
        if self.config.kind == IMPORTED and not self.path.is_relative_to(home()):
            raise UserError(
                "These logs are open only for now, so a mark would be lost. `rollscope import` them."
            )
        save_mark(self.path, Marked.of(rollout), None if right is None else bool(right))

    def _with_columns(self, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Each with its problem's `columns`, if the run stores them. Those of an older step are null."""
        problems, key, columns = StoredProblems.of_run(self.path), None, None
        if not problems.known:
            yield from rows
            return
        for row in rows:
            if key != (key := (row["task"], row["problem_id"])):
                columns = (problem := problems.find(*key)) and problem.columns
            yield row | {"columns": columns}

    def _current(self, kind: str) -> list[Event]:
        return current_events(self.path, kind)

    def _rows(self, event: Event) -> list[dict[str, Any]]:
        return read_rows(self.path, event)


def attempt_path(run: Path, attempt: int) -> Path:
    return run / "attempts" / str(attempt)


def attempts(run: Path) -> list[int]:
    return sorted(int(path.name) for path in run.glob("attempts/*") if path.name.isdecimal())


def read_events(run: Path, after: Cursor, limit: int | None = None) -> list[tuple[Event, Cursor]]:
    """Events in the order written, each with the place just after it."""
    return list(islice(_events(run, after), limit))


@overload
def current_events(run: Path, kind: Literal["checkpoint"], /) -> list[Event[Checkpoint]]: ...
@overload
def current_events(run: Path, kind: Literal["step"], /) -> list[Event[Step]]: ...
@overload
def current_events(run: Path, *kinds: Literal["eval", "set"]) -> list[Event[Evaluation]]: ...
@overload
def current_events(run: Path, *kinds: str) -> list[Event]: ...
def current_events(run: Path, *kinds: str) -> list[Event]:
    """The events of these kinds, without those whose steps a later attempt did again."""
    events: list[Event] = []
    for event, _ in _events(run, Cursor()):
        if event.kind == "ready":
            events = [earlier for earlier in events if not earlier.superseded_by(event)]
        if event.kind in kinds:
            events.append(event)
    return events


def last_ready(run: RunDir) -> Ready:
    """How the latest attempt that got ready was set up; empty if none has."""
    readies = current_events(run.path, "ready")
    return upgrade.ready(readies[-1].data, run.config) if readies else {}


def began_with(run: RunDir) -> Ready:
    """What a resume is held to. It is empty until the run has results, as anything may change till then."""
    return last_ready(run) if has_results(run.path) else {}


def recorded_measures(data: Mapping[str, Any]) -> dict[str, Measure]:
    """What each task was measured by, given the data of a step's or an evaluation's event."""
    return from_record(upgrade.measures(data))


def evaluations_at(run: Path, step: int) -> dict[str, Event[Evaluation]]:
    """The step's evaluations by the name of their set, and under "" that of the held-out problems."""
    events = current_events(run, "eval", "set")
    return {event.data.get("set", ""): event for event in events if event.step == step}


def has_results(run: Path) -> bool:
    return any(event.kind in ("step", "eval", "set") for event, _ in _events(run, Cursor()))


@overload
def read_rows(run: Path, event: Event[Evaluation]) -> list[EvalRow]: ...
@overload
def read_rows(run: Path, event: Event[Step]) -> list[RolloutRow]: ...
def read_rows(run: Path, event: Event) -> list[Any]:
    # Rows are mostly log-probs, which this reads several times as fast as the standard library does.
    return [from_json(line) for line in read_row_bytes(run, event).splitlines()]


def read_row_bytes(run: Path, event: Event) -> bytes:
    """Its rows as JSON Lines. Raises `UserError` unless they are sound."""
    if event.rows is None:
        return b""
    start, end = event.rows
    path = attempt_path(run, event.attempt) / ROWS
    try:
        with path.open("rb") as file:
            file.seek(start)
            content = file.read(end - start)
        if len(content) < end - start:
            raise ValueError("it is cut short")
        if event.checksum is None:  # then parsing is the only check
            list(map(json.loads, content.splitlines()))
        elif zlib.crc32(content) != event.checksum:
            raise ValueError(f"the rows of step {event.step} have changed")
    except (OSError, ValueError) as error:
        raise _damaged(path, error) from None
    return content


def checkpoint_path(run: Path, event: Event[Checkpoint]) -> Path:
    return attempt_path(run, event.attempt) / event.data["file"]


def snapshot_path(run: Path, attempt: int, step: int) -> Path:
    return attempt_path(run, attempt) / f"snapshot-{step}"


def current_snapshots(run: Path) -> dict[int, Path]:
    """Without those whose steps a later attempt does again. Only the start of each attempt is read."""
    kept: dict[int, Path] = {}
    for attempt in attempts(run):
        ready = next((event for event, _ in _events(run, Cursor(attempt)) if event.kind == "ready"), None)
        if ready:
            kept = {step: path for step, path in kept.items() if step <= (ready.step or 0)}
        for path in attempt_path(run, attempt).glob("snapshot-*"):
            if (step := path.name.removeprefix("snapshot-")).isdecimal():
                kept[int(step)] = path
    return dict(sorted(kept.items()))


def find_snapshot(run: RunDir, step: int) -> Path:
    kept = run.snapshots()
    if step not in kept:
        steps = ", ".join(map(str, [0, *kept]))
        raise UserError(f"The weights of step {step} are not kept. Choose one of these steps: {steps}.")
    return kept[step]


def pin_snapshot(run_dir: RunDir | str | os.PathLike[str], step: int) -> Path:
    """The folder with the step's weights, which the run will from now on never remove."""
    run = run_dir if isinstance(run_dir, RunDir) else RunDir(run_dir)
    path = find_snapshot(run, step)
    if path != run.model_path:
        path.with_suffix(".pin").touch()
    return path if path.exists() else find_snapshot(run, step)  # it was being removed, as this then says


def hold_snapshot(run: RunDir, step: int) -> Path:
    """The folder with the step's weights, pinned only if it must be and can be. It may be read-only."""
    can_pin = not run.finished and os.access(run.path, os.W_OK)  # a finished run removes nothing
    return (pin_snapshot if can_pin else find_snapshot)(run, step).resolve()


def remove_snapshots(run: Path, keep: Container[Path], drafts: Path | None = None) -> None:
    """Remove all but those to keep and those that are pinned. An attempt gives its `drafts`.

    No lock stands between this and pinning, as a frozen process would hold it for ever. Instead each
    side acts, and then looks whether the other has.
    """
    for path in list(run.glob("attempts/*/snapshot-*")):
        if path.suffix == ".draft":  # left by a crash while it was being removed
            remove(path)
        elif not (path.suffix or path in keep or path.with_suffix(".pin").exists()):
            going = path.rename((drafts or path.parent) / f"{path.name}.draft")
            if path.with_suffix(".pin").exists():
                going.rename(path)
            else:
                remove(going)


def sealed_at(attempt: Path) -> int | None:
    """How many bytes of the attempt's events count, once another has taken over."""
    try:
        size, ended, _ = (attempt / SEAL).read_text().partition("\n")
    except FileNotFoundError:
        return None
    return int(size) if ended and size.isdecimal() else None


def _events(run: Path, after: Cursor) -> Iterator[tuple[Event, Cursor]]:
    for attempt in attempts(run):
        path = attempt_path(run, attempt) / EVENTS
        if attempt < after.attempt or not path.exists():
            continue
        end = sealed_at(path.parent)
        with path.open("rb") as file:
            file.seek(after.offset if attempt == after.attempt else 0)
            for line in file:
                if not line.endswith(b"\n"):  # still being written, or cut off by a crash
                    break
                if end is not None and file.tell() > end:  # by a process that came back too late
                    break
                try:
                    event = upgrade.event(Event(**json.loads(line), attempt=attempt))
                except (ValueError, TypeError, KeyError) as error:
                    raise _damaged(path, error) from None
                yield event, Cursor(attempt, file.tell())


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(
        f"{path} is damaged ({error}). Copy the run directory again, or restore it from a backup."
    )
