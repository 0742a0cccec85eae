"""A run's records as JSON Lines or CSV, a line at a time."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from rlcore.rundir import MANIFEST, RunDir
from rlcore.rundir.events import json_line, storable
from rlcore.rundir.records import Played

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)

Row = dict[str, Any]


def table_lines(
    read: Callable[[], Iterable[Row]], what: str, extension: str, run: Path | None = None
) -> Iterator[bytes]:
    """`read` gives the rows of the run's export `what`, and may be called twice."""
    if extension == "jsonl":
        return map(json_line, read())
    if what in ("rollouts", "evals"):  # too many to read twice
        return _csv(read(), lambda first: list(dict.fromkeys([*first, *_episode_columns(run, what)])))
    # A task may first turn up in any step.
    columns = list(dict.fromkeys(name for row in read() for name in _flat(row)))
    return _csv(map(_flat, read()), lambda _: columns)


def _episode_columns(run: Path | None, what: str) -> list[str]:
    """In a mix, the first row may be a single answer, which lacks them."""
    if not (run and (run / MANIFEST).exists() and RunDir(run).config.has_episodes):
        return []
    return [
        name for name in Played.__annotations__ if what == "rollouts" or name not in ("branches", "tools")
    ]


def _csv(rows: Iterable[Row], columns_of: Callable[[Row], list[str]]) -> Iterator[bytes]:
    columns: list[str] = []
    for index, row in enumerate(rows):
        if index == 0:
            columns = columns_of(row)
            yield _line(columns)
        yield _line(map(row.get, columns))


def _flat(row: Row, prefix: str = "") -> Row:
    flat: Row = {}
    for key, value in row.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _line(values: Iterable[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return storable(line.getvalue()).encode()


def unguarded(cell: str) -> str:
    """The text of an exported CSV's cell, without the apostrophe that kept a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and _cell(cell[1:]) == cell else cell


def _cell(value: Any) -> str:
    if isinstance(value, str):  # after an apostrophe, a spreadsheet does not run it as a formula
        may_run = value.startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if may_run else value
    return "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
