"""Reads a problem's tests from its reference. Nothing in a reference is run or unpickled here."""

import ast
import base64
import re
import sys
import warnings
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from rlcore.formats.cells import Number
from rlcore.verifiers.code.calls import Call, load_json, read_calls

_LAYOUTS = "give a list of asserts, a list of {input, output}, or source that defines check(candidate)"
_PICKLED = "the tests are a base64 pickle, which could run any code when loaded (convert them to JSON)"
_UNNAMED = "the tests give a function's arguments, but not its name (give fn_name, inputs and outputs)"
_BASE64 = re.compile(r"[A-Za-z0-9+/\s]{16,}+={0,2}")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNPARSEABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_FILE = "<reference>"
warnings.filterwarnings("ignore", module=_FILE)  # datasets are full of "\d" in plain strings


@dataclass(frozen=True)
class Tests:
    """One of `asserts`, `cases` and `calls`."""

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
