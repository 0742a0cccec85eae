"""The rows of a user's task function, fetched from a child process as they are needed."""

import json
import time
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any

from rlcore.errors import UserError
from rlcore.plugins.names import locate

IMPORT_SECONDS = 600.0  # a file may import torch and load a model
ROW_SECONDS = 120.0
TOTAL_SECONDS = 600.0
MAX_ROWS = 1_000_000
MAX_BYTES = 2 * 1024**3
_ENDLESS = (
    "A task must end: stop an endless generator after the rows you need, or save the rows as a dataset."
)


def task_rows(name: str, seconds: float = ROW_SECONDS, max_rows: int = MAX_ROWS) -> Iterator[dict[str, Any]]:
    """`seconds` is the longest wait for the next row."""
    from rlcore.system.pool import Process  # the config schema imports this package, and needs none of it

    code = locate(name, "task")
    process = Process("rlcore.plugins.child", environment={"PYTHONHASHSEED": "0"})  # the order of sets

    def ask(function: str, limit: float, *arguments: Any) -> Any:
        outcome = process.call(function, arguments, limit)
        match outcome.status:
            case "ok":
                return outcome.value
            case "refused":
                raise UserError(outcome.value)
            case "timeout":
                raise UserError(f"{name} gave no row for {limit:g} seconds. {_ENDLESS}")
        cause = outcome.value or "out of memory"
        raise UserError(f"{name} failed: {cause}. Call it from Python to find the cause.")

    try:
        ask("start_task", IMPORT_SECONDS, code)
        rows = size = 0
        waited = 0.0  # not the time that the caller spends on the rows
        while True:
            began = time.monotonic()
            lines = ask("next_rows", seconds)
            waited += time.monotonic() - began
            if not lines:
                return
            rows, size = rows + len(lines), size + sum(map(len, lines))
            if rows > max_rows:
                raise UserError(f"{name} gave more than {max_rows:,} rows. {_ENDLESS}")
            if size > MAX_BYTES:
                raise UserError(f"{name} gave more than {MAX_BYTES // 1024**3} GB. {_ENDLESS}")
            if waited > TOTAL_SECONDS:
                raise UserError(f"{name} was still going after {TOTAL_SECONDS:g} seconds. {_ENDLESS}")
            yield from map(json.loads, lines)
    finally:
        process.kill()


def as_plain(value: Any) -> Any:
    """What JSON stores in place of a value that it has no form for."""
    if hasattr(value, "tolist"):  # numpy and torch
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    if isinstance(value, date | Decimal | Fraction | PurePath):
        return str(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")
