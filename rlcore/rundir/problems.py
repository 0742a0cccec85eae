"""What a verifier needs of each problem beyond its rows, stored once so that a run can be rescored."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.types import Problem

PROBLEMS = "problems.jsonl"  # in an attempt's folder


def problem_line(task: str, problem_id: str, problem: Problem) -> bytes:
    """Unlike a row it is never indexed, so its columns stay exactly as a reward function got them."""
    fields = {name: getattr(problem, name) for name in ("history", "checks", "prefill", "plain_number")}
    if not problem.question.strip():  # its rows have its title in that place
        fields["question"] = problem.question
    stored = {"task": task, "problem_id": problem_id, **fields, "columns": dict(problem.columns)}
    return json.dumps(stored, separators=(",", ":"), default=str).encode() + b"\n"


class StoredProblems:
    """Finds problems in such files by their task and id. Only their places are held in memory."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._places: dict[tuple[str, str], tuple[Path, int]] = {}
        for path in files:
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    if line.endswith(b"\n"):  # or it is being written, or was cut off by a crash
                        stored = _parsed(line, path)
                        self._places[stored["task"], stored["problem_id"]] = path, offset
                    offset += len(line)

    @classmethod
    def of_run(cls, run: Path) -> "StoredProblems":
        files = (path for path in run.glob(f"attempts/*/{PROBLEMS}") if path.parent.name.isdecimal())
        return cls(sorted(files, key=lambda path: int(path.parent.name)))

    @property
    def known(self) -> Collection[tuple[str, str]]:
        return self._places.keys()

    def find(self, task: str, problem_id: str, question: str = "", reference: str = "") -> Problem | None:
        """The question and the reference are in every row, so the caller gives them."""
        if not (place := self._places.get((task, problem_id))):
            return None
        with place[0].open("rb") as file:
            file.seek(place[1])
            stored = _parsed(file.readline(), place[0])
        return Problem(
            stored.get("question", question),
            reference,
            plain_number=stored["plain_number"],
            history=tuple(map(tuple, stored["history"])),
            columns=stored["columns"],
            checks=tuple(map(tuple, stored["checks"])),
            prefill=stored["prefill"],
        )


def _parsed(line: bytes, path: Path) -> dict[str, Any]:
    try:
        return json.loads(line)
    except ValueError as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it, or delete it to have the dataset read instead."
        ) from None
