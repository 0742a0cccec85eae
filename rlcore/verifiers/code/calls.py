"""Reads tests that give a named function's arguments and result, as contest datasets write them."""

import json
from typing import Any, NamedTuple

from rlcore.formats.cells import DECODER, to_json


class Call(NamedTuple):
    """Each value is JSON text, to be decoded in the sandbox, where an integer may have any length."""

    arguments: tuple[str, ...]
    result: str

    def written(self, function: str) -> str:
        """As an assert, short enough for an explanation."""
        arguments, result = (
            text if len(text) <= 80 else text[:80] + "..."
            for text in (", ".join(self.arguments), self.result)
        )
        return f"assert {function}({arguments}) == {result}"


def load_json(text: str) -> Any:
    """Like json.loads, but an integer too long for Python to convert is kept as it was typed."""
    return json.loads(text, parse_int=DECODER.parse_int)


def read_calls(inputs: list[Any], outputs: list[Any]) -> tuple[tuple[Call, ...], bool]:
    """The calls, and whether each result was taken out of a one-item list that may be part of it.

    LiveCodeBench gives text, with one JSON argument on each line. APPS and TACO give a list of arguments,
    and put every result of most problems in a list of its own.
    """
    wrapped = False
    if all(isinstance(given, str) for given in inputs):
        try:
            inputs = [[load_json(line) for line in given.split("\n") if line.strip()] for given in inputs]
            outputs = [load_json(result) if isinstance(result, str) else result for result in outputs]
        except (ValueError, RecursionError):
            raise ValueError("an argument or a result is not JSON (put one JSON value on a line)") from None
    elif not all(isinstance(given, list) for given in inputs):
        raise ValueError("an input is not a list of arguments (give each call's arguments as a list)")
    elif wrapped := all(isinstance(result, list) and len(result) == 1 for result in outputs):
        outputs = [result for [result] in outputs]
    pairs = zip(inputs, outputs, strict=True)
    return tuple(Call(tuple(map(_json, given)), _json(result)) for given, result in pairs), wrapped


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)  # which keeps Infinity and NaN
    except TypeError:
        return to_json(value)
