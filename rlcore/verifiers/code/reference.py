"""Reads a problem's tests from its reference, and finds those that its question gives away.

Nothing in a reference is run or unpickled here.
"""

import ast
import base64
import json
import re
import sys
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rlcore.formats.cells import DECODER, Number, to_json

_LAYOUTS = "give a list of asserts, a list of {input, output}, or source that defines check(candidate)"
_PICKLED = "the tests are a base64 pickle, which could run any code when loaded (convert them to JSON)"
_UNNAMED = "the tests give a function's arguments, but not its name (give fn_name, inputs and outputs)"
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{16,}+={0,2}")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNPARSEABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_FILE = "<reference>"
# Statements quote, space and rule off their examples in many ways, none of which counts.
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]\w*|==+>?|[-=]>|[^\w\s'\"`]")
_RULE = re.compile(r"-{3,}|\*\*")
_NUMBERED = re.compile(r"((?:sample|example) (?:in|out)put) *#?\d+|((?:in|out)put) *(?:#\d+|\d+:)")
_WORD = r"(?:(?!input )(?:[^\W\d]\w*|[-:#,.)]) )"
_GIVES = r"(?:outputs?|prints?|returns?|gives?|answer|result|==+>?|[-=]>|\u2192|\u279e) "
_TO_RESULT = rf"{_WORD}{{0,5}}{_GIVES}{_WORD}{{0,3}}"
_NEXT_ARGUMENT = r"(?:, )?(?:\w+ = )?"


class Call(NamedTuple):
    """A function's arguments and result, as JSON text for the sandbox, where integers have any length."""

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


warnings.filterwarnings("ignore", module=_FILE)  # datasets are full of "\d" in plain strings


@dataclass(frozen=True)
class Tests:
    """A problem's tests, which are one of `asserts`, `cases` and `calls`."""

    __test__ = False  # not for pytest to collect

    asserts: tuple[str, ...] = ()  # the source of each test; they run in order, after `setup`
    setup: str = ""
    cases: tuple[tuple[str, str], ...] = ()  # standard input, and the expected output
    candidate: str = ""  # what the asserts of a `check` function call the function under test
    entry_point: str = ""  # what the program calls it, when the reference says
    prompt: str = ""  # the source that the program may rely on or continue
    calls: tuple[Call, ...] = ()  # of `entry_point`, which may be a method of `Solution`
    wrapped: bool = False  # a call's result may also be in a list of its own
    contest: bool = False  # output is compared word by word, and decimals by value

    def __len__(self) -> int:
        return len(self.asserts) + len(self.cases) + len(self.calls)


def read_tests(reference: str) -> Tests:
    """Raises ValueError with the reason, and the fix in brackets."""
    if not reference.strip():
        raise ValueError("there are no tests (name their column)")
    return _read(reference)


def _read(value: Any) -> Tests:
    match value:
        case str():
            return _from_text(value.strip())
        case {"test": str(source)}:
            tests = _from_source(parse_tests(source))
            entry_point = _text(value.get("entry_point")) or tests.entry_point
            return replace(tests, entry_point=entry_point, prompt=_text(value.get("prompt")))
        case {"tests": inner}:
            return _with_setup(inner, _text(value.get("setup")))
        case [{"testtype": "functional"}, *_]:
            raise ValueError(_UNNAMED)
        case {"inputs": list(inputs), "outputs": list(outputs)} if inputs:
            if len(inputs) != len(outputs):
                raise ValueError(f"there are {len(inputs)} inputs and {len(outputs)} outputs (pair them up)")
            if function := _text(value.get("fn_name")).strip():
                calls, wrapped = read_calls(inputs, outputs)
                return Tests(calls=calls, entry_point=function, wrapped=wrapped)
            cases = tuple(zip(map(_text, inputs), map(_text, outputs), strict=True))
            return Tests(cases=cases, contest=value.get("contest") is True)
        case {"input": _, "output": _}:
            return _read([value])
        case [str(only)] if _is_packed(only.strip()):
            return _read(only)
        case [_, *_] if all(isinstance(item, str) for item in value):
            return _with_setup(value, "")
        case [_, *_] if all(isinstance(item, dict) and {"input", "output"} <= set(item) for item in value):
            return Tests(cases=tuple((_text(item["input"]), _text(item["output"])) for item in value))
    raise ValueError(f"the reference holds no tests ({_LAYOUTS})")


def _is_packed(text: str) -> bool:
    return text.startswith(("[", "{", '"')) or _is_pickle(text)


def _from_text(text: str) -> Tests:
    if _is_pickle(text):
        raise ValueError(_PICKLED)
    if text.startswith(("[", "{", "(", '"', "'")):
        for load in (load_json, lambda text: ast.literal_eval(ast.parse(text, _FILE, "eval"))):
            try:
                value = load(text)
            except _UNPARSEABLE:
                continue
            return _read(value)
    return _from_source(parse_tests(text))


def _is_pickle(text: str) -> bool:
    """By its first bytes alone: a pickle's, or those of the zlib stream that datasets wrap one in."""
    if _BASE64.fullmatch(text):
        with suppress(ValueError, zlib.error):
            head = base64.b64decode("".join(text[:200].split())[:16])
            if head[0] == 0x80 or head.startswith((b"(l", b"(d", b"]q", b"}q")):
                return True
            zlib.decompressobj().decompress(head[:2])
            return True
    return False


def _text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(line, list | dict) for line in value):
        return "\n".join(line.text if isinstance(line, Number) else str(line) for line in value)
    if isinstance(value, list | dict):
        raise ValueError("an input or output is a nested structure (give text, or a list of lines)")
    return "" if value is None else _text([value])


