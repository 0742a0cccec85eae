"""Multiple choice: where a row keeps its options, and which of them its answer names."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, takewhile
from random import Random
from string import ascii_uppercase as LETTERS
from typing import Any

from rlcore.datasets.conversation import checked_text
from rlcore.datasets.source import NeedsChoice, Row
from rlcore.formats.cells import cell_text, is_blank, unpacked

LISTS = ("choices", "options", "answer_choices", "answer_options", "endings")
# The ways in which an answer can name an option.
LABEL, TEXT, NUMBER, FROM_0, FROM_1 = "label", "text", "text that is a number", "from 0", "from 1"
VARIABLES = (("a", "b"), ("a", "b", "c"))  # columns that are as likely the numbers of a sum
_LETTERED = ("", "op", "option", "option_", "choice", "choice_", "answer", "answer_")
_NUMBERED = ("option", "option_", "choice", "choice_", "ending", "sol")
_SERIES = [
    *([stem + letter for letter in LETTERS.lower()] for stem in _LETTERED),
    *([f"{stem}{number}" for number in range(first, 26)] for stem in _NUMBERED for first in (0, 1)),
]
_OPTION_STEM = re.compile(r"(.*_)?(answer|ans|option|opt|choice|ending|candidate|alternative|alt)s?_?")
_FIRST_OF_RUN = re.compile(r"(.*\D)([01])|(.*_|answer|ans|opt|alt)(a)")
_WRONG = re.compile(r"distractors?_?\d*|(incorrect|wrong)_answers?_?\d*")
_MARK = re.compile(r"(?:^|(?<=[\s,;|]))\(?([A-Za-z]) ?[.):]\s*")
_NAMED = re.compile(
    r"(?:(?:option|choice|answer|ending)[\s_:]*|\\boxed\{)?[(\[]?([a-z]|\d{1,2})(?:\.0)?[)\]}]?[.:]?",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMPY_LIST = re.compile(rf"\[(?:{_QUOTED.pattern})(?:\s+(?:{_QUOTED.pattern}))+\]")
_AFTER_LETTER = (". ", ") ", ": ", ".", ")", ":", " ) ", "] ", " - ", ".** ", ")} ")
_SHOWN_LETTER = re.compile(r"(?<!\w)([A-Za-z]) ?[.):\]]")


@dataclass(frozen=True)
class Options:
    """The options of one multiple-choice row."""

    texts: tuple[str, ...]
    columns: tuple[str, ...]  # that hold them
    labels: tuple[str, ...] = ()  # the row's own, when it has any

    @property
    def lines(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))

    @property
    def are_vague(self) -> bool:
        """Whether nothing but the answers can show that the columns are options, unlike step1 to step3."""
        return is_guessed(self.columns) and not _OPTION_STEM.fullmatch(self.columns[0][:-1])

    def are_lettered_in(self, prompt: str) -> bool:
        prompt = prompt.casefold()
        return all(
            any(f"{letter}{gap}{text}".casefold() in prompt for gap in _AFTER_LETTER)
            for letter, text in zip(LETTERS, self.texts, strict=False)
        )

    def named_by(self, answer: Any) -> dict[str, int]:
        """The index of the option that the answer names, under each reading in which it names one."""
        if isinstance(items := unpacked(answer), list) and len(items) == 1 and answer not in self.texts:
            answer = items[0]
        text = cell_text(answer).strip()
        named = _NAMED.fullmatch(text)
        mark = named[1].upper() if named else ""
        found = {}
        alike = [i for i, option in enumerate(self.texts) if option == text] or [
            i for i, option in enumerate(self.texts) if _loosely(option) == _loosely(text)
        ]
        if len({self.texts[i] for i in alike}) == 1:
            found[NUMBER if mark.isdecimal() else TEXT] = alike[0]
        labels = [label.upper() for label in self.labels]
        if (label := mark or text.upper()) in labels:
            found[LABEL] = labels.index(label)
        elif mark.isdecimal():
            found |= {FROM_0: int(mark), FROM_1: int(mark) - 1}
        elif mark:
            found[LABEL] = ord(mark[0]) - ord("A")
        elif (start := _MARK.match(text)) and _loosely(text[start.end() :]) in map(_loosely, self.texts):
            found[LABEL] = LETTERS.index(start[1].upper())
        return {reading: index for reading, index in found.items() if 0 <= index < len(self.texts)}


def find_options(row: Row) -> Options | None:
    """The options of a row whose column names are normalised."""
    for columns in option_columns(tuple(row)):
        labels: list[str] = []
        if columns[0] == "correct_answer":
            wrong = (_listed(row[name])[0] if name.endswith("s") else [row[name]] for name in columns[1:])
            cells = [cell for group in ([row[columns[0]]], *wrong) for cell in group if not is_blank(cell)]
            Random(" ".join(map(cell_text, cells))).shuffle(cells)  # or the answer would always be A
        elif len(columns) == 1:
            cells, labels = _listed(row[columns[0]])
        else:
            cells = [row[name] for name in columns]
        texts = [checked_text(cell, columns[0]) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        if 2 <= len(texts) <= len(LETTERS):
            return Options(_unlettered(texts), columns, tuple(labels[: len(texts)]))
    return None


@lru_cache(maxsize=256)
def option_columns(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The groups of these columns that may hold options, the likeliest first."""
    lists: list[tuple[str, ...]] = [(name,) for name in LISTS if name in names]
    series = [tuple(takewhile(names.__contains__, each)) for each in _SERIES]
    wrong = tuple(filter(_WRONG.fullmatch, names))
    apart = [("correct_answer", *wrong)] if wrong and "correct_answer" in names else []
    return [*lists, *(group for group in series if len(group) > 1), *apart, *_runs(names)]


