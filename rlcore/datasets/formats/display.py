"""A workbook's cell as its number format displays it, but with any digits that the format rounds away."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

from rlcore.formats.cells import DECODER, Doubtful, Rounded, Written

_DECORATION = re.compile(r"\[\$([^\]-]*)[^\]]*\]|\[[A-Za-z]{3,}\d*\]|[_*].")  # currency; colour; padding
_LITERAL = r'(?:"[^"]*"|\\.|[^\w#?.,"\\\[/@])*'
_DIGITS = re.compile(rf"({_LITERAL})([#,]*[0,]*[0#])(?:\.(0*)(#*))?({_LITERAL})")
_FRACTION = re.compile(r"(#\\? )?\?+/(\?+)")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")
_DATE_PART = re.compile(r'"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_REGIONAL_DATES = ("mm-dd-yy", "m/d/yy h:mm")  # Excel shows these as the reader's own system writes dates
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)
_TYPED_DIGITS = 12  # a number with more is the endless result of a formula
_NOISE = 1e-12  # what arithmetic in floating point leaves behind
_ROUNDED = "is shown rounded, and either value could be meant (use ROUND, or format the column as text)"
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # how the file spells a control character


def displayed(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        if cell.data_type == "e":
            return Doubtful(value, f"is the spreadsheet error {value}")
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if value is None or isinstance(value, bool):
        return value if value is None else str(value).upper()
    pattern = _DECORATION.sub(lambda found: f'"{found[1]}"' if found[1] else "", cell.number_format)
    if isinstance(value, int | float):
        found = _number(value, pattern)
    else:
        found = _date(value, pattern.partition(";")[0]) or None
    if found is None:
        return Doubtful(str(value), f"has the number format {cell.number_format} (format the column as text)")
    return found


def _number(value: float, pattern: str) -> Any:
    general = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel keeps 15 digits
    if pattern.lower() in ("general", "@"):
        return DECODER.decode(general) if _JSON_NUMBER.fullmatch(general) else general
    sections, amount = pattern.split(";"), abs(Decimal(general))
    own_sign = value < 0 and len(sections) > 1 and bool(re.search(r"[-(]", sections[1]))
    if not (written := _amount(amount, sections[own_sign])):
        return None
    text, is_whole = written
    shown = meaning = "-" * (value < 0 and not own_sign) + text
    if own_sign and not text.startswith("-"):  # brackets, or a sign after the digits
        meaning = "-" + re.sub(r"[-()]", "", text).strip()
    is_endless = not is_whole and len(amount.normalize().as_tuple().digits) > _TYPED_DIGITS
    doubt = _ROUNDED if is_endless else None
    if _JSON_NUMBER.fullmatch(shown):
        return Rounded(shown, doubt) if doubt else DECODER.decode(shown)
    return Written(meaning, shown, doubt)


def _amount(amount: Decimal, section: str) -> tuple[str, bool] | None:
    """The amount in that format with every digit kept, and whether the format shows them all."""
    if fraction := _FRACTION.fullmatch(section):
        near = Fraction(amount).limit_denominator(10 ** len(fraction[2]) - 1)
        if not math.isclose(near, amount, rel_tol=_NOISE):
            return format(amount, "f"), False
        whole, part = divmod(near, 1)
        return f"{whole} {part}" if fraction[1] and whole and part else str(near), True
    if not (parts := _DIGITS.fullmatch(section)):
        return None
    before, digits, fixed, optional, after = parts.groups("")
    if "%" in re.sub(r'"[^"]*"|\\.', "", before + after):
        amount *= 100
    rounded = _ROUNDING.quantize(amount, Decimal(10) ** -len(fixed + optional))
    is_whole = math.isclose(rounded, amount, rel_tol=_NOISE, abs_tol=_NOISE)
    units, _, decimals = format(rounded if is_whole else amount, ",f" if "," in digits else "f").partition(
        "."
    )
    decimals = decimals.rstrip("0").ljust(len(fixed), "0")
    text = units.zfill(digits.count("0")) + (f".{decimals}" if decimals else "")
    return (_literal(before) + text + _literal(after)).strip(), is_whole


def _date(value: Any, pattern: str) -> str | None:
    if isinstance(value, datetime.timedelta) or re.search(r"[\[0]", pattern):
        return None
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1900, 1, 1), value)
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    if pattern in _REGIONAL_DATES:
        return value.isoformat(" ", "minutes").removesuffix(" 00:00")
    parts = _DATE_PART.findall(pattern)
    codes = [part.lower() for part in parts]
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    text = ""
    for index, code in enumerate(codes):
        # An m is minutes after hours or before seconds, and otherwise the month.
        clock = "".join(codes[max(index - 2, 0) : index])[:1] == "h" or codes[index + 2 : index + 3] == ["ss"]
        numbers = {"d": value.day, "h": hour, "s": value.second, "m": value.minute if clock else value.month}
        if code in names:
            text += value.strftime(names[code])
        elif code[0] in numbers:
            text += str(numbers[code[0]]).zfill(len(code))
        else:
            text += _literal(parts[index])
    return text


def _literal(pattern: str) -> str:
    return re.sub(r'\\(.)|"', r"\1", pattern)