def parse_tests(source: str) -> list[ast.stmt]:
    try:
        module = ast.parse(source.strip(), _FILE)
    except _UNPARSEABLE as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        raise ValueError(f"the tests are not valid Python: {cause} ({_LAYOUTS})") from None
    for node in ast.walk(module) if "import" in source else ():
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module or "."] if isinstance(node, ast.ImportFrom) else names:
            if name.partition(".")[0] not in sys.stdlib_module_names:
                raise ValueError(f"the tests import {name} (the sandbox has only the standard library)")
    return module.body


def _with_setup(tests: Any, setup: str) -> Tests:
    before = parse_tests(setup)
    if isinstance(tests, list | tuple) and all(isinstance(test, str) for test in tests):
        pieces = [(test.strip(), parse_tests(test)) for test in tests]
        statements = [statement for _, body in pieces for statement in body]
        if not any(map(_is_check, statements)):
            return Tests(_grouped(pieces, before + statements), setup.strip())
        tests = "\n".join(source for source, _ in pieces)
    inner = _read(tests)
    return replace(inner, setup=f"{setup.strip()}\n{inner.setup}".strip())


def _from_source(body: list[ast.stmt]) -> Tests:
    check = next((node for node in body if isinstance(node, ast.FunctionDef) and _is_check(node)), None)
    if check is None:
        called = {_called(node) for statement in body for node in ast.walk(statement)}
        for function in [node for node in body if isinstance(node, ast.FunctionDef)]:
            if function.name.startswith("test") and not function.args.args and function.name not in called:
                body += parse_tests(f"{function.name}()")  # as pytest would
        return Tests(_grouped([(_source(node), [node]) for node in body], body))

    entry_point, setup = "", []
    for statement in body:
        calls = [node for node in ast.walk(statement) if _called(node) == "check"]
        if not calls or isinstance(statement, _DEFINITIONS):
            setup.append(statement)
        elif isinstance(calls[0], ast.Call) and calls[0].args:
            entry_point = _source(calls[0].args[0])
    candidate, steps = check.args.args[0].arg, check.body
    if any(isinstance(node, ast.Nonlocal) for node in ast.walk(check)) or any(
        isinstance(node, ast.Return)
        for step in steps
        if not isinstance(step, _DEFINITIONS)
        for node in ast.walk(step)
    ):
        steps = parse_tests(f"check({candidate})")  # its body only makes sense as a function
    asserts = _grouped([(_source(step), [step]) for step in steps], body + steps)
    return Tests(asserts, "\n".join(map(_source, setup)), candidate=candidate, entry_point=entry_point)