def is_guessed(columns: tuple[str, ...]) -> bool:
    """Whether they are a run of sibling columns under other names than the usual ones for options."""
    return bool(_FIRST_OF_RUN.fullmatch(columns[0])) and all(columns[0] != each[0] for each in _SERIES)


def _runs(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Numbered or lettered siblings. Two are too few unless their name says so: sentence1 and sentence2."""
    named, others = [], []
    for name in sorted(names):
        if not _FIRST_OF_RUN.fullmatch(name) or _WRONG.fullmatch(name):
            continue
        stem, first = name[:-1], name[-1]
        marks = LETTERS.lower() if first == "a" else map(str, range(int(first), 27))
        run = tuple(takewhile(names.__contains__, (stem + mark for mark in marks)))
        if len(run) > 1 and _OPTION_STEM.fullmatch(stem):
            named.append(run)
        elif len(run) > 2:
            others.append(run)
    return named + others


def asks_for_letter(question: str, reference: str) -> bool:
    """Whether the reference is the letter of one of the options that the question shows."""
    if not re.fullmatch(r"[A-Z]|\([A-Z]\)", reference):
        return False
    return {"A", "B", reference.strip("()")} <= {letter.upper() for letter in _SHOWN_LETTER.findall(question)}


class AnswerSurvey:
    """Finds how a whole file's answers name its options, which one row seldom shows."""

    def __init__(self) -> None:
        self._explained: Counter[str] = Counter()  # rows, by reading
        self._disagree: set[frozenset[str]] = set()
        self._rows = self._named = self._indices = self._variables = self._unexplained = 0
        self._example = ""

    def add(self, question: str, options: Options, answer: Any) -> None:
        found = options.named_by(answer)
        self._unexplained += options.are_vague and not found.keys() - {TEXT, NUMBER}
        if not self._example and len(set(found.values())) > 1:
            self._example = _quoted_row(question, options, answer)
        if options.labels and LABEL in found:
            found = {LABEL: found[LABEL]}
        self._rows += 1
        self._named += bool(found)
        self._indices += FROM_0 in found or FROM_1 in found
        self._variables += options.columns in VARIABLES and LABEL not in found
        self._explained.update(found.keys())
        self._disagree |= {frozenset((a, b)) for a, b in combinations(found, 2) if found[a] != found[b]}

    def readings(self, name: str, first_option: int | None) -> tuple[str, ...]:
        """The readings to try on each answer, in order. There are none if the answers name no options."""
        counts = self._explained
        if 2 * self._named < self._rows or 2 * self._variables > self._rows:
            return ()
        if self._unexplained > 0.05 * self._rows:
            return ()
        words = (TEXT, LABEL) if counts[TEXT] > counts[LABEL] else (LABEL, TEXT)
        if first_option is not None:
            return (*words, (FROM_0, FROM_1)[first_option])
        most = max(counts[each] for each in (NUMBER, FROM_0, FROM_1))
        best = [each for each in (NUMBER, FROM_0, FROM_1) if counts[each] == most]
        if not most or (NUMBER in best and words[0] == TEXT):
            return (*words, NUMBER)
        if NUMBER in best and any({NUMBER, other} in self._disagree for other in best):
            doubt = (
                "could be an option's position or an option's own text. If they are the text, write the "
                "answers as letters. If they are positions, set"
            )
        elif NUMBER not in best and (len(best) > 1 or most < 0.95 * self._indices):
            doubt = "could count the options from 0 or from 1. Set"
        else:
            return (*words, best[0])
        raise NeedsChoice(
            f"The answers of {name} are numbers that {doubt} first_option to 0 or 1, whichever stands for "
            f"the first option.{self._example}",
            "first_option",
            (0, 1),
        )


def _quoted_row(question: str, options: Options, answer: Any) -> str:
    def short(text: str, length: int) -> str:
        text = " ".join(text.split())
        return f'"{text[:length]}{"..." * (len(text) > length)}"'

    asked = question.replace(options.lines, "").strip().rpartition("\n\n")[2]  # without its passage
    listed = ", ".join(short(text, 60) for text in options.texts)
    return f" For example, {short(asked, 200)} has the options {listed} and the answer {cell_text(answer)}."


def _listed(cell: Any) -> tuple[list[Any], list[str]]:
    """The options in one cell, and their own labels."""
    # NumPy, and so `Dataset.to_csv`, writes no commas, and Python would read that as one long text.
    if isinstance(cell, str) and _NUMPY_LIST.fullmatch(cell.strip()):
        cell = f"[{', '.join(_QUOTED.findall(cell))}]"
    match unpacked(cell):
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return texts, [cell_text(label).strip() for label in labels]
        case {"text": list(texts)}:
            return texts, []
        case dict(by_label) if all(_NAMED.fullmatch(str(label)) for label in by_label):
            return list(by_label.values()), [str(label) for label in by_label]
        case list(items) if all(isinstance(item, dict) for item in items):
            texts = [item.get("text", item.get("value", item.get("content"))) for item in items]
            labels = [cell_text(item.get("label", item.get("key"))).strip() for item in items]
            return texts, labels if all(labels) else []
        case list(items):
            return items, []
        case str(text):
            return _split(cell_text(text).strip()), []
    return [], []


def _split(text: str) -> list[str]:
    """Options written as "a) trout, b) otter", one to a line, or with a bar or a semicolon between them."""
    marks: list[re.Match[str]] = []
    for mark in _MARK.finditer(text):
        if ord(mark[1].upper()) - ord("A") == len(marks):
            marks.append(mark)
    if len(marks) > 1 and marks[0].start() == 0:
        ends = [*(mark.start() for mark in marks[1:]), len(text)]
        return [text[mark.end() : end].rstrip(" ,;|") for mark, end in zip(marks, ends, strict=True)]
    gap = next((gap for gap in "\n|;" if gap in text), None)
    return [part for part in text.split(gap) if part.strip()] if gap else []


def _unlettered(texts: list[str]) -> tuple[str, ...]:
    marks = [_MARK.match(text) for text in texts]
    if "".join(mark[1].upper() for mark in marks if mark) != LETTERS[: len(texts)]:
        return tuple(texts)
    return tuple(text[mark.end() :] for text, mark in zip(texts, marks, strict=True) if mark)


def _loosely(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".").removesuffix(".0")
