"""Raw rows from a file of any accepted format, which is told by its content and not by its name."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from rlcore.datasets.formats import delimited, json_text
from rlcore.datasets.formats.table import ABOVE_HEADER, TOTAL
from rlcore.datasets.source import (
    MAX_FILE_BYTES,
    MAX_ROWS,
    Numbered,
    Reading,
    Row,
    Rows,
    Source,
    too_large,
    too_many_rows,
)
from rlcore.errors import UserError

ACCEPTED = "JSON Lines, JSON, CSV, TSV, Parquet or xlsx"
_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"\x80\x04\x95": "a Python pickle, which is never opened",
    b"\x80\x05\x95": "a Python pickle, which is never opened",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
}
# What Excel and Windows write. Given every encoding to choose from, chardet misreads a lone pound sign.
_DETECTED = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932", "gb18030")
_SAMPLE_BYTES = 64_000
# With less ASCII around it, a lone accent passes for Cyrillic; with more, Cyrillic passes for accents.
_LONG_ASCII = re.compile(rb"([\x00-\x7f]{32})[\x00-\x7f]+([\x00-\x7f]{32})")
# Cyrillic comes in whole words. Without one, chardet would still take a division sign for a Russian letter.
_CYRILLIC_WORD = re.compile(rb"(?<![A-Za-z])[\xc0-\xff]{2,}(?![A-Za-z])")
_FIX = "Set encoding to the one that it was saved in, such as cp1250, or save it as UTF-8."


def read_rows(path: Path | str) -> Iterator[tuple[int, Row]]:
    """Each row with its line number. `cell_text` gives a cell as typed, and `plain` as Python's types."""
    rows = open_rows(Path(path), Source(str(path)))
    for number, row in rows.items:
        if isinstance(row, dict):
            yield number, row
        elif row not in (ABOVE_HEADER, TOTAL):
            raise UserError(f"{path}, {rows.unit} {number}: {row}. Correct that {rows.unit} or remove it.")


def open_rows(path: Path, source: Source) -> Rows:
    """Messages call the file `source.name`."""
    with _explained(source.name):
        if not path.is_file():
            raise UserError(f"There is no file at {source.name}. Give the path of a {ACCEPTED} file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_large(source.name)
        with path.open("rb") as file:
            start = file.read(8)
        for mark, kind in _OTHER_FORMATS.items():
            if start.startswith(mark):
                raise UserError(f"{source.name} is {kind}. Save it as {ACCEPTED}.")
        if start.startswith(b"PK\x03\x04"):
            from rlcore.datasets.formats import workbook  # openpyxl and pyarrow are slow to import

            rows = workbook.read(path, source)
        elif start.startswith(b"PAR1"):
            from rlcore.datasets.formats import parquet

            rows = parquet.read(path, source)
        else:
            rows = _read_text(path, source, start.startswith(_GZIP))
    return replace(rows, items=_guarded(rows, source.name))


def _read_text(path: Path, source: Source, packed: bool) -> Rows:
    opener: Any = gzip.open if packed else open

    size, lines, sample = 0, 1, _Sample()
    with opener(path, "rb") as file:
        while chunk := file.read(1 << 20):
            sample.add(chunk)
            size, lines = size + len(chunk), lines + chunk.count(b"\n")
            if size > MAX_FILE_BYTES:
                raise too_large(source.name, unpacked=True)
    reading = _find_encoding(sample, source)

    @contextmanager
    def text(newline: str | None = None) -> Iterator[IO[str]]:
        with opener(path, "rt", encoding=reading.encoding, newline=newline) as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file

    with _explained(source.name, reading):
        kind = json_text.recognise(text, Path(path.name.lower().removesuffix(".gz")).suffix)
        if kind is None:
            return delimited.read(lambda: text(""), source, lines, reading)
    if kind == json_text.DOCUMENT:
        return Rows(json_text.read_document(text, source), kind, lines, reading=reading)
    if lines > MAX_ROWS + 1:
        raise too_many_rows(source.name)
    return Rows(json_text.read_lines(text), kind, lines, reading=reading)


def _guarded(rows: Rows, name: str) -> Numbered:
    with _explained(name, rows.reading):
        yield from rows.items


@contextmanager
def _explained(name: str, reading: Reading | None = None) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise _undecodable(name, reading.encoding if reading else "utf-8") from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{name} is a damaged or unfinished gzip file. Compress or copy it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Check its path and permissions.") from None


class _Sample:
    """The bytes that tell a file's encoding: those that are not ASCII, with some text around each.

    chardet looks only at the start of what it is given, and a file's first accent may come much later.
    """

    def __init__(self) -> None:
        self.data, self._is_first = b"", True

    def add(self, chunk: bytes) -> None:
        is_first, self._is_first = self._is_first, False
        if is_first and (b"\0" in chunk[:4] or chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))):
            self.data = chunk[:_SAMPLE_BYTES]  # UTF-16 cannot be cut up
        elif len(self.data) < _SAMPLE_BYTES and not (self.data[-1:] + chunk).isascii():
            # After a space, a first word such as MZ is not taken for a binary file's signature.
            self.data = ((self.data or b" ") + _LONG_ASCII.sub(rb"\1\2", chunk))[:_SAMPLE_BYTES]

    def excerpt(self, encoding: str) -> str:
        """A few words, from the first that is not ASCII."""
        found = re.search(
            r'[^\s,;"]{0,20}[^\x00-\x7f][^\r\n\t,;"]{0,24}[^\s,;"]{0,8}', self.data.decode(encoding, "ignore")
        )
        return found[0] if found else ""


def _find_encoding(sample: _Sample, source: Source) -> Reading:
    """The user's own choice, or else chardet's."""
    import chardet

    possible = [each for each in _DETECTED if each != "cp1251" or _CYRILLIC_WORD.search(sample.data)]
    name = (
        source.encoding
        or chardet.detect(
            sample.data, include_encodings=possible, compat_names=False, no_match_encoding=None
        )["encoding"]
    )
    if not name:
        raise UserError(f"{source.name} is not text, or is in an encoding that is not detected. {_FIX}")
    try:
        "a".encode(name)  # refuses the codecs that are not for text, such as hex
    except (LookupError, ValueError):
        raise UserError(f'There is no encoding "{name}". Use a name such as utf-8 or cp1250.') from None
    name = codecs.lookup(name).name.removesuffix("-sig")
    return Reading(name, excerpt="" if name.startswith("utf") else sample.excerpt(name))


def _undecodable(name: str, encoding: str | None) -> UserError:
    return UserError(f"{name} holds bytes that are not {encoding} text. {_FIX}")
