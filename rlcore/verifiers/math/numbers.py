"""Reads numbers as people and models write them, and respells those that math-verify misreads."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

_LONGEST = 400
_DRESSING = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_SPACING = re.compile(r"\\[,;: ]|~")
_NOISE = re.compile(
    r"\\?[$€£¥]|\\[!()\[\]]|\*\*|(?<!\S)\*(?=\w)|\*$|__|`|\^\{?\\circ\}?|°|[\u2600-\u27bf\U0001f300-\U0001faff\ufe0f]"
)
_PROSE = r"(?:[^\W\d_]|[ ,.:;'\"\u2019]|(?<=[a-z])[-/](?=[a-z]))"
_ONE_NUMBER = re.compile(
    rf"(?P<before>{_PROSE}*?)(?<![\w.])"
    r"(?P<sign>[-+]?)(?P<digits>(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
    r"(?P<exponent>[eE][-+]?\d{1,3})?(?P<percent> ?\\?%| percent\b)?(?!\w)"
    rf"(?P<after>(?:/(?=[a-z]{{3}}))?{_PROSE}*)"
)
_MAGNITUDES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
# Words beside a number that change its value or hedge it.
_CHANGES_BEFORE = re.compile(
    r"(?:\b(?:not|than|least|most|under|over|above|below|or|plus|minus|negative|times|twice|"
    r"(?:half|third|quarter|root|sqrt|square|cube|sin|cos|tan|log|ln|exp)(?: of)?)|n['\u2019]t)$"
)
_CHANGES_AFTER = re.compile(
    r"(?:or|plus|minus|squared|cubed|factorial|pi|halves|thirds?|fourths?|fifths?|and a half)\b"
)
_SHORT_UNIT = re.compile(r"(?:[ckm]m|[km]g|ml|lb|oz|ft|mi|hr|a \w+)\b")
_CONSTANT = re.compile(
    r"\\(?:mathrm|mathit|text|operatorname) ?\{[ ~]*([ei]) *\}|\\mathrm ([ei])|\{\\rm ([ei])\}"
)
_EULER = re.compile(r"(?<![a-zA-Z\\])e(?![a-zA-Z])")
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]([-+]?\d{1,3})(?![\w.^])")
_POWER_OF_TEN = re.compile(
    r"(-?\d+(?:\.\d+)?) ?(?:\\times|\\cdot|[x*\u00d7\u00b7]) ?10 ?\^ ?"
    r"(?:[{(] ?([-+]?\d{1,3}) ?[})]|(-?\d{1,3}))"
)
_SUPERSCRIPTS = "\u207b\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
_LOWERED = str.maketrans(_SUPERSCRIPTS, "-0123456789")
_VULGAR = re.compile(r"[\u00bc-\u00be\u2150-\u215e]")
_MIXED = re.compile(
    r"(?P<before>(?:[^\d\\^_/]|\\\$)*?)(?<![\w.])(?P<whole>\d{1,9})(?:\s|~|\\[,; ])+"
    r"(?P<top>\d{1,6})[/\u2044](?P<bottom>\d{1,6})(?![\w/^!]|[.,]\d)"
)
# One number with a comma in it: no bracket makes it a pair, and no other number makes it a list.
_WITH_COMMA = re.compile(
    r"(?P<before>(?:\\\(|\\text\{|[^\d(\[{])*?)(?<![\d.,])"
    r"(?P<whole>[1-9]\d{0,2}(?:(?:[.\s]|\\,)\d{3})+|\d+)(?:,|\{,\})(?P<decimals>\d+)"
    r"(?P<after>(?:(?:10)?\^\{?-?\d{1,3}|\D)*)"
)
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}(?:,|\{,\})\d{3}(?!\d)")
_DECIMAL_COMMA = re.compile(
    r"(?<![\w.,=(\[{])(?<![=(\[{,] )\d[\d.]*(?:,|\{,\})\d+(?![\d)\]}]|,\s?\d|,\s?[.\\])"
)
_DECIMAL_POINT = re.compile(r"(?<![\d.])\d+\.(?:\d{1,2}|\d{4,})(?!\.?\d)")


@dataclass(frozen=True)
class Number:
    """An exact number, read from an answer."""

    value: Fraction
    percent: bool
    qualified: bool  # as in "more than 5" or "4 squared", which are not that number

    def matches(self, other: "Number") -> bool:
        """A percent sign on one side only may be a unit (35% for 35) or a factor (35% for 0.35)."""
        if self.qualified or other.qualified:
            return False
        if self.percent == other.percent:
            return self.value == other.value
        percent, bare = (self, other) if self.percent else (other, self)
        return bare.value in (percent.value, percent.value / 100)


def read_number(text: str, *, in_sentence: bool = False) -> Number | None:
    """The number in `18`, `\\$12,500` or `18 dollars`; with `in_sentence`, also in `She has 18 left.`"""
    if len(text) > _LONGEST:
        return None
    text = _SPACING.sub(" ", _DRESSING.sub(r" \1", text.replace("{,}", ",").replace("\u2212", "-")))
    match = _ONE_NUMBER.fullmatch(" ".join(_NOISE.sub("", text).split()))
    if not match:
        return None
    before, after = match["before"].lower().strip(), match["after"].lower().strip()
    word = re.split(r"\W", after)[0]
    # One or two letters may be variables, as in "2 xy". In a sentence they are words, as in "18 of them".
    is_algebra = 0 < len(word) < 3 and not before and not _SHORT_UNIT.match(after) and " " not in after
    qualified = bool(_CHANGES_BEFORE.search(before) or _CHANGES_AFTER.match(after))
    if is_algebra or ((before or qualified) and not in_sentence):
        return None
    value = Fraction(match["sign"] + re.sub("[, ]", "", match["digits"]) + (match["exponent"] or ""))
    return Number(value * _MAGNITUDES.get(word.removesuffix("s"), 1), bool(match["percent"]), qualified)


def respelled(text: str, other: str) -> str:
    """With plain letters for the upright e and i, and products for numbers such as 4.5e33.

    `2e-1` is 0.2, unless it or the `other` side of the comparison has Euler's number elsewhere.
    """
    has_euler = any(_EULER.search(_SCIENTIFIC.sub("", side)) for side in (text, other))

    def product(number: re.Match[str]) -> str:
        if has_euler and re.fullmatch(r"\d+e[-+][1-9]\d*", number[0]):
            return f"{number[1]}e {number[2]}"
        written = rf"{number[1]}\times10^{{{int(number[2])}}}"
        return written if number[0] == text.lstrip("-") else f"({written})"

    return _CONSTANT.sub(_plain_letter, _SCIENTIFIC.sub(product, text))


def with_latex_powers(text: str) -> str:
    """With a power of ten in superscript digits written as LaTeX."""
    return re.sub(f"(?<=10)[{_SUPERSCRIPTS}]+", lambda power: f"^{{{power[0].translate(_LOWERED)}}}", text)


def with_exponent(text: str) -> str:
    """A number times a power of ten as one plain number, which can be compared exactly."""
    power = _POWER_OF_TEN.fullmatch(text)
    return f"{power[1]}e{power[2] or power[3]}" if power else text


def without_mixed_fraction(text: str) -> str:
    """With a leading `1 1/2` or `1½` as one number: a decimal where that is exact, or else a fraction."""
    spelled = _VULGAR.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text)
    mixed = _MIXED.match(spelled)
    if not mixed or (top := int(mixed["top"])) >= (bottom := int(mixed["bottom"])):
        return _VULGAR.sub(_latex_fraction, text)
    top += int(mixed["whole"]) * bottom
    number = rf"\frac{{{top}}}{{{bottom}}}" if 10**6 % bottom else str(Decimal(top) / bottom)
    return mixed["before"] + number + spelled[mixed.end() :]


def writes_decimal_commas(question: str) -> bool:
    """Whether it has a number such as 7,50, which is no pair, list or thousand, and none such as 7.50."""
    numbers = _DECIMAL_COMMA.findall(question)
    return not all(map(_THOUSANDS.fullmatch, numbers)) and not _DECIMAL_POINT.search(question)


def has_thousands_comma(text: str) -> bool:
    return bool(_THOUSANDS.search(text))


def with_decimal_point(text: str) -> str:
    """With `1.250,75` as `1250.75`, if that is the only number."""
    if len(text) > _LONGEST or not (number := _WITH_COMMA.fullmatch(text)):
        return text
    whole = re.sub(r"\D", "", number["whole"])
    return f"{number['before']}{whole}.{number['decimals']}{number['after']}"


def _latex_fraction(sign: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", sign[0]).split("\u2044")
    return rf"\frac{{{top}}}{{{bottom}}}"


def _plain_letter(constant: re.Match[str]) -> str:
    """Spaced so that it neither lengthens a command before it nor makes an exponent of what follows."""
    before, after = constant.string[: constant.start()], constant.string[constant.end() :]
    letter = constant[constant.lastindex or 0]
    return " " * before[-1:].isalpha() + letter + " " * bool(re.match(r"[-+\w]", after))
