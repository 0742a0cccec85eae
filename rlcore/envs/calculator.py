"""The built-in tool `calculator`.

It runs in the training process, on whatever a model writes. So nothing is evaluated as Python, and the
expression's length, its depth and the size of every number are bounded.
"""

import math
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from rlcore.envs.base import Result
from rlcore.envs.inline import InlineTool

MAX_CHARACTERS = 1000
MAX_DEPTH = 50
MAX_DIGITS = 1000
MAX_BITS = math.ceil(MAX_DIGITS * math.log2(10))
ROUNDED_DIGITS = 12  # significant digits of a result that cannot be written exactly
EXACT_DECIMALS = 30

Number = Fraction | float  # a float once a step was inexact, such as a logarithm

SPELLINGS = str.maketrans(
    {
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{MIDDLE DOT}": "*",
        "\N{DOT OPERATOR}": "*",
        "\N{DIVISION SIGN}": "/",
        "\N{MINUS SIGN}": "-",
        "\N{GREEK SMALL LETTER PI}": " pi ",
        "\N{SUPERSCRIPT TWO}": "^2 ",
        "\N{SUPERSCRIPT THREE}": "^3 ",
        "$": "",
    }
)
_TAIL = r"(?:e[-+]?[0-9]+)?"
_PLAIN = rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+){_TAIL}"
_GROUPED = rf"[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+(?![0-9])(?:\.[0-9]*)?{_TAIL}"
PLAIN_TOKEN = re.compile(rf"\s*({_PLAIN}|(?:math\.)?[a-z_][a-z_0-9]*|\*\*|//|\S)")
GROUPED_TOKEN = re.compile(rf"\s*({_GROUPED})")
NUMBER = re.compile(r"\.?[0-9]")


class Calculator(InlineTool):
    name, description, argument = "calculator", "Evaluate arithmetic.", "expression"

    def answer(self, text: str) -> Result:
        return calculate(text)


class _Refusal(Exception):
    """Why an expression has no value, in words for the model."""


def calculate(expression: str) -> Result:
    """The value of an arithmetic expression as people write it, or why it has none."""
    try:
        if len(expression) > MAX_CHARACTERS:
            raise _Refusal(f"The expression is longer than {MAX_CHARACTERS} characters.")
        return Result(_written(_Parser(expression).value()))
    except _Refusal as refusal:
        return Result(str(refusal), "exception")
    except ZeroDivisionError:
        return Result("Division by zero.", "exception")
    except OverflowError:
        return Result("A number is too large.", "exception")
    except ValueError:
        return Result("The result is not a real number.", "exception")


class _Parser:
    """Works out the value as it reads, with Python's precedence, and `^` for a power."""

    def __init__(self, expression: str) -> None:
        self.text = expression.translate(SPELLINGS).lower().strip().removesuffix("=").rstrip()
        self.at = 0
        self.depth = 0
        self.commas_separate = False  # within a function that takes several arguments

    def value(self) -> Number:
        value = self.sum()
        self.expect("")
        return value

    def next(self) -> re.Match[str] | None:
        grouped = None if self.commas_separate else GROUPED_TOKEN.match(self.text, self.at)
        return grouped or PLAIN_TOKEN.match(self.text, self.at)

    def peek(self) -> str:
        return match[1] if (match := self.next()) else ""

    def take(self) -> str:
        if not (match := self.next()):
            return ""
        self.at = match.end()
        return match[1]

    def expect(self, wanted: str) -> None:
        if (token := self.take()) != wanted:
            raise _unexpected(token)

    def sum(self) -> Number:
        value = self.product()
        while self.peek() in ("+", "-"):
            value = _bounded(value + self.product() if self.take() == "+" else value - self.product())
        return value

    def product(self) -> Number:
        value = self.signed()
        while (token := self.peek()) in PRODUCTS:
            self.take()
            value = _bounded(PRODUCTS[token](value, self.signed()))
        return value

    def signed(self) -> Number:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _Refusal("The expression is nested too deeply.")
        if self.peek() in ("+", "-"):
            value = self.signed() if self.take() == "+" else -self.signed()
        else:
            value = self.suffixed()
            if self.peek() in ("^", "**"):
                self.take()
                value = _bounded(_power(value, self.signed()))
        self.depth -= 1
        return value

    def suffixed(self) -> Number:
        value = self.atom()
        if self.peek() == "!":
            self.take()
            return _bounded(_factorial(value))
        if self.peek() == "%":  # a percentage, unless an operand follows
            before = self.at
            self.take()
            if self.peek() in ("", ")", ",", "*", "/", "x"):
                return _bounded(value / 100)
            if self.peek() in ("+", "-") and self.text[before] == "%":
                raise _Refusal("Write a percentage as a fraction, such as 0.15.")
            self.at = before
        return value

    def atom(self) -> Number:
        token = self.take().removeprefix("math.")
        if NUMBER.match(token):
            return _literal(token)
        if token == "(":
            value = self.sum()
            self.expect(")")
            return value
        if token in CONSTANTS:
            return CONSTANTS[token]
        if token in FUNCTIONS:
            return self.function(token)
        raise _unexpected(token)

    def function(self, name: str) -> Number:
        function, fewest, most = FUNCTIONS[name]
        self.expect("(")
        outside, self.commas_separate = self.commas_separate, most > 1
        if name in ("log", "round") and (grouped := GROUPED_TOKEN.match(self.text, self.at)):
            raise _Refusal(f"Write {grouped[1]} without commas, or with a space between the arguments.")
        arguments = [self.sum()]
        while self.peek() == ",":
            self.take()
            arguments.append(self.sum())
        self.expect(")")
        self.commas_separate = outside
        if not fewest <= len(arguments) <= most:
            raise _Refusal(f"{name} does not take {len(arguments)} argument{'s' * (len(arguments) > 1)}.")
        return _bounded(function(*arguments))


