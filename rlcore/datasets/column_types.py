"""Which of a table's columns hold numbers or truth values, for an environment or an agent.

A CSV's cells are all text. A column counts as numbers only if nothing is lost by that, so 007 and 1.50 stay.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rlcore.datasets.formats.numbers import is_number
from rlcore.datasets.source import Row
from rlcore.datasets.summary import OddCell
from rlcore.formats.cells import TRUTHS, Undecided, column_name, is_blank

UNITS = "has words above a column of numbers, as a row of units does"
_PLAIN_NUMBER = re.compile(r"-?\d{1,100}(\.\d+)?(e[-+]\d+)?", re.ASCII)
# As a spreadsheet shows one: with separators of thousands, a typeset minus sign, or a signed exponent.
# Its spaces never break. An ordinary one may part two numbers, as in 640 480.
_FORMATTED = re.compile(
    r"[-\u2212]?(0|[1-9][0-9]{0,99}|[1-9][0-9]{0,2}([,\xa0\u2009\u202f'\u2019][0-9]{3}){1,9})(\.[0-9]*[1-9])?"
    r"|[-\u2212]?[0-9](\.[0-9]+)?E[-+][0-9]{2}"
)


class ColumnSurvey:
    """Counts the kinds of cell in each column of the rows that are kept."""

    def __init__(self) -> None:
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._first: dict[tuple[str, str], OddCell] = {}  # by column and kind
        self._questions: dict[str, Exception] = {}

    def see(self, line: int, row: Row) -> None:
        for name, cell in row.items():
            if is_blank(cell):
                continue
            self._kinds[name][kind := _kind(cell)] += 1
            if kind != "number" and (name, kind) not in self._first:
                self._first[name, kind] = OddCell(name, line, cell[:40])
            if isinstance(cell, Undecided):
                self._questions.setdefault(name, cell.question)

    def findings(self, prompt: str, reference: str | None) -> dict[str, Any]:
        """Its fields of the summary. Raises `NeedsChoice` for numbers whose decimal mark is in doubt."""
        typed, odd = [], []
        for name, kinds in self._kinds.items():
            if name == prompt or column_name(name) == "prompt":
                continue
            # An answer stays as typed, unless str() gives that back.
            alike = [{"number"}] if name == reference else [{"number", "formatted"}, {"truth"}]
            if any(kinds.keys() <= each for each in alike):
                typed.append(name)
            elif 2 * (kinds["number"] + kinds["formatted"] + kinds["other number"]) > kinds.total():
                if name in self._questions:
                    raise self._questions[name]
                cells = (self._first[name, kind] for kind in kinds.keys() - alike[0])
                odd.append(min(cells, key=lambda cell: cell.line))
        return {"typed_columns": tuple(typed), "odd_cells": tuple(odd)}


def typed_cells(row: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The values in the survey's `typed_columns`. An empty cell is None."""
    return {name: _value(row.get(name)) for name in names}


def is_units_row(first: Row, others: Sequence[Row]) -> bool:
    """Whether it has no number, and words where all the other rows have numbers."""
    if any(map(is_number, first.values())):
        return False
    labelled = (name for name, cell in first.items() if not is_blank(cell))
    columns = ([row[name] for row in others if not is_blank(row.get(name))] for name in labelled)
    return any(len(cells) > 1 and all(map(is_number, cells)) for cells in columns)


def _kind(cell: Any) -> str:
    if not isinstance(cell, str):  # a workbook's own number
        return "number"
    if isinstance(cell, Undecided):
        return "other number"
    if _PLAIN_NUMBER.fullmatch(text := cell.strip()) and repr(_value(text)) == text:
        return "number"
    if _FORMATTED.fullmatch(text) and not _PLAIN_NUMBER.fullmatch(text):
        return "formatted"
    return "truth" if text.lower() in TRUTHS else "other number" if is_number(text) else "text"


def _value(cell: Any) -> Any:
    """What a number, a truth value or an empty cell stands for."""
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"[,\s'\u2019]", "", cell).replace("\u2212", "-").lower()
    if not text or text in TRUTHS:
        return TRUTHS.get(text)
    return int(text) if text.lstrip("-").isdecimal() else float(text)
