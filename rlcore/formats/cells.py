"""Cells as they were typed, to and from JSON."""

import ast
import base64
import datetime
import json
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Number:
    """A JSON number that Python would write another way, such as 1.50."""

    text: str


class Doubtful(str):
    """A cell that will do as a spare column, but not as a prompt or a reference."""

    reason: str

    def __new__(cls, text: str, reason: str) -> "Doubtful":
        cell = super().__new__(cls, text)
        cell.reason = reason
        return cell


class Written(str):
    """A spreadsheet's number. Its value is what it means, such as 2.5, and a prompt has it as `shown`."""

    shown: str
    doubt: str | None  # why it will not do as a reference

    def __new__(cls, meaning: str, shown: str, doubt: str | None = None) -> "Written":
        cell = super().__new__(cls, meaning)
        cell.shown, cell.doubt = shown, doubt
        return cell


@dataclass(frozen=True)
class Rounded(Number):
    """A workbook's plain number that will not do as a reference, since its format hides endless digits."""

    doubt: str


class Undecided(str):
    """A cell that is left as typed. As a reference it raises the `question` that settles its meaning."""

    question: Exception

    def __new__(cls, text: str, question: Exception) -> "Undecided":
        cell = super().__new__(cls, text)
        cell.question = question
        return cell


def _fraction(text: str) -> float | Number:
    value = float(text)
    return value if repr(value) == text else Number(text)


def _integer(text: str) -> int | Number:
    return Number(text) if text == "-0" or len(text) > 4000 else int(text)  # int() refuses longer ones


DECODER = json.JSONDecoder(parse_float=_fraction, parse_int=_integer)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)


def as_reference(cell: Any) -> Any:
    """What the cell means as a reference, where that is not what a spreadsheet shows."""
    if isinstance(cell, Undecided):
        raise cell.question
    if isinstance(cell, Written | Rounded) and cell.doubt:
        return Doubtful(cell_text(cell), cell.doubt)
    return str(cell) if isinstance(cell, Written) else cell


def column_name(name: object) -> str:
    return "_".join(str(name).lower().split())


def plain(value: Any) -> Any:
    """With Python's own numbers in place of those kept as typed."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return float(value.text) if isinstance(value, Number) else value


def cell_text(value: Any) -> str:
    """Text and numbers as typed, JSON for what has structure, and nothing for an empty cell."""
    if value is None or isinstance(value, str):
        return value.shown if isinstance(value, Written) else value or ""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return to_json(value)


def whole(text: str) -> str:
    """Without the half characters that JSON can spell, but a page or a terminal cannot show."""
    return text.encode(errors="replace").decode()


def to_json(value: Any) -> str:
    """Strict JSON, so NaN is null."""
    try:
        return _ENCODER.encode(value)
    except (TypeError, ValueError):
        pass
    match value:
        case Mapping():
            pairs = (f"{to_json(str(key))}: {to_json(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(to_json, value)) + "]"
        case Number():
            return value.text
        case Decimal() | float():
            return str(value) if math.isfinite(value) else "null"
        case bytes():
            return to_json(base64.b64encode(value).decode())
    return to_json(str(value))  # a date or a UUID, say


def to_line(value: Any) -> bytes:
    text = to_json(value)
    if not text.isascii():  # str.splitlines, which scripts use on JSON Lines, breaks at these
        text = text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return text.encode(errors="backslashreplace") + b"\n"  # half a surrogate pair becomes its JSON escape


def unpacked(value: Any) -> Any:
    """The list or object that a text cell spells, in JSON or as pandas writes one; otherwise the cell."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return DECODER.decode(value)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes in LaTeX
            return ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value == []


def is_scalar(value: Any) -> bool:
    """Whether it is text or a number."""
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int | Number | Decimal | datetime.date) and not isinstance(value, bool)


def keyword_of(name: str) -> str:
    """A column's name as a Python name."""
    return re.sub(r"\W+", "_", name.strip().lower())
