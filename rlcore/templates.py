"""Answer formats. A template owns its instruction, extractor and format check, so they agree."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rlcore.types import Problem

_TAG = "[ANSWER]"
_BOX = re.compile(r"\\boxed(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_ANSWER_LABEL = re.compile(r"\banswer[*_]{0,2}[ \t]*:[*_]{0,2}", re.IGNORECASE)
_NUMBER = re.compile(r"(?:(?<![\w)])[-\u2212])?\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?")


@dataclass(frozen=True)
class Template:
    instruction: str
    answer_form: str  # with % where the answer goes
    extract: Callable[[str], str | None]
    is_formatted: Callable[[str], bool]

    def messages(self, problem: Problem, examples: Sequence[Problem] = ()) -> list[dict[str, str]]:
        """Worked examples are chat turns: small models ignore one that sits in a system prompt."""
        turns = []
        for example in examples:
            turns += [self._ask(example), {"role": "assistant", "content": self.reply(example)}]
        return [*turns, self._ask(problem)]

    def reply(self, example: Problem) -> str:
        return f"{example.solution}\n{self.answer_form.replace('%', example.reference)}"

    def _ask(self, problem: Problem) -> dict[str, str]:
        return {"role": "user", "content": f"{self.instruction}\n\n{problem.question}"}


def last_box(text: str) -> str | None:
    """What the last box holds. An unfinished last box withdraws the earlier ones."""
    boxes = list(_BOX.finditer(text))
    if not boxes or not text.startswith("{", start := boxes[-1].end()):
        return None
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start + 1 : brace.start()].strip() or None
    return None


def _first_line(text: str) -> str | None:
    """The first line with more on it than the opening of a displayed formula."""
    lines = (line.strip() for line in text.split("\n"))
    return next((line for line in lines if line not in ("", "$$", "\\[")), None)


def _last_tag(text: str) -> str | None:
    _, tag, after = text.rpartition(_TAG)
    return _first_line(after.partition("[/ANSWER]")[0].removeprefix(":")) if tag else None


def _last_answer_line(text: str) -> str | None:
    parts = _ANSWER_LABEL.split(text)
    return _first_line(parts[-1]) if len(parts) > 1 else None


def _one_tag_ends(text: str) -> bool:
    after = text.partition(_TAG)[2].strip()
    # Words after the answer break the format; the spaces inside a LaTeX answer do not.
    return text.count(_TAG) == 1 and after == _last_tag(text) and not re.search(r"\s[A-Za-z]{2}|\.$", after)


def _ends_with_answer_line(text: str) -> bool:
    line = text.rstrip().rpartition("\n")[2].lstrip("*_# \t")
    return bool(_ANSWER_LABEL.match(line) and _last_answer_line(line))


TEMPLATES = {
    "answer_tag": Template(
        "Work step by step, then write [ANSWER] and the result, with nothing after it.",
        "[ANSWER] %",
        _last_tag,
        _one_tag_ends,
    ),
    "boxed": Template(
        "Work step by step, then put the result in \\boxed{}.",
        "\\boxed{%}",
        last_box,
        lambda text: last_box(text) is not None,
    ),
    "answer_line": Template(
        'Work step by step, then give the result on a last line that starts with "Answer:".',
        "Answer: %",
        _last_answer_line,
        _ends_with_answer_line,
    ),
}


def lenient_answers(text: str) -> list[str]:
    """An answer in any template's format, and the last number in the text.

    They never earn a reward. They tell a right answer in the wrong format from a wrong answer.
    """
    labelled = last_box(text) or _last_tag(text) or _last_answer_line(text)
    return ([labelled] if labelled else []) + _NUMBER.findall(text)[-1:]
