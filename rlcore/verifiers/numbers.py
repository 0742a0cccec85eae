"""Reads an answer that is just a number, as people and models write one, and compares it exactly."""

import re
from dataclasses import dataclass
from fractions import Fraction

_DRESSING = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_SPACING = re.compile(r"\\[,;: ]|~")
_NOISE = re.compile(r"\\?[$€£¥]|\\[!()\[\]]|\*\*|__|`|\^\{?\\circ\}?|°")
_NUMBER = re.compile(
    r"(?P<before>(?:[^\W\d]|['\u2019, ])*?)(?<!\w)"
    r"(?P<sign>[-+]?)(?P<digits>(?:[1-9]\d{0,2}(?:[, ]\d{3}){1,30}|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100})"
    r"(?P<exponent>[eE][-+]?\d{1,3})?(?P<percent> ?\\?%| percent\b)?"
    r"(?P<after>(?: [^\W\d]+)*)\.?"
)
_SHORT_WORDS = frozenset("a an as at by cm ft he hr in is it kg km lb mg mi ml mm of on oz so to we".split())  # noqa: SIM905
# A word that changes or hedges the value is not a unit.
_NOT_UNITS = re.compile(
    r"(?:hundred|thousand|million|billion|trillion|dozen|half|halve|third|quarter|fourth|fifth|tenth|"
    r"zero|one|two|three|four|five|six|seven|eight|nine|ten|twice|plus|minus|negative|time|over|squared|cubed|"
    r"root|sqrt|factorial|sin|cos|tan|log|exp|not|than|least|most|under|above|below)s?"
)
_LONGEST = 400


@dataclass(frozen=True)
class Number:
    value: Fraction
    percent: bool

    def matches(self, other: "Number") -> bool:
        """A percent sign on one side only may be a unit (35% for 35) or a factor (35% for 0.35)."""
        if self.percent == other.percent:
            return self.value == other.value
        percent, bare = (self, other) if self.percent else (other, self)
        return bare.value in (percent.value, percent.value / 100)


def read_number(text: str, *, in_sentence: bool = False) -> Number | None:
    """The number in `18`, `\\$12,500` or `18 dollars`; with `in_sentence`, also in `She has 18 left.`"""
    if len(text) > _LONGEST:
        return None
    text = _SPACING.sub(" ", _DRESSING.sub(r" \1", text.replace("{,}", ",").replace("\u2212", "-")))
    match = _NUMBER.fullmatch(" ".join(_NOISE.sub("", text).split()))
    if not match or (match["before"] and not in_sentence):
        return None
    for word in f"{match['before']} {match['after']}".lower().replace(",", " ").split():
        if _NOT_UNITS.fullmatch(word) or (len(word) < 3 and word not in _SHORT_WORDS):
            return None
    if match["after"] == " a":  # a variable, not the start of "a day"
        return None
    value = Fraction(match["sign"] + re.sub("[, ]", "", match["digits"]) + (match["exponent"] or ""))
    return Number(value, bool(match["percent"]))
