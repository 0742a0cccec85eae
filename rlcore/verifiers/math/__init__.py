"""The `math` verifier: plain numbers are compared exactly, and everything else by math-verify."""

import re
from collections.abc import Sequence

from rlcore.formats.answers import last_box
from rlcore.system.pool import Outcome, Pool
from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.base import MISSING_REFERENCE, NO_ANSWER, Verifier, failure
from rlcore.verifiers.choice import bare_letter, chosen, options_of, undressed
from rlcore.verifiers.exact import same_text
from rlcore.verifiers.math.moments import is_date, same_moment
from rlcore.verifiers.math.numbers import (
    has_thousands_comma,
    read_number,
    respelled,
    with_decimal_point,
    with_exponent,
    with_latex_powers,
    without_mixed_fraction,
    writes_decimal_commas,
)
from rlcore.verifiers.math.quantities import Quantity, read_quantity

SECONDS = 5.0
MEMORY_BYTES = 1024**3
_DELIMITERS = re.compile(r"(?<!\\)\$|\*\*|^\\[(\[]|\\[)\]]$")
_MATH_IN_SENTENCE = re.compile(r"[A-Za-z ,:']+(?:\$([^$]+)\$|\\\((.+)\\\))[A-Za-z ,.']*")
_LATEX_WORDS = re.compile(r"\\(?:text\w*|math\w+|mbox|operatorname|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_WORD = re.compile(r"(?:\\text\w*\{)? *(no|[^\W\d_]{3,}) *\}?", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d_]{2,}[ ,]+[^\W\d_]{3,}|[^\W\d_]{5,}|^\[\s*[\"']")
_LABELLED = re.compile(r"\([A-J]\)|[A-J](?:\)|[.:] )")
_FRACTION = re.compile(r"-?(?:\d+/\d+|\d* ?\\[dt]?frac(?:\{\d+\}|\d){2})")
_UNREADABLE = "the answer cannot be read as mathematics (give a number or LaTeX, or use the exact verifier)"


def is_prose(reference: str) -> bool:
    """Whether it is words or a list of texts, which math-verify would read as a product of letters."""
    if not _has_words(_bare(reference)):
        return False
    value = _quantity(reference).value
    return _has_words(value) and not read_number(value) and not is_date(value)


def _has_words(text: str) -> bool:
    return bool(_PROSE.search(_LATEX_WORDS.sub("#", text)))


class MathVerifier(Verifier):
    """Scores 1 if the answer equals the reference. Algebra runs in a pool of processes, under limits."""

    def __init__(self, seconds: float = SECONDS) -> None:
        self._seconds = seconds
        self._pool = Pool("rlcore.verifiers.math.symbolic", seconds, MEMORY_BYTES)
        self._readable: dict[str, bool] = {}

    def objection(self, problem: Problem) -> str | None:
        reference, _ = _as_algebra(problem.reference, "")
        if not reference:
            return MISSING_REFERENCE
        if read_number(reference) or _WORD.fullmatch(reference):
            return None
        if same_moment(bare := _bare(problem.reference), bare, problem.question):
            return None
        if is_prose(reference):
            return _UNREADABLE
        if reference not in self._readable:
            [outcome] = self._pool.map([(reference, None)])
            if outcome.status == "error":
                raise RuntimeError(f"The math verifier failed: {outcome.value}")
            self._readable[reference] = bool(outcome.value)
        return None if self._readable[reference] else _UNREADABLE

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        answers = [(submission.problem, submission.answer) for submission in submissions]
        scores = {key: _without_algebra(*key) for key in answers}  # a group repeats its answers
        hard = [(problem, answer) for (problem, answer), score in scores.items() if answer and not score]
        outcomes = self._pool.map(
            _as_algebra(problem.reference, _pointed(problem, answer)) for problem, answer in hard
        )
        judged = {key: self._judge(*key, outcome) for key, outcome in zip(hard, outcomes, strict=True)}
        return [scores[problem, answer] or judged[problem, str(answer)] for problem, answer in answers]

    def close(self) -> None:
        self._pool.close()

    def _judge(self, problem: Problem, answer: str, outcome: Outcome) -> Score:
        match outcome.status:
            case "ok":
                return _compared(problem, answer, outcome.value)
            case "timeout":
                return Score(
                    0.0, "timeout", answer, f"Not worked out within {self._seconds:g} seconds of CPU time."
                )
            case "memory":
                return Score(0.0, "memory", answer, "Not worked out within the memory limit.")
        return failure(outcome.value, answer)


