"""Compares mathematics with math-verify. Runs in a pool process: one answer can take forever."""

import logging
import re
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

# It warns that its own timeouts are off. They rely on signals that a long C call never sees.
logging.getLogger("math_verify").setLevel(logging.ERROR)

_BOXED = [LatexExtractionConfig(boxed_match_priority=0)]
_BETWEEN_SOLUTIONS = re.compile(r",(?![^(]*\))|\\text\{ *(?:or|and) *\}")


def handle(reference: str, answer: str | None) -> bool:
    """Whether the answer equals the reference; with no answer, whether the reference can be read."""
    expected = _parse(reference)
    if answer is None or not expected:
        return bool(expected)
    given, has_percent = _parse(answer), "%" in reference + answer
    if _equal(expected, given, has_percent):
        return True
    imaginary = [[_with_imaginary_unit(each) for each in side] for side in (expected, given)]
    return imaginary != [expected, given] and _equal(imaginary[0], imaginary[1], has_percent)


def _equal(expected: list[Any], given: list[Any], has_percent: bool) -> bool:
    if not verify(expected, given, timeout_seconds=None):  # not symmetric: the reference goes first
        return False
    return has_percent or not _different_numbers(expected[0], given[0])


def _with_imaginary_unit(parsed: Any) -> Any:
    """To math-verify, i is a variable. It is one here too when it stands beside others, as in n - i."""
    symbols: set[Any] = getattr(parsed, "free_symbols", set())
    if not isinstance(parsed, sympy.Expr) or [str(symbol) for symbol in symbols] != ["i"]:
        return parsed
    return parsed.xreplace(dict.fromkeys(symbols, sympy.I))


@lru_cache(maxsize=256)
def _parse(latex: str) -> list[Any]:
    if (parsed := _parse_boxed(latex)) or "\\pm" not in latex:
        return parsed
    # math-verify cannot read a list of equations with a plus-or-minus in one, so each sign is written out.
    solutions = (
        solution.replace("\\pm", sign) for solution in _BETWEEN_SOLUTIONS.split(latex) for sign in "+-"
    )
    return _parse_boxed(",".join(dict.fromkeys(solutions)))


def _parse_boxed(latex: str) -> list[Any]:
    # Bare LaTeX is not recognised as mathematics; in a box it is, and all of it counts.
    return parse(
        f"\\boxed{{{latex}}}",
        _BOXED,
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )


def _different_numbers(expected: Any, given: Any) -> bool:
    """math-verify rounds, so to it all tiny numbers are equal."""
    if isinstance(given, sympy.Equality) and not isinstance(expected, sympy.Equality):
        given = given.rhs
    if not all(isinstance(side, sympy.Expr) and side.is_number for side in (expected, given)):
        return False
    expected, given = expected.doit(), given.doit()
    if expected.is_Rational and given.is_Rational:
        return bool(expected != given)
    if not (expected.is_finite and given.is_finite):
        return False
    return bool(abs((expected - given).evalf(30, chop=1e-300)) > 1e-3 * abs(expected.evalf(30)))
