"""Reads Excel workbooks. One that is far larger than its file is refused before openpyxl builds a row."""

import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.utils import column_index_from_string

from rlcore.datasets.formats.display import displayed
from rlcore.datasets.formats.table import (
    ABOVE_HEADER,
    MAX_COLUMNS,
    REPEATED_HEADER,
    SEARCHED_ROWS,
    column_names,
    find_header,
    given_names,
    header_index,
    interpreted,
    known_names,
    named_cells,
    no_header_there,
    width,
)
from rlcore.datasets.source import (
    MAX_FILE_BYTES,
    MAX_ROWS,
    NeedsChoice,
    Numbered,
    Reading,
    Rows,
    Source,
    too_large,
    too_many_rows,
)
from rlcore.errors import UserError
from rlcore.formats.cells import column_name

_MAX_CELLS = 100_000_000  # with the gaps between them, which are filled in on reading
_FAR_COLUMN, _MAX_FAR_BLANKS = 1000, 1_000_000  # formatted but empty cells, far to the right of any table
_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_ROW, _VALUE, _STRING = (f"{_MAIN} {tag}" for tag in ("row", "v", "si"))


def read(path: Path, source: Source) -> Rows:
    with _explained(source.name), zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(
                f"{source.name} is a zip archive, but not an xlsx workbook. Unzip it, or save it as xlsx."
            )
        _check_size(archive, source.name)
    reading = Reading()
    return Rows(_rows(path, source, reading), "xlsx", None, "row", reading)


def _rows(path: Path, source: Source, reading: Reading) -> Numbered:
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
                start, header = head[header_index(head, source)]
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


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    # zipfile never unpacks a member past its stated size.
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_FILE_BYTES:
        raise too_large(name, unpacked=True)
    census = _Census(name)
    for member in archive.infolist():  # a sheet may have any name
        with suppress(expat.ExpatError), archive.open(member) as file:  # a picture; or openpyxl reports it
            parser = census.parser()
            while chunk := file.read(1 << 20):
                parser.Parse(chunk)
    repeats = sum(length * max(census.uses[index] - 1, 0) for index, length in enumerate(census.lengths))
    if size + repeats > MAX_FILE_BYTES:
        raise too_large(name, unpacked=True)


class _Census:
    """Counts cells, and the uses of each shared string, which the file holds only once."""

    def __init__(self, name: str) -> None:
        self.lengths: list[int] = []
        self.uses: Counter[int] = Counter()
        self._name = name
        self._cells = self._far_blanks = 0

    def parser(self) -> expat.XMLParserType:
        """For one member of the archive."""
        self._open = [""]  # the tags around the parser's place
        self._in_row = self._column = self._widest = 0
        self._is_shared = self._is_filled = self._in_string = False
        self._value = ""
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, self._entity
        return parser

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._open[-1] == _ROW:
            letters = attributes.get("r", "").rstrip("0123456789").strip("$")
            self._column = column_index_from_string(letters) if letters else self._column + 1
            self._is_shared, self._is_filled, self._value = attributes.get("t") == "s", False, ""
            self._in_row += 1
            if self._in_row > MAX_COLUMNS:
                raise self._too_wide(f"a row of over {MAX_COLUMNS:,} cells")
        elif tag == _ROW:
            self._in_row = self._column = 0
        elif tag == _STRING:
            self.lengths.append(0)
            self._in_string = True
        self._open.append(tag)

    def _text(self, text: str) -> None:
        self._is_filled = True
        if self._in_string:
            self.lengths[-1] += len(text.encode())
        elif self._is_shared and self._open[-1] == _VALUE:
            self._value += text

    def _end(self, tag: str) -> None:
        self._open.pop()
        if self._open[-1] == _ROW:
            if self._value:
                index = int(self._value)
                if index < 0:
                    raise ValueError("a cell names a text that it does not have")
                self.uses[index] += 1
            if self._is_filled:
                self._widest = max(self._widest, self._column)
            elif self._column > _FAR_COLUMN:
                self._far_blanks += 1
        elif tag == _ROW:
            self._cells += max(self._column, self._widest)  # a short row is filled up to the header
            if self._cells > _MAX_CELLS or self._far_blanks > _MAX_FAR_BLANKS:
                raise self._too_wide("too many cells, counting the empty ones")
        elif tag == _STRING:
            self._in_string = False

    def _entity(self, *declaration: object) -> None:
        raise expat.ExpatError  # an SVG picture may declare one; in a sheet, defusedxml refuses it

    def _too_wide(self, what: str) -> UserError:
        return UserError(
            f"{self._name} has {what}. Delete the columns to the right of the table, "
            "or copy the table to a new workbook."
        )
