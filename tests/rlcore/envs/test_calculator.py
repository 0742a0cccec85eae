import asyncio
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.envs.base import Result
from rlcore.envs.calculator import FUNCTIONS, MAX_DIGITS, Calculator, calculate

VALUES = {
    "0.1 + 0.2": "0.3",
    "6/2": "3",
    "1/3": "0.333333333333",
    "1/3*3": "1",
    "10^15/3": "333333333333333.3333",
    "2^3^2": "512",
    "-2**2": "-4",
    "2^-2": "0.25",
    "2^100": str(2**100),
    "(-1)^(10^100 + 1)": "-1",
    "0^0": "1",
    "(-8)^(1/3)": "-2",
    "12 \N{MULTIPLICATION SIGN} 4 \N{DIVISION SIGN} 6 \N{MINUS SIGN} 1": "7",
    "12 x 4 =": "48",
    "$1,234.50 * 1,000": "1234500",
    "max(1,234)": "234",
    "sqrt(1,000,000)": "1000",
    "sqrt(2)": "1.41421356237",
    "sqrt(2)^2": "2",
    "math.sqrt(0)": "0",
    "17 % 5 + 17 // 5": "5",
    "200 * 15%": "30",
    "round(2.5) + round(-2.675, 2)": "0.32",
    "floor(log(1000, 10))": "3",
    "sin(pi)": "0",
    "5! + comb(52, 5) + gcd(12, 18)": "2599086",
    "1000*(1 + 0.05/365)^(365*30)": "4481.22868852",
    "exp(100)": "2.68811714182e+43",
    "007 + 1e3": "1007",
}
REFUSALS = {
    "9**9**9": "too large",
    "1e999999999": "too large",
    "99999!": "too large",
    "comb(10^9, 10^8)": "too large",
    "round(1, 10^9)": "too large",
    "(" * 400 + "1" + ")" * 400: "nested",
    "-" * 900 + "1": "nested",
    "1+" * 600 + "1": "longer",
    "1/0": "zero",
    "sqrt(-1)": "real",
    "tan(pi/2)": "real",
    "1,23": "Unexpected ','",
    "log(1,000)": "without commas",
    "15% + 3": "percentage",
    "2 3": "Unexpected '3'",
    "": "incomplete",
    "__import__('os')": "Unexpected '__import__'",
}


def test_values_are_written_as_people_write_them():
    assert {text: calculate(text) for text in VALUES} == {text: Result(v) for text, v in VALUES.items()}


@pytest.mark.parametrize("expression", REFUSALS, ids=lambda text: text[:20])
def test_what_has_no_value_is_explained(expression):
    result = calculate(expression)
    assert result.error == "exception"
    assert REFUSALS[expression] in result.text


def joined(parts):
    (left, a), sign, (right, b) = parts
    if sign == "/" and b == 0:
        return left, a
    value = a + b if sign == "+" else a - b if sign == "-" else a * b if sign == "*" else a / b
    return f"({left} {sign} {right})", value


numbers = st.decimals(-(10**6), 10**6, places=2).map(lambda number: (f"{number:,}", Fraction(number)))
sums = st.recursive(numbers, lambda s: st.tuples(s, st.sampled_from("+-*/"), s).map(joined), max_leaves=8)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(sums)
def test_it_agrees_with_exact_arithmetic(case):
    text, value = case
    written = Fraction(calculate(text).text)
    assert written == value if (value * 10**12).denominator == 1 else abs(written / value - 1) < 1e-11


operands = st.sampled_from(["0", "1", "-1", "9", "0.5", "1/3", "1e300", "1e999", "1e-999", "pi", "999"])
wild = st.recursive(
    operands,
    lambda s: (
        st.builds("({}){}({})".format, s, st.sampled_from(["^", "*", "/", "//", "%", "!-", ","]), s)
        | st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), s)
        | st.builds("{}({}, {})".format, st.sampled_from(list(FUNCTIONS)), s, s)
    ),
    max_leaves=5,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(wild | st.text("0123456789.,e+-*/^%!() x") | st.text())
def test_anything_gets_a_short_result(text):
    assert 0 < len(calculate(text).text) < MAX_DIGITS + 50


def test_the_tool_checks_its_arguments_and_cuts_its_result():
    def call(**arguments):
        return asyncio.run(Calculator().episode(0, 10).call("calculator", arguments))

    assert call(expression="10^20") == Result("1000000000", cut=11)
    assert call(expression=4) == Result("4")
    assert call(text="1+1").error == call(expression=["1"]).error == "arguments"
