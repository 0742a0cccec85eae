"""What the numbers in a table's text cells mean: decimal commas, and accountants' negatives.

A cell such as 1,125 or (5) cannot tell by itself. Its column does, and then the rest of the file.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, lru_cache
from typing import Any

from rlcore.datasets.source import NeedsChoice, Numbered, Reading, Row, Source
from rlcore.formats.cells import Undecided, Written, cell_text

_LONGEST = 40
_CURRENCY = r"(?:(?:[A-Z]{0,2}[$€£¥₹₽]|EUR|USD|GBP|CHF)\s?)?"
_SIGN = "[-+\u2212]?"
_NUMBER = re.compile(
    rf"(?P<before>{_SIGN}{_CURRENCY}(?P<open>\()?{_CURRENCY}{_SIGN})"
    r"(?P<digits>\d+(?:[.,]\d+|[\s'\u2019]\d{3})*)"
    r"(?P<after>(?:[eE][-+]?\d+)?\s?[%€$£₽]?(?(open)\))(?:\s?[%€$£₽]|(?:\s|\s?°)[^\W\d_][\w/.]*|(?<=\d)-)?)"
)
_WITH_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[,\s'\u2019]\d{3})+)(?:\.\d+)?")
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[.\s'\u2019]\d{3})+)(?:,\d+)?")
_TWO_NUMBERS = re.compile(r"\d+,(?:0|[1-9]\d*)")
_IN_PROSE = re.compile(r"(?<![\w.,(\[{])\d+([.,])\d{1,2}(?![\w)\]}]|[.,]\d)")
_MAY_DIFFER = re.compile(r"\d,\d|\d\.\d{3}(?!\d)|\(|\d-$|-\s*[€$£₽]?\s*$")
# Excel's Accounting format writes zero as a dash, beside its currency or padded in place of the decimals.
_MONEY_ZERO = re.compile(rf"(?!-){_CURRENCY}\s*-|-\s*[€$£₽]")
_PADDED_DASH = re.compile(r" ?- {2,}")
_PROSE_ROWS = 2000
_FEW_LISTS = 0.05  # the share of a column that may be like 2,5 and still be taken for lists
_FEW_LABELS = 9  # past this many of (1) to (9), they repeat as the labels of options do

# What a cell says about the decimal mark.
_WHOLE = "whole"  # 12
_POINT = "point"  # 2.5, 1,250.75
_COMMA = "comma"  # 2,05, 1.250,75, 2,5 %
_COMMA_OR_LIST = "comma or list"  # 2,5
_COMMA_OR_GROUP = "comma or group"  # 1,125
_POINT_OR_GROUP = "point or group"  # 1.125
_TEXT = "text"


class Numbers:
    """Gives a row's cells their meaning. The table is read a second time only if some cell needs that."""

    def __init__(
        self, read: Callable[[], Numbered], source: Source, reading: Reading, delimiter: str | None
    ) -> None:
        self._read, self._source, self._reading, self._delimiter = read, source, reading, delimiter
        self._marks: dict[tuple[str, str], str | None] = {}

    def interpret(self, row: Row, line: int) -> Row:
        for name, cell in row.items():
            if type(cell) is str and len(cell) <= _LONGEST and _MAY_DIFFER.search(cell):
                row[name] = self._meaning(cell, name, line)
        return row

    def _meaning(self, cell: str, column: str, line: int) -> str:
        number, kind = _classify(cell)
        if not number:
            return Written("0", cell) if self._is_zero(cell, column) else cell
        before, digits, after = number.group("before", "digits", "after")
        if number["open"] and not self._is_negative(number, column):
            return self._bracketed(cell, column)
        if kind not in (_WHOLE, _POINT):
            if (column, kind) not in self._marks:
                self._marks[column, kind] = self._source.decimal or self._decimal_mark(column, kind)
            with_point = re.sub(r"[^\d,]", "", digits).replace(",", ".")
            if self._marks[column, kind] is None:
                return Undecided(cell, self._question(number, kind, with_point, column, line))
            if self._marks[column, kind] == _COMMA:
                digits, self._reading.decimal = with_point, _COMMA
        if number["open"]:
            before, after = "-" + before.replace("(", ""), after.replace(")", "")
        elif after == "-" and not before and self._has_no_other_minus(column):  # as ledgers print it
            before, after = "-", ""
        meaning = before + digits + after
        return cell if meaning == number[0] else Written(meaning, cell)

    def _is_zero(self, cell: str, column: str) -> bool:
        if _PADDED_DASH.fullmatch(cell):
            seen = self._survey[0][column]
            return seen["bare"] > seen[_TEXT]
        return bool(_MONEY_ZERO.fullmatch(cell.strip()))

    def _decimal_mark(self, column: str, kind: str) -> str | None:
        """None where the file leaves it open."""
        if kind == _COMMA:
            return _COMMA
        seen, semicolons = self._survey[0][column], self._delimiter == ";"
        # Among points or formulas, 2,5 is a list. Semicolons are how Excel saves where commas are decimal.
        has_lists = seen["list"] or (not semicolons and (seen[_POINT] or seen["formula"]))
        has_commas = seen[_COMMA] or (seen[_COMMA_OR_LIST] and not has_lists)
        if kind == _COMMA_OR_LIST and has_lists and not seen[_COMMA]:
            return None if semicolons and not (seen[_POINT] or seen["formula"]) else _POINT
        if seen[_POINT] and kind != _COMMA_OR_LIST:
            return None if has_commas else _POINT
        if seen[_COMMA] or (has_commas and (semicolons or self._lean == _COMMA)):
            return _COMMA
        if self._lean == _COMMA:
            return _COMMA if semicolons and kind == _COMMA_OR_GROUP else None
        if self._lean == _POINT and not (has_commas and seen[_COMMA_OR_LIST] > _FEW_LISTS * seen["bare"]):
            return _POINT
        if semicolons or has_commas:
            return None
        return _POINT if self._delimiter == "," or kind == _POINT_OR_GROUP or seen["round"] else None

    def _question(
        self, number: re.Match[str], kind: str, with_point: str, column: str, line: int
    ) -> Exception:
        digits = number["digits"]
        other = "a list" if kind == _COMMA_OR_LIST else digits.replace(",", "")
        return NeedsChoice(
            f"{self._source.name}, {'line' if self._delimiter else 'row'} {line}: {digits} in the column "
            f'"{column}" could be {with_point} or {other}. Set decimal to comma for the first, or to point '
            "for the second.",
            "decimal",
            (_COMMA, _POINT),
        )

    def _is_negative(self, number: re.Match[str], column: str) -> bool:
        """Accountants bracket amounts among other amounts, and then write no minus signs."""
        if re.search("[-+\u2212]", number["before"]):
            return False
        if number["before"] != "(" or number["after"] != ")":  # money or a percentage
            return True
        seen = self._survey[0][column]
        if _TWO_NUMBERS.fullmatch(number["digits"]):  # (2,5) is as often a point in the plane
            kind = _classify(number["digits"])[1]
            if not seen["bare"] or (kind == _COMMA_OR_LIST and not seen["bare comma"]):
                return False
        elif not number["digits"].isdecimal():
            return True
        return self._has_no_other_minus(column)

    def _has_no_other_minus(self, column: str) -> bool:
        """Whether it is a column of numbers, none of which starts with a minus sign."""
        seen = self._survey[0][column]
        return seen["bare"] > seen[_TEXT] and not seen["minus"]

    def _bracketed(self, cell: str, column: str) -> str:
        """A number in brackets that is not plainly negative."""
        seen, inside = self._survey[0][column], cell.strip()[1:-1]
        are_labels = seen["label"] > _FEW_LABELS and not seen["bare"]
        if not inside.isdecimal() or are_labels or seen[_TEXT] > seen["bare"]:
            return cell
        return Written(cell, cell, "is in brackets, which may or may not make it negative (write -5 or 5)")

    @cached_property
    def _lean(self) -> str | None:
        """The decimal mark that the whole file clearly prefers."""
        columns, prose = self._survey
        commas = prose[","] + 2 * sum(seen[_COMMA] for seen in columns.values())
        if self._delimiter == ";":
            commas += 2 * sum(seen[_COMMA_OR_LIST] for seen in columns.values() if not seen["list"])
        points = prose["."] + sum(seen[_POINT] for seen in columns.values())
        return _COMMA if commas > max(1, 3 * points) else _POINT if points > commas else None

    @cached_property
    def _survey(self) -> tuple[dict[str, Counter[str]], Counter[str]]:
        """How often each column has each trait, and how often the first rows' sentences use each mark."""
        columns: dict[str, Counter[str]] = defaultdict(Counter)
        prose: Counter[str] = Counter()
        with closing(self._read()) as rows:
            for count, (_, row) in enumerate(rows):
                for name, cell in row.items() if isinstance(row, dict) else ():
                    text = cell_text(cell)
                    traits = _traits(text, type(cell) is str) if len(text) <= _LONGEST else (_TEXT,)
                    seen = columns[name]
                    for trait in traits:
                        seen[trait] += 1
                    if count < _PROSE_ROWS and _TEXT in traits and "list" not in traits:
                        prose.update(_IN_PROSE.findall(text))
        return columns, prose