def _without_algebra(problem: Problem, answer: str | None) -> Score | None:
    if not answer:
        return NO_ANSWER
    pointed = _pointed(problem, answer)
    text, reference = _bare(pointed), _bare(problem.reference)
    if word := _WORD.fullmatch(reference):  # as algebra, "listen" would equal "silent"
        said = _WORD.fullmatch(text)
        return _compared(
            problem, answer, said is not None and same_text(said[1].casefold(), word[1].casefold())
        )
    # Only a label is taken for a choice: the reference C may as well be a constant, and 2C is not it.
    if (letter := bare_letter(reference)) and letter in reference and _LABELLED.match(undressed(text)):
        return _compared(problem, answer, chosen(text, options_of(problem.question)) == [letter])
    if (same := same_moment(reference, text, problem.question)) is not None:
        return _compared(problem, answer, same)
    if not _quantity(problem.reference).agrees(_quantity(pointed)):
        return Score(0.0, "ok", answer, f"Not in the unit of the reference, {problem.reference}.")
    if problem.plain_number:
        text = text.rpartition("=")[2].removesuffix("!")
    else:
        reference, text = map(with_exponent, _as_algebra(problem.reference, pointed))
    expected, given = read_number(reference), read_number(text, in_sentence=True)
    if expected and given:
        return _compared(problem, answer, expected.matches(given))
    if problem.plain_number:
        return Score(0.0, "ok", answer, "This task asks for one plain number.")
    return _compared(problem, answer, True) if text == reference else None


def _pointed(problem: Problem, answer: str) -> str:
    """The answer with a point for its comma, where the reference or the question shows it to be decimal."""
    content = last_box(answer) or answer
    if (pointed := with_decimal_point(content)) == content:
        return answer
    reference = with_exponent(_quantity(problem.reference).value)
    number = read_number(reference)
    if not number and not _FRACTION.fullmatch(reference):
        return answer
    if writes_decimal_commas(problem.question) and not has_thousands_comma(reference):
        return pointed
    is_integer = number is not None and number.value.denominator == 1
    return answer if is_integer or has_thousands_comma(content) else pointed


def _compared(problem: Problem, answer: str, equal: bool) -> Score:
    relation = "Equal to" if equal else "Not equal to"
    return Score(float(equal), "ok", answer, f"{relation} the reference, {problem.reference}.")


def _quantity(answer: str) -> Quantity:
    bare, content = _bare(answer), last_box(answer) or answer
    quantity = read_quantity(bare)
    is_money = len(re.findall(r"(?<!\\)\$", content)) == 1  # and no delimiter, which has a partner
    return Quantity(quantity.value, read_quantity(content).units) if is_money else quantity


def _as_algebra(reference: str, answer: str) -> tuple[str, str]:
    """Both without their units, and with e, i and scientific notation as math-verify reads them."""
    reference, answer = _quantity(reference).value, _quantity(answer).value
    return respelled(reference, answer), respelled(answer, reference)


def _bare(answer: str) -> str:
    """Without the box, math delimiters, bold and full stop around it, and with its numbers respelled."""
    answer = (last_box(answer) or answer).strip()
    if (sentence := _MATH_IN_SENTENCE.fullmatch(answer)) and not read_number(answer, in_sentence=True):
        answer = sentence[1] or sentence[2]
    if not answer.endswith("\\right."):
        answer = answer.removesuffix(".")
    return without_mixed_fraction(with_latex_powers(_DELIMITERS.sub("", answer).strip()))
