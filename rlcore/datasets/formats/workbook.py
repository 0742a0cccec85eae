"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from rlcore.datasets.formats.display import displayed
from rlcore.datasets.formats.header import (
    ABOVE_HEADER,
    REPEATED_HEADER,
    SEARCHED_ROWS,
    column_names,
    find_header,
    given_names,
    known_names,
    named_cells,
    no_header_there,
    width,
)
from rlcore.datasets.formats.table import interpreted
from rlcore.datasets.formats.workbook_size import check_size
from rlcore.datasets.source import (
    MAX_ROWS,
    NeedsChoice,
    Numbered,
    Reading,
    Rows,
    Source,
    too_many_rows,
)
from rlcore.errors import UserError
from rlcore.formats.cells import column_name


def read(path: Path, source: Source) -> Rows:
    with _explained(source.name), zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(
                f"{source.name} is a zip archive, but not an xlsx workbook. Unzip it, or save it as xlsx."
            )
        check_size(archive, source.name)
    reading = Reading()
    return Rows(_rows(path, source, reading), "xlsx", None, "row", reading)


def _rows(path: Path, source: Source, reading: Reading) -> Numbered:
    import openpyxl

    with _explained(source.name), path.open("rb") as file:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it leaves out
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet = _sheet(book, source, reading)
            reading.sheet = sheet.title
            head = _head(sheet, source, source.header_row or 1)
            if source.header_row and (not head or head[0][0] != source.header_row):
                raise no_header_there(source)
            if head:
                start, header = head[
                    0 if source.header_row else find_header([row for _, row in head], source)
                ]
                reading.header_row = start
                yield from interpreted(partial(_named, sheet, source, start, header), source, reading)


def _named(sheet: Any, source: Source, start: int, header: list[Any]) -> Numbered:
    names = column_names(header, source)
    for number, cells in _records(sheet, source):
        if number < start:
            yield number, ABOVE_HEADER
        elif number > start:
            padded = cells + [None] * (len(names) - len(cells))
            yield number, REPEATED_HEADER if cells == header else named_cells(names, padded)


def _sheet(book: Any, source: Source, reading: Reading) -> Any:
    """The one that the user names, or that alone has the columns they name, or that alone holds rows."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    heads = {title: [cells for _, cells in _head(sheets[title], source)] for title in visible}
    reading.sheets = tuple(title for title, head in heads.items() if _holds_rows(head, source))
    if named := source.sheet or source.subset:
        for title, sheet in sheets.items():
            if title.strip().lower() == named.strip().lower():
                return sheet
        message = f"{source.name} has no sheet {named}. Set sheet to one of: {', '.join(sheets)}."
        raise NeedsChoice(message, "sheet", list(sheets))
    titles = list(reading.sheets) or [title for title, head in heads.items() if head] or list(sheets)[:1]
    given = given_names(source)
    fitting = [
        title for title in titles if any(given <= set(map(column_name, row)) for row in heads.get(title, []))
    ]
    if len(titles := fitting or titles) > 1:
        message = f"{source.name} has rows in several sheets: {', '.join(titles)}. Set sheet to one of them."
        raise NeedsChoice(message, "sheet", titles)
    return sheets[titles[0]]


def _holds_rows(head: list[list[Any]], source: Source) -> bool:
    """Whether it has a header with a row under it. Lines of notes in one column are no table."""
    if len(head) < 2 or (index := find_header(head, source)) == len(head) - 1:
        return False
    return sum(cell is not None for cell in head[index]) > 1 or known_names(head[index], source) > 0


def _head(sheet: Any, source: Source, start: int = 1) -> list[tuple[int, list[Any]]]:
    return list(islice(dropwhile(lambda record: record[0] < start, _records(sheet, source)), SEARCHED_ROWS))


def _records(sheet: Any, source: Source) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut rows off
    for number, row in enumerate(sheet.iter_rows(), start=1):
        if number > MAX_ROWS:
            raise too_many_rows(source.name)
        cells = [displayed(cell) for cell in row]
        if used := width(cells):
            yield number, cells[:used]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile and its XML parser raise
        raise UserError(
            f"{name} cannot be read as an xlsx workbook ({error}). Open it in Excel and save it again."
        ) from None
