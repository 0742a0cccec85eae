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


class ColumnSurvey:
    """Counts the kinds of cell in each column of the rows that are kept."""

    def __init__(self) -> None:
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._first_odd: dict[str, OddCell] = {}
        self._questions: dict[str, Exception] = {}

    def see(self, line: int, row: Row) -> None:
        for name, cell in row.items():
            if is_blank(cell):
                continue
            self._kinds[name][kind := _kind(cell)] += 1
            if kind != "number" and name not in self._first_odd:
                self._first_odd[name] = OddCell(name, line, cell[:40])
            if isinstance(cell, Undecided):
                self._questions.setdefault(name, cell.question)

    def findings(self, prompt: str, reference: str | None) -> dict[str, Any]:
        """Its fields of the summary. Raises `NeedsChoice` for numbers whose decimal mark is in doubt."""
        typed, odd = [], []
        for name, kinds in self._kinds.items():
            if name == prompt or column_name(name) == "prompt":
                continue
            # A model's answer is text, which True would never equal.
            if kinds.keys() == {"number"} or (kinds.keys() == {"truth"} and name != reference):
                typed.append(name)
            elif 2 * (kinds["number"] + kinds["written number"]) > kinds.total():
                if name in self._questions:
                    raise self._questions[name]
                odd.append(self._first_odd[name])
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
        return "written number"
    if (value := _value(cell)) is not cell:
        return "truth" if isinstance(value, bool) else "number"
    return "written number" if is_number(cell) else "text"


def _value(cell: Any) -> Any:
    """The cell itself, unless it spells a truth value, or a number just as Python writes it."""
    if not isinstance(cell, str):
        return cell
    if not (text := cell.strip()):
        return None
    if found := _PLAIN_NUMBER.fullmatch(text):
        number = float(text) if any(found.groups()) else int(text)
        return number if repr(number) == text else cell
    return TRUTHS.get(text.lower(), cell)