def _unexpected(token: str) -> _Refusal:
    if not token:
        return _Refusal("The expression is incomplete.")
    return _Refusal(f"Unexpected {token[:20]!r}. Use numbers, + - * / ^ and parentheses.")


def _literal(token: str) -> Number:
    if abs(int(token.partition("e")[2] or 0)) > MAX_DIGITS:
        raise OverflowError
    return _bounded(Fraction(token.replace(",", "")))


def _bounded(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    value = Fraction(value)
    if value.denominator.bit_length() > MAX_BITS:
        return float(value)
    if value.numerator.bit_length() - value.denominator.bit_length() > MAX_BITS:
        raise OverflowError
    return value


def _power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if exponent.denominator == 1 and base in (-1, 0, 1):
            return base ** (exponent.numerator and 2 + exponent.numerator % 2)
        bits = max(base.numerator.bit_length(), base.denominator.bit_length())
        if bits * abs(exponent.numerator) <= 2 * MAX_BITS and (root := _root(base, exponent.denominator)):
            return root**exponent.numerator
    return math.pow(base, exponent)


def _root(value: Fraction, degree: int) -> Fraction | None:
    """The exact root, if there is one and it is readily found."""
    if degree == 1:
        return value
    if degree > 64 or (value < 0 and degree % 2 == 0):
        return None
    top, bottom = (
        math.isqrt(part) if degree == 2 else round(part ** (1 / degree)) if part < 1e300 else 1
        for part in abs(value).as_integer_ratio()
    )
    root = Fraction(-top if value < 0 else top, bottom)
    return root if root**degree == value else None


def _whole(value: Number) -> int:
    if value != int(value):
        raise _Refusal(f"{_written(value)} is not a whole number.")
    return int(value)


def _factorial(value: Number) -> int:
    if value > MAX_DIGITS:
        raise OverflowError
    return math.factorial(_whole(value))


def _choose(total: Number, chosen: Number, ordered: bool = False) -> int:
    n, k = _whole(total), _whole(chosen)
    if k <= n and (k if ordered else min(k, n - k)) * n.bit_length() > 10 * MAX_BITS:
        raise OverflowError
    return math.perm(n, k) if ordered else math.comb(n, k)


def _settled(value: Number) -> Fraction:
    """Without a float's rounding error, so that floor(log(1000, 10)) is 3."""
    return Fraction(f"{value:.15g}") if isinstance(value, float) else value


def _round(value: Number, places: Number = Fraction(0)) -> Number:
    """Halves go away from zero, as taught in school."""
    if abs(_whole(places)) > MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** _whole(places)
    return math.floor(abs(_settled(value)) * scale + Fraction(1, 2)) / scale * (-1 if value < 0 else 1)


def _trigonometric(function: Callable[[Number], float]) -> Callable[[Number], float]:
    def of(angle: Number) -> float:
        value = function(angle)
        if abs(value) > 1e15:  # the tangent of a right angle
            raise ValueError
        return 0.0 if abs(value) < 1e-15 * min(math.fabs(angle), 1e3) else value  # sin(pi) is 0

    return of


def _written(value: Number) -> str:
    exact = Fraction(value)
    if isinstance(value, Fraction) and 10**EXACT_DECIMALS % exact.denominator == 0:
        digits = 2 * MAX_DIGITS
    elif isinstance(value, Fraction):
        digits = max(ROUNDED_DIGITS, len(str(abs(int(exact)))) + 4)
    else:
        digits = ROUNDED_DIGITS
    context = Context(prec=digits)
    number = context.normalize(context.divide(Decimal(exact.numerator), Decimal(exact.denominator)))
    return format(number, "f" if -12 <= number.adjusted() < digits else "e")


PRODUCTS: dict[str, Callable[[Any, Any], Number]] = {
    "*": lambda a, b: a * b,
    "x": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
    "mod": lambda a, b: a % b,
}
CONSTANTS = {"pi": math.pi, "e": math.e}
# Each with the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Number | int], int, int]] = {
    "abs": (abs, 1, 1),
    "sqrt": (lambda x: _power(x, Fraction(1, 2)), 1, 1),
    "pow": (_power, 2, 2),
    "round": (_round, 1, 2),
    "floor": (lambda x: math.floor(_settled(x)), 1, 1),
    "ceil": (lambda x: math.ceil(_settled(x)), 1, 1),
    "min": (min, 2, MAX_CHARACTERS),
    "max": (max, 2, MAX_CHARACTERS),
    "gcd": (lambda *xs: math.gcd(*map(_whole, xs)), 2, MAX_CHARACTERS),
    "lcm": (lambda *xs: math.lcm(*map(_whole, xs)), 2, 10),
    "factorial": (_factorial, 1, 1),
    "comb": (_choose, 2, 2),
    "perm": (lambda n, k: _choose(n, k, ordered=True), 2, 2),
    "log": (math.log, 1, 2),
    "ln": (math.log, 1, 1),
    **{name: (_trigonometric(getattr(math, name)), 1, 1) for name in ("sin", "cos", "tan")},
    **{
        name: (getattr(math, name), 1, 1)
        for name in ("exp", "log2", "log10", "asin", "acos", "atan", "radians", "degrees")
    },
}
