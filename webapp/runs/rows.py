"""Reads what the index leaves out, tokens and prefills, from steps of up to hundreds of megabytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.rundir import ROWS, attempt_path, current_events, read_rows
from rlcore.rundir.events import Event
from rlcore.rundir.problems import PROBLEMS, StoredProblems
from rlcore.rundir.records import RolloutRow
from webapp.runs.models import Rollout, Run

_UNREADABLE = (UserError, OSError, ValueError, KeyError)  # the page does without


def row_offsets(run: Path, event: Event) -> Iterator[int]:
    if event.rows is None:
        return
    start, end = event.rows
    with (attempt_path(run, event.attempt) / ROWS).open("rb") as file:
        file.seek(start)
        while start < end and (line := file.readline()):
            yield start
            start += len(line)


def whole_rows(run: Path, rollouts: Sequence[Rollout]) -> list[RolloutRow]:
    """Each rollout's row, with the tokens that the database leaves out."""
    places = [(rollout.step, rollout.group, rollout.sample) for rollout in rollouts]
    rows = [_row_at(run, r.attempt, r.offset) for r in rollouts if r.attempt and r.offset is not None]
    if unplaced := {rollout.step for rollout in rollouts if rollout.offset is None}:  # by an earlier release
        events = [event for event in current_events(run, "step") if event.step in unplaced]
        rows += [row for event in events for row in read_rows(run, event) if _place(row) in places]
    found = {_place(row): row for row in rows}
    return [found[place] for place in places]


def _place(row: RolloutRow) -> tuple[int, int, int]:
    return row["step"], row["group"], row["sample"]


def _row_at(run: Path, attempt: int, offset: int) -> RolloutRow:
    with (attempt_path(run, attempt) / ROWS).open("rb") as file:
        file.seek(offset)
        return json.loads(file.readline())


def add_prefills(run: Run, rollouts: Sequence[Any]) -> None:
    """Sets each rollout's `prefill`, the text that it was begun with. It reads one row of each group."""
    groups = {(each.step, each.group): each for each in rollouts if each.offset is not None}
    with suppress(*_UNREADABLE):
        rows = dict(zip(groups, whole_rows(run.path, list(groups.values())), strict=True))
        for rollout in rollouts:
            rollout.prefill = rows[rollout.step, rollout.group].get("prefill")


def evaluation_prefills(run: Run, name: str, step: int, seq: int) -> dict[str, str]:
    """Returns the text that each problem's answer was begun with. `seq` numbers the evaluation's event."""
    with suppress(*_UNREADABLE):
        return _read_prefills(run.path, name, step, seq)
    return {}


@lru_cache(maxsize=64)
def _read_prefills(path: Path, name: str, step: int, seq: int) -> dict[str, str]:
    return {
        row["problem_id"]: row["prefill"]
        for event in current_events(path, "set" if name else "eval")
        if (event.step, event.data.get("set") or "") == (step, name)
        for row in read_rows(path, event)
        if row.get("prefill")
    }


def problem_columns(run: Run, task: str, problem_id: str) -> Mapping[str, Any]:
    """The columns of a problem's row, if the run has stored them."""
    with suppress(*_UNREADABLE):
        sizes = sorted(file.stat().st_size for file in run.path.glob(f"attempts/*/{PROBLEMS}"))
        problem = _stored_problems(run.path, *sizes).find(task, problem_id)
        return problem.columns if problem else {}
    return {}


@lru_cache(maxsize=4)
def _stored_problems(path: Path, *_version: object) -> StoredProblems:
    return StoredProblems.of_run(path)
