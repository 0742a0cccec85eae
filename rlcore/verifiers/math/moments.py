"""Reads dates and clock times, which only look like subtractions, fractions and ratios."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import dataclass

from rlcore.verifiers.choice import undressed

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_NAMED = rf"(?P<month>{'|'.join([*_MONTHS.split(), 'sept', *_MONTH_NUMBERS])})\b\.?"
_YEAR, _DAY = r"(?P<year>[12]\d{3})", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(rf"(?<![\w.]){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}",
        rf"{_YEAR} ?年 ?(?P<month>\d\d?) ?月 ?{_DAY} ?日",
        rf"{_YEAR},?[- /]{_NAMED}[- /]{_DAY}",
        rf"{_DAY}\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<either>\d\d?)(?P<mark>[-/])(?P<other>\d\d?)(?P=mark){_YEAR}",
        r"(?P<either>\d\d?)/(?P<other>\d\d?)/(?P<short>\d\d)",
        rf"{_DAY}\.?(?: of)?[- /]?{_NAMED}(?:,?[- /]{_YEAR})?",
        rf"{_NAMED}[- /](?:the )?{_DAY}(?:(?:, ?|[- /]){_YEAR})?",
        rf"{_NAMED},? {_YEAR}",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>0\d|1[0-2])",
    )
]
_CLOCK = re.compile(
    r"(?<![\d:.])(?P<hour>[01]?\d|2[0-4])(?=:|[ap]|[ .]| ?o.clock)"
    r"(?:(?::|\.(?=\d\d ?[ap]))(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?|(?= ?[ap]\.?m\b| ?o.clock))"
    r"(?: ?(?P<half>[ap])\.?m\b)?(?![\d:])"
)
_TYPESETTING = {r"\^\{?(st|nd|rd|th)\}?": r"\1", r"\\!|[{}]": "", r" ?([-:/]) ?(?=\d)": r"\1"}
_WORDS = {r"\b(?:12 )?noon\b": "12 pm", r"\b(?:12 )?midnight\b": "12 am"}
_HEDGES = re.compile(r"\b(?:or|not|before|after|until|since|past|half|quarter)\b|n't\b")
_OF_RATIOS = re.compile(r"\b(?:ratios?|odds|proportions?|scale)\b|比", re.IGNORECASE)
_OF_TIMES = re.compile(r"\b(?:time|when|clock|[ap]\.?m)\b", re.IGNORECASE)
_LONGEST = 200
_UNSTATED = -1


@dataclass(frozen=True)
class Clock:
    """A time of day, as it was written."""

    hour: int  # as written
    minute: int
    second: int
    half: str | None  # "a" or "p"
    may_be_ratio: bool

    def matches(self, other: "Clock") -> bool:
        """Like a unit, a.m. or p.m. may be left out by one side."""
        if (self.minute, self.second) != (other.minute, other.second):
            return False
        as_written = self.hour == other.hour and not (self.half and other.half)
        return as_written or self.hour_of_day == other.hour_of_day

    @property
    def hour_of_day(self) -> int:
        return self.hour % 12 + 12 * (self.half == "p") if self.half else self.hour % 24


@dataclass(frozen=True)
class Moment:
    """A date, a time or both, read from an answer."""

    date: tuple[object, ...] | None  # the year, month and day, or the parts as written if they are ambiguous
    clock: Clock | None
    words: str  # whatever else was said


def is_date(text: str) -> bool:
    return bool((moment := _read(text)) and moment.date and not moment.words)


def same_moment(reference: str, answer: str, question: str) -> bool | None:
    """Whether they are the same date or time; None when they are to be compared as numbers."""
    expected, given = _read(reference), _read(answer)
    if not expected or expected.words.removesuffix("oclock"):
        has_year = given and given.date and given.date[0] != _UNSTATED  # "5 May" may answer "which day?"
        return False if has_year and is_date(answer) else None
    if not expected.date and expected.clock and expected.clock.may_be_ratio:
        lowest_terms = math.gcd(expected.clock.hour, expected.clock.minute) == 1
        reads_as_ratio = not given and (lowest_terms or ":" in answer)
        if _OF_RATIOS.search(question) or (reads_as_ratio and not _OF_TIMES.search(question)):
            return None
    if not given and re.fullmatch(r"\d\d?", answer):
        given = _read(f"{answer}:00")
    if not given or _HEDGES.search(answer.lower()) or (expected.date and expected.date != given.date):
        return False
    if expected.clock and given.clock:
        return expected.clock.matches(given.clock)
    return not expected.clock


def _read(text: str) -> Moment | None:
    """None unless the text holds one date, one time or one of each, and no other number."""
    if len(text) > _LONGEST:
        return None
    text = undressed(text).lower()
    for pattern, replacement in (_TYPESETTING | _WORDS).items():
        text = re.sub(pattern, replacement, text)
    date = clock = None
    for match in filter(None, (pattern.search(text) for pattern in _DATES)):
        if date := _date(match.groupdict()):
            text = f"{text[: match.start()]} {re.sub('^t(?=[0-9])', '', text[match.end() :])}"
            break
    if time := _CLOCK.search(text):
        hour, minute, second = (int(time[part] or 0) for part in ("hour", "minute", "second"))
        half = time["half"] or ("a" if time["hour"][0] == "0" else None)  # 09:00 is on a 24-hour clock
        if not (half and hour > 12):
            clock = Clock(hour, minute, second, half, bool(re.fullmatch(r"[1-9]\d?(:[1-9]\d)+", time[0])))
            text = text[: time.start()] + text[time.end() :]
    if date and clock and not (clock.hour_of_day or clock.minute or clock.second):
        clock = None  # a table with no type for dates writes each as its midnight
    if not (date or clock) or re.search(r"[\d\\^+=]", text):
        return None
    return Moment(date, clock, re.sub(r"\W|\b(?:at|the|\w{3,6}day)\b", "", text))


def _date(parts: dict[str, str | None]) -> tuple[object, ...] | None:
    if name := parts.get("month"):
        parts["month"] = str(_MONTH_NUMBERS.get(name[:3], name))
    year, month, day, either, other, short = (
        int(parts.get(part) or _UNSTATED) for part in ("year", "month", "day", "either", "other", "short")
    )
    if either >= 0:
        month, day = sorted((either, other))
    with suppress(ValueError):
        datetime.date(year if year > 0 else 2000, month, day if day >= 0 else 1)
        if short >= 0 or (either != other and day <= 12):  # 1/2/2024 is in January or in February
            return "as written", either, other, max(year, short)
        return year, month, day
    return None