def is_number(cell: Any) -> bool:
    return bool(_classify(cell_text(cell))[0])


def _classify(text: str) -> tuple[re.Match[str] | None, str]:
    if len(text) > _LONGEST or not (number := _NUMBER.fullmatch(text.strip())):
        return None, _TEXT
    digits = number["digits"]
    with_point, with_comma = _WITH_POINT.fullmatch(digits), _WITH_COMMA.fullmatch(digits)
    if with_point and with_comma:
        return number, _COMMA_OR_GROUP if "," in digits else _POINT_OR_GROUP if "." in digits else _WHOLE
    if with_point:
        return number, _POINT
    if not with_comma:
        return None, _TEXT
    if "," not in digits:  # 1.000.000 may be an address or a version
        return number, _POINT_OR_GROUP
    is_bare = not (number["before"] + number["after"]).strip("()-+\u2212")
    is_list = is_bare and _TWO_NUMBERS.fullmatch(digits) and not re.fullmatch(r"0,\d{3,}|-0,\d+", number[0])
    return number, _COMMA_OR_LIST if is_list else _COMMA


@lru_cache(4096)
def _traits(text: str, is_typed: bool) -> tuple[str, ...]:
    number, kind = _classify(text)
    if not number:
        if _MONEY_ZERO.fullmatch(text.strip()) or _PADDED_DASH.fullmatch(text):
            return ()
        if re.fullmatch(r"[-\d.]+(?:, ?[-\d.]+)+", text.strip()):
            return _TEXT, "list"
        return (_TEXT, "formula") if re.search(r"[\\^]", text) else (_TEXT,) * bool(text.strip())
    digits = number["digits"]
    traits = {
        # A workbook's own numbers are shown with a point, whatever its author's language.
        kind: is_typed and not (number["open"] and kind == _COMMA_OR_LIST),
        "bare": not number["open"],
        "bare comma": not number["open"] and kind in (_COMMA, _COMMA_OR_LIST),
        "label": number["open"] and len(digits) == 1,
        "minus": "-" in number["before"] or "\u2212" in number["before"],
        "round": kind == _COMMA_OR_GROUP and digits.endswith("0"),  # decimals would drop that zero
    }
    return tuple(trait for trait, holds in traits.items() if holds)
