"""Reads CSV and TSV, finding their delimiter and header. Every cell is text."""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import dropwhile, islice
from typing import IO

from rlcore.datasets.formats.table import (
    ABOVE_HEADER,
    MAX_COLUMNS,
    REPEATED_HEADER,
    SEARCHED_ROWS,
    column_names,
    header_index,
    interpreted,
    known_names,
    looks_like_names,
    named_cells,
    no_header_there,
    width,
)
from rlcore.datasets.source import (
    LONG_ROW,
    MAX_ROW_BYTES,
    MAX_ROWS,
    Numbered,
    Opener,
    Reading,
    Rows,
    Source,
    too_many_rows,
)
from rlcore.errors import UserError

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)
_QUOTE_FIX = 'put the cell in quotes, and write each quote inside it as ""'
Record = tuple[int, list[str] | str]  # its first line, and its cells or why it has none


class _TooWide(UserError):
    """A row is mostly empty cells, which cost far more time than their bytes suggest."""


def read(text: Opener, source: Source, lines: int, reading: Reading) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with text() as file:
        hint = _EXCEL_HINT.match(file.readline(20))
    trials = [(_try(text, source, delimiter), delimiter) for delimiter in (hint[1] if hint else _DELIMITERS)]
    (_, line, header), delimiter = max(trials, key=lambda trial: trial[0][0])
    if source.header_row and line != source.header_row:
        raise no_header_there(source)
    reading.header_row = line or None
    rows = interpreted(partial(_rows, text, source, delimiter, line, header), source, reading, delimiter)
    return Rows(rows, "TSV" if delimiter == "\t" else "CSV", lines, reading=reading)


def _try(text: Opener, source: Source, delimiter: str) -> tuple[tuple[int, ...], int, list[str]]:
    """How well the delimiter fits, with the line and cells of the header that it gives."""
    head: list[tuple[int, list[str]]] = []
    try:
        with closing(_records(text, source, delimiter, spaced=True)) as records:
            wanted = dropwhile(lambda record: record[0] < (source.header_row or 0), records)
            for line, cells in islice(wanted, SEARCHED_ROWS):
                if isinstance(cells, list):
                    head.append((line, cells))
    except _TooWide:
        raise
    except UserError:  # it may come of the wrong delimiter
        pass
    if not head:
        return (), 0, []
    index = header_index(head, source)
    line, header = head[index]
    fitting = sum(len(cells) == len(header) for _, cells in head[index:])
    is_wide = width(header) > 1
    fit = (known_names(header, source), is_wide, is_wide and looks_like_names(header), fitting, width(header))
    return fit, line, header


def _rows(text: Opener, source: Source, delimiter: str, header_line: int, header: list[str]) -> Numbered:
    names = column_names(header, source)
    with text() as file:
        spaced = f"{delimiter} " in next(islice(file, max(header_line - 1, 0), None), "")
    for line, cells in _records(text, source, delimiter, spaced):
        if line == header_line:
            continue
        if line < header_line:
            yield line, ABOVE_HEADER
        elif isinstance(cells, str):
            yield line, cells
        elif width(cells) > len(names):
            yield line, f"has more cells than the header (put quotes around a cell that holds {delimiter!r})"
        elif len(cells) < len(names):
            yield line, "has fewer cells than the header (put quotes around a cell that runs over lines)"
        elif cells[0].strip() == names[0] and [cell.strip() for cell in cells[: len(names)]] == names:
            yield line, REPEATED_HEADER
        else:
            yield line, named_cells(names, cells)


def _records(text: Opener, source: Source, delimiter: str, spaced: bool) -> Generator[Record, None, None]:
    """Those that are not blank."""
    taken: list[str] = []  # the lines of the record being read
    start, size, ended = 1, 0, False

    def lines(file: IO[str]) -> Iterator[str]:
        nonlocal size, ended
        while line := file.readline(MAX_ROW_BYTES + 1):
            taken.append(line)
            if (size := size + len(line)) > MAX_ROW_BYTES:
                raise UserError(
                    f"{source.name}, line {start}: the row is {LONG_ROW}, or opens a quote that it never "
                    "closes. Correct that row or remove it."
                )
            yield line
        ended = True

    with text() as file:
        reader = csv.reader(lines(file), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        for _ in range(MAX_ROWS + SEARCHED_ROWS):
            start, size = reader.line_num + 1, 0
            taken.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                if len(taken) > 1 or ended:  # where the next row starts is now anyone's guess
                    raise UserError(
                        f"{source.name}, line {start}: a quote opens and is not closed properly. "
                        f"Close it, or {_QUOTE_FIX}."
                    ) from None
                if delimiter != "\t":
                    yield start, f"has text after a closing quote ({_QUOTE_FIX})"
                    continue
                cells = taken[0].rstrip("\r\n").split("\t")  # most programs write TSV without quoting
            if len(cells) > MAX_COLUMNS and list(map(str.strip, cells)).count("") > MAX_COLUMNS:
                raise _TooWide(
                    f"{source.name}, line {start}: the row has over {MAX_COLUMNS:,} empty cells. "
                    "Delete the columns to the right of the table, and save it again."
                )
            if width(cells) and not (start == 1 and _EXCEL_HINT.match(taken[0])):
                yield start, cells
    raise too_many_rows(source.name)
