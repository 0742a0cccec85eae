"""What CSV files and workbooks have in common: a header, perhaps under a title, and rows of totals."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from rlcore.datasets.formats.numbers import Numbers, is_number
from rlcore.datasets.layouts import KNOWN_COLUMNS
from rlcore.datasets.prompt_format import names_in
from rlcore.datasets.source import NO_REFERENCE, Numbered, Reading, Row, Source
from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, column_name, is_blank

ABOVE_HEADER = "above the header"
REPEATED_HEADER = "repeats the header"
SEARCHED_ROWS = 50
MAX_COLUMNS = 16_384  # as in Excel
Cells = Sequence[Any]
_TITLE_ROWS = 6
# A few words, perhaps numbered, and neither a sentence nor a date.
_NAME = re.compile(r"[^\W\d][\w'/&-]*(?:[ .:]+[^\W\d][\w'/&-]*){0,3}(?:[ .:]+\d{1,2})?(?: ?\(.*\))?[.:]?|#")
TOTAL = "a row of totals"
_TOTAL = re.compile(
    r"(?:grand |sub[- ]?)?totals?|total général|totale|totaal|(?:gesamt|zwischen)summe|gesamt(?:ergebnis)?"
    r"|итого|合计|总计|合計|小計|小计"
)
_TOTAL_IF_LAST = re.compile(r"sum|summe|somme|suma|ergebnis|razem|всего|average")


def width(cells: Cells) -> int:
    """Without the empty cells at the end."""
    count = len(cells)
    while count and is_blank(cells[count - 1]):
        count -= 1
    return count


def given_names(source: Source) -> set[str]:
    """The columns that the user has named."""
    given = [source.prompt_column, source.reference_column, source.chosen_column, source.rejected_column]
    given += names_in(source.prompt_format or "")
    return {column_name(name) for name in given if name} - {NO_REFERENCE}


def known_names(cells: Cells, source: Source) -> int:
    names = {column_name(cell) for cell in cells if isinstance(cell, str)}
    return len(names & (KNOWN_COLUMNS | given_names(source)))


def looks_like_names(cells: Cells) -> bool:
    texts = [cell_text(cell).strip() for cell in cells if not is_blank(cell)]
    return all(len(text) <= 60 and _NAME.fullmatch(text) for text in texts)


def header_index(head: Sequence[tuple[int, Cells]], source: Source) -> int:
    """The header's index among numbered rows, which start at the `header_row` if the user has named one."""
    return 0 if source.header_row else find_header([cells for _, cells in head], source)


def find_header(rows: Sequence[Cells], source: Source) -> int:
    """Its index among the first rows, none of which is blank."""
    filled = [sum(not is_blank(cell) for cell in cells) for cells in rows]
    known = [known_names(cells, source) for cells in rows]
    if max(known) >= 2:
        return next(index for index, count in enumerate(known) if count >= 2)
    usual = max(Counter(filled).items(), key=lambda item: (item[1], item[0]))[0]
    if known[0] and filled[0] == 1 and not any(known[1:]):  # one column, whose cells may hold commas
        return 0
    # Most titles are one cell, and the header of a table that pandas saved has no name for the index.
    wide = [index for index, count in enumerate(filled) if count >= min(usual, max(2, usual - 1))]
    if with_known := [index for index in wide[:_TITLE_ROWS] if known[index]]:
        return with_known[0]
    names = [looks_like_names(rows[index]) for index in wide]
    if not any(names[:_TITLE_ROWS]) or (first := names.index(True)) == len(names) - 1:
        return wide[0]
    # No name is known in an environment's table, and a row of units or words below would pass for the header.
    if (source.for_environment or source.has_no_prompt) and filled[wide[first]] >= usual > 1:
        return wide[first]
    # A title can look like names too. Where the data does not, the header is the last row that does.
    end = [*names, False].index(False, first)
    return wide[end - 1 if end < min(len(names), _TITLE_ROWS + 1) and not any(names[end:]) else first]


def no_header_there(source: Source) -> UserError:
    return UserError(
        f"{source.name} has no column names in row {source.header_row}. Set header_row to the row that has "
        "them, counting from 1, or leave it out."
    )


def column_names(header: Cells, source: Source) -> list[str]:
    """A column with no name has an empty one."""
    names = [cell_text(cell).strip() for cell in header[: width(header)]]
    for name, count in Counter(map(column_name, filter(None, names))).items():
        if count > 1:
            raise UserError(f'{source.name} has {count} columns named "{name}". Give each its own name.')
    return names


def named_cells(names: list[str], cells: Cells) -> dict[str, Any]:
    row = {}
    for index, cell in enumerate(cells):
        if index < len(names) and names[index]:
            row[names[index]] = cell
        elif not is_blank(cell):
            row[f"column {index + 1}"] = cell
    return row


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
