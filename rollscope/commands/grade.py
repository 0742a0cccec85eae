"""`rollscope grade`: grades a file of responses with one verifier."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlcore.config.sources import REWARD_MODEL, VerifierConfig, full_verifier_name
from rlcore.config.verifiers import ENVIRONMENT, TEACHER, VERIFIERS
from rlcore.datasets import read_rows
from rlcore.errors import UserError
from rlcore.formats.cells import DECODER, cell_text, column_name, plain, to_json, unpacked
from rlcore.rundir.events import json_line
from rlcore.rundir.exports import unguarded
from rlcore.types import Problem
from rlcore.verifiers.standalone import grade_responses

_EXPORTED = {"step", "problem_id", "question", "reference", "text"}


def run_grade(
    file: Path,
    verifier: str,
    threshold: float | None,
    model: str | None = None,
    label: str | None = None,
    reads: Any = None,
) -> None:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"{threshold} is not a score. Give a number, such as 0.5.", "--threshold")
    try:
        name = full_verifier_name(verifier)
    except ValueError as error:
        raise UserError(str(error), "--verifier") from None
    if name in ("auto", TEACHER, ENVIRONMENT):  # these score tokens and episodes, in a run
        usable = ", ".join(each for each in VERIFIERS if each not in (TEACHER, ENVIRONMENT))
        raise UserError(f"Name the verifier. Use one of: {usable}.", "--verifier")
    if name != REWARD_MODEL and (model or label or reads):
        raise UserError("--model, --label and --reads are for --verifier reward_model. Leave them out.")
    try:
        config = VerifierConfig(name=name, threshold=threshold, model=model, label=label, reads=reads)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(first["msg"].removeprefix("Value error, "), f"--{first['loc'][0]}") from None
    if not sum(1 for _ in _responses(file, config)):  # a faulty line is found before any grading
        raise UserError(f"{file} has no rows. Give rows with a response and a reference.")
    for row in grade_responses(config, _responses(file, config)):
        sys.stdout.buffer.write(json_line(row))


def _responses(file: Path, config: VerifierConfig) -> Iterator[tuple[Problem, str]]:
    verifier, needs_reference = config.name, not config.is_free
    for line, row in read_rows(file):
        if _EXPORTED.issubset(row):
            yield _exported(row, is_csv=isinstance(row["step"], str))
            continue
        cells = {column_name(name): cell for name, cell in row.items()}
        for column in ("response", "reference") if needs_reference else ("response",):
            if column not in cells:
                needs = "a response and a reference" if needs_reference else "a response"
                raise UserError(
                    f'{file}, line {line}: there is no "{column}". '
                    f"Each row needs {needs}, and may have a prompt."
                )
        *history, (_, question) = _turns(cells.get("prompt"))
        as_trained = plain(DECODER.decode(to_json(row)))  # a run's rows pass through JSON, so a date is text
        columns = {name: cell for name, cell in as_trained.items() if column_name(name) != "response"}
        problem = Problem(
            question, _reference(cells.get("reference"), verifier), None, False, tuple(history), columns
        )
        yield problem, _turns(cells["response"])[-1][1]


def _exported(row: dict[str, Any], is_csv: bool) -> tuple[Problem, str]:
    """A row of `rollscope export`. Its own fields, such as the templated prompt, are not its problem's."""
    question, reference, prefill, text = (
        unguarded(cell_text(row.get(name))) if is_csv else cell_text(row.get(name))
        for name in ("question", "reference", "prefill", "text")
    )
    columns = plain(unpacked(row.get("columns")))
    return Problem(question, reference, columns=columns if isinstance(columns, dict) else {}), prefill + text


def _reference(cell: Any, verifier: str) -> str:
    if verifier != "math":
        return cell_text(cell).strip()
    # As a dataset's is read: without a one-item list around it, or the working before it.
    is_wrapped = isinstance(cell, list) and len(cell) == 1
    return cell_text(cell[0] if is_wrapped else cell).rpartition("####")[2].strip()


def _turns(cell: Any) -> list[tuple[str, str]]:
    """A prompt or a response is text, or a list of messages."""
    if cell and isinstance(cell, list) and all(isinstance(turn, dict) and "content" in turn for turn in cell):
        return [(str(turn.get("role", "user")), cell_text(turn["content"])) for turn in cell]
    return [("user", cell_text(cell))]
