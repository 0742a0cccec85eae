"""What CSV files and workbooks have in common once their cells have names."""

import re
from collections.abc import Callable
from contextlib import closing

from rlcore.datasets.formats.numbers import Numbers, is_number
from rlcore.datasets.source import Numbered, Reading, Row, Source
from rlcore.formats.cells import is_blank

TOTAL = "a row of totals"
_TOTAL = re.compile(
    r"(?:grand |sub[- ]?)?totals?|total général|totale|totaal|(?:gesamt|zwischen)summe|gesamt(?:ergebnis)?"
    r"|итого|合计|总计|合計|小計|小计"
)
_TOTAL_IF_LAST = re.compile(r"sum|summe|somme|suma|ergebnis|razem|всего|average")


def interpreted(
    read: Callable[[], Numbered], source: Source, reading: Reading, delimiter: str | None = None
) -> Numbered:
    """The rows of `read` without those of totals, and with their numbers understood."""
    numbers = Numbers(lambda: _without_totals(read()), source, reading, delimiter)
    with closing(_without_totals(read())) as rows:
        for line, row in rows:
            yield line, row if isinstance(row, str) else numbers.interpret(row, line)


def _without_totals(rows: Numbered) -> Numbered:
    held: tuple[int, Row | str] | None = None  # a total if nothing follows it
    ordinary = set()  # labels that have turned out to be data, as "sum" is in a column of operations
    with closing(rows):
        for line, row in rows:
            if held:
                ordinary.add(_label(held[1]))
                yield held
            held, label = None, _label(row)
            if label and label not in ordinary and _TOTAL_IF_LAST.fullmatch(label):
                held = line, row
            else:
                yield line, TOTAL if label and _TOTAL.fullmatch(label) else row
    if held:
        yield held[0], TOTAL


def _label(row: Row | str) -> str | None:
    """The short text that opens a row of nothing but numbers."""
    cells = iter(() if isinstance(row, str) else row.values())
    for first in cells:
        if not is_blank(first):
            is_short = isinstance(first, str) and len(first) <= 20
            if is_short and all(is_blank(cell) or is_number(cell) for cell in cells):
                return first.lower().strip(" :*")
            break
    return None