def _is_check(node: ast.stmt) -> bool:
    """A `check` that calls its one argument or hands it on, unlike a helper that checks a result."""
    if not (isinstance(node, ast.FunctionDef) and node.name == "check" and len(node.args.args) == 1):
        return False
    name = node.args.args[0].arg
    return name == "candidate" or any(_called(inner) == name for inner in ast.walk(node))


def _grouped(pieces: list[tuple[str, list[ast.stmt]]], scope: list[ast.stmt]) -> tuple[str, ...]:
    """One test for each piece that asserts something; the others join the test that follows them."""
    helpers = {
        node.name
        for node in scope
        if isinstance(node, ast.FunctionDef)
        and any(isinstance(inner, ast.Assert | ast.Raise) for inner in ast.walk(node))
    }
    tests, waiting = [], []
    for source, body in pieces:
        waiting.append(source)
        if any(_asserts(statement, helpers) for statement in body):
            tests.append("\n".join(waiting))
            waiting = []
    if not tests:
        raise ValueError(f"the reference asserts nothing about a program ({_LAYOUTS})")
    return (*tests[:-1], "\n".join([tests[-1], *waiting]))


def _asserts(statement: ast.stmt, helpers: set[str]) -> bool:
    if isinstance(statement, ast.Assert):  # `assert True` would be a free share of the reward
        return any(isinstance(node, ast.Name) for node in ast.walk(statement.test))
    return not isinstance(statement, _DEFINITIONS) and any(
        isinstance(node, ast.Assert) or _called(node) in helpers for node in ast.walk(statement)
    )


def _called(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _source(node: ast.AST) -> str:
    try:
        return ast.unparse(node)
    except _UNPARSEABLE:
        raise ValueError("a test is nested too deeply, or holds too long a number (simplify it)") from None


def shown_tests(tests: Tests, question: str) -> frozenset[int]:
    """The indexes of the tests that stand in the question, word for word or as an example with its result."""
    text = " " + _tokens(_NUMBERED.sub(r"\1\2", question.lower()))
    shown = [
        *(_assert_is_shown(source, text) for source in tests.asserts),
        *(_is_shown([given], expected, text) for given, expected in tests.cases),
        *(_is_shown(*call, text) for call in tests.calls),
    ]
    return frozenset(index for index, is_shown in enumerate(shown) if is_shown)


def _tokens(text: str) -> str:
    """Each followed by a space, and with JSON's constants spelled as Python's."""
    tokens = _TOKEN.findall(_RULE.sub(" ", text.lower()))
    return "".join("none " if token == "null" else f"{token} " for token in tokens)


def _assert_is_shown(source: str, text: str) -> bool:
    if len(source) > 2 * len(text):
        return False
    if f" {_tokens(source)}" in text:
        return True
    match parse_tests(source):
        case [ast.Assert(ast.Compare(ast.Call(args=[_, *_] as given), [ast.Eq() | ast.Is()], [result]))]:
            written = [ast.get_source_segment(source, node) or "" for node in (*given, result)]
            return _is_shown(written[:-1], written[-1], text)
    return False


def _is_shown(arguments: Sequence[str], result: str, text: str) -> bool:
    if sum(map(len, (*arguments, result))) > 2 * len(text):
        return False
    *given, expected = parts = [_tokens(part) for part in (*arguments, result)]
    if not all(part in text for part in parts):
        return False
    start = r"(?<!\d )(?<= )"  # not the tail of a longer input
    example = _NEXT_ARGUMENT.join(map(re.escape, given))
    return bool(re.search(rf"{start}{example}(?:\) (?:= )?|{_TO_RESULT}){re.escape(expected)}", text))
