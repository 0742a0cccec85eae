"""Reads an answer that is just a number, as people and models write one, and compares it exactly."""

import re
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Number:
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
