"""Reads JSON Lines, and JSON documents a row at a time.

Documents are walked by hand because ijson respells numbers (2E-2 becomes 0.02), refuses NaN, and gives no
line numbers.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from rlcore.datasets.source import LONG_ROW, MAX_ROW_BYTES, Numbered, Opener, Source
from rlcore.errors import UserError
from rlcore.formats.cells import DECODER, column_name

LINES, DOCUMENT = "JSON Lines", "JSON"
_NOT_AN_OBJECT = "not a JSON object"
_SPACE = re.compile(r"\s*")
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
# An object with one of these is itself a row, whatever lists it holds.
_ROW_KEYS = {
    "question",
    "problem",
    "prompt",
    "messages",
    "chosen",
    "test_list",
    "answer",
    "reference",
    "response",
}


def recognise(text: Opener, suffix: str) -> str | None:
    """LINES, DOCUMENT, or None for text that is not JSON."""
    with text() as file:
        head = file.read(MAX_ROW_BYTES)
        cut, head = len(head) == MAX_ROW_BYTES, head.lstrip()
        if head.startswith("{") and cut and "\n" not in head:  # one long row, or a document on one line?
            _finish_line(file)
            return LINES if file.read(4096).strip() else DOCUMENT
    if head.startswith(("{", "[")):
        try:
            value, end = DECODER.raw_decode(head)
        except json.JSONDecodeError as error:
            ran_out = cut and (error.pos > len(head) - 16 or error.msg.startswith("Unterminated"))
            if ran_out or _LIST_OF_OBJECTS.match(head):
                return DOCUMENT
        except RecursionError:
            return LINES
        else:
            alone = not head[end:].strip()
            if "\n" in head[:end] or (alone and (isinstance(value, list) or _wraps_rows(value))):
                return DOCUMENT
            if isinstance(value, dict):
                return LINES
    if suffix in (".csv", ".tsv"):
        return None
    if any(line.startswith("{") and isinstance(_row(line), dict) for line in head.split("\n")):
        return LINES  # whose first line is bad
    if suffix == ".json" and head:
        return DOCUMENT
    return LINES if suffix in (".jsonl", ".ndjson") or not head else None


def _wraps_rows(value: dict[str, Any]) -> bool:
    lists = (item for item in value.values() if isinstance(item, list) and item)
    return _ROW_KEYS.isdisjoint(map(column_name, value)) and any(isinstance(item[0], dict) for item in lists)


def read_lines(text: Opener) -> Numbered:
    with text() as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_BYTES + 1), ""), start=1):
            if len(line) > MAX_ROW_BYTES and not line.endswith("\n"):
                _finish_line(file)
                yield number, LONG_ROW
            elif not line.isspace():
                yield number, _row(line)


def _row(line: str) -> dict[str, Any] | str:
    try:
        row = DECODER.decode(line)
    except (ValueError, RecursionError):
        return _NOT_AN_OBJECT
    return row if isinstance(row, dict) else _NOT_AN_OBJECT


def _finish_line(file: IO[str]) -> None:
    while (rest := file.readline(MAX_ROW_BYTES)) and not rest.endswith("\n"):
        pass


def read_document(text: Opener, source: Source) -> Numbered:
    """An array of rows, an object that wraps one, or indented rows one after another, as jq writes them."""
    with text() as file:
        cursor = _Cursor(file, source.name)
        while mark := cursor.peek():
            if mark == "[":
                yield from _array(cursor)
            elif mark == "{":
                yield from _object(cursor, source)
            else:
                raise cursor.invalid(f"found {mark!r} outside the rows, such as a comment or a code fence")


def _array(cursor: "_Cursor") -> Numbered:
    for _ in cursor.items("]"):
        line, row = cursor.line, cursor.value()
        yield line, row if isinstance(row, dict) else _NOT_AN_OBJECT


def _object(cursor: "_Cursor", source: Source) -> Numbered:
    line, lists = cursor.line, []
    if (row := cursor.small_value()) is not None and not _wraps_rows(row):
        cursor.value()
        yield line, row
        return
    for _ in cursor.items("}"):
        key = str(cursor.value())
        cursor.expect(":")
        if not cursor.at_rows():
            cursor.value()
            continue
        lists.append(key)
        wanted = key == source.split if source.split else len(lists) == 1
        yield from (item for item in _array(cursor) if wanted)
    if not lists:
        raise UserError(f"{source.name}, line {line}: the row is {LONG_ROW}. Shorten it or remove it.")
    if source.split not in lists if source.split else len(lists) > 1:
        raise UserError(
            f"{source.name} holds these lists of rows: {', '.join(lists)}. Name one as the split."
        )


class _Cursor:
    """A place in a document, with at least a row's worth of text ahead of it in memory."""

    def __init__(self, file: IO[str], name: str) -> None:
        self._file, self._name, self._text, self._at, self._ended = file, name, "", 0, False
        self.line = 1

    def peek(self) -> str:
        """The next character that is not a space; none at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._ended or len(self._text) - self._at > MAX_ROW_BYTES:
                return self._text[self._at : self._at + 1]
            more = self._file.read(2 * MAX_ROW_BYTES)
            self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more

    def at_rows(self) -> bool:
        return self.peek() == "[" and bool(_LIST_OF_OBJECTS.match(self._text, self._at))

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self.invalid(f"expecting {mark!r}" if self.peek() else "the file ends too soon")
        self._move(self._at + 1)

    def items(self, closing: str) -> Iterator[None]:
        """Stops at each item of the array or object that opens here, for the caller to take it."""
        self._move(self._at + 1)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self.expect(",")
        self.expect(closing)

    def small_value(self) -> Any:
        """The next value, left in place; None unless it is whole and in memory."""
        try:
            return DECODER.raw_decode(self._text, self._at)[0]
        except (ValueError, RecursionError):
            return None

    def value(self) -> Any:
        self.peek()
        try:
            value, end = DECODER.raw_decode(self._text, self._at)
        except RecursionError:
            raise self.invalid("it is nested too deeply") from None
        except json.JSONDecodeError as error:
            if not self._ended and (error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")):
                message = f"{self._name}, line {self.line}: the row is {LONG_ROW}. Shorten it or remove it."
                raise UserError(message) from None
            self._move(error.pos)
            raise self.invalid(error.msg.lower().removesuffix(" at").removesuffix(" starting")) from None
        self._move(end)
        return value

    def invalid(self, cause: str) -> UserError:
        return UserError(f"{self._name} is not valid JSON at line {self.line}: {cause}. Correct it there.")

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to
