"""Runs the tests, in a sandbox of their own, and reports on each as it ends."""

import ast
import builtins
import json
import os
import re
import reprlib
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from .contest import check_call
from .link import OPERATIONS, Link, Lost
from .names import split_names
from .runner import failure, with_body

_MODULE = "__main__"  # or asserts under `if __name__ == "__main__"` would pass unrun
_FILE = "<test>"
_DEMONSTRATION = (ast.Expr, ast.If, ast.Assert, ast.For, ast.While)
_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxdict = _SHORT.maxset = 20
_SHORT.maxstring = _SHORT.maxother = 120
_Steps = Iterator[tuple[str, Callable[[], None]]]  # loading and then each test, with its source


def run_tests(host: int, program: int) -> None:
    stream = socket.socket(fileno=host).makefile("rwb")
    request = json.loads(stream.readline())
    link = Link(program, _perform)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    for source, step in (_calls if request["calls"] else _asserts)(request, link, vars(module)):
        stream.write(json.dumps(_outcome(step, source, link)).encode() + b"\n")
        stream.flush()
    os._exit(0)


def _asserts(request: dict[str, Any], link: Link, namespace: dict[str, Any]) -> _Steps:
    yield "", partial(_prepare, request, link, namespace)
    for index in request["run"]:
        yield request["asserts"][index], partial(_execute, request["asserts"][index], namespace)


def _calls(request: dict[str, Any], link: Link, namespace: dict[str, Any]) -> _Steps:
    yield "", lambda: namespace.update(function=link.ask("solve", request["program"], request["entry_point"]))
    for index in request["run"] if "function" in namespace else ():
        arguments, result = request["calls"][index]
        check = partial(check_call, namespace["function"], arguments, result, request["wrapped"])
        yield request["asserts"][index], check


def _perform(operation: str, target: Any, *arguments: Any) -> Any:
    """A program may use what a test passes it, but not follow its attributes to the tests themselves."""
    if operation in ("getattr", "setattr", "state"):
        own = type(target).__module__ == _MODULE
        if operation == "state" and not own:
            return None
        if not own or (arguments and arguments[0].startswith("_")):
            raise AttributeError(arguments[0])
    return OPERATIONS[operation](target, *arguments)


def _execute(source: str, namespace: dict[str, Any], file: str = _FILE) -> None:
    exec(compile(source, file, "exec"), namespace)


def _prepare(request: dict[str, Any], link: Link, namespace: dict[str, Any]) -> None:
    candidate, question, entry_point = request["candidate"], request["question"], request["entry_point"]
    prompt, functions = _prompt(request["prompt"] or question, entry_point) if candidate else ("", [])
    entry_point = entry_point or "".join(functions[-1:])
    provided, names = split_names([request["setup"], *request["asserts"]], question, bool(candidate))
    namespace.update(provided)
    # The tests use the prompt's own helpers, since a program's could be made to agree with it.
    _execute(with_body(prompt), namespace, "<prompt>")
    function, theirs = link.ask(
        "load", request["program"], prompt, entry_point if candidate else None, question, names
    )
    for name in names:
        if name in theirs:
            namespace.setdefault(name, theirs[name])
    # A builtin must not stand in for a function of the same name that the program left out.
    namespace["__builtins__"] = {name: value for name, value in vars(builtins).items() if name not in names}
    if candidate and entry_point.isidentifier():
        namespace[entry_point] = function
    _execute(request["setup"], namespace, "<setup>")
    if candidate:
        namespace[candidate] = function


def _prompt(text: str, entry_point: str) -> tuple[str, list[str]]:
    """The source in the text that the program may continue, if there is any, and the functions in it."""
    fenced = re.findall(r"^```\w*\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    after_words = re.findall(r"^(?:from \S+ import|import|def) .*", text, re.MULTILINE | re.DOTALL)
    for source in (text, *reversed(fenced), *after_words):
        with suppress(SyntaxError, ValueError):
            body = ast.parse(with_body(source)).body
            functions = [node.name for node in body if isinstance(node, ast.FunctionDef)]
            if functions or (entry_point and any(isinstance(n, ast.Import | ast.ImportFrom) for n in body)):
                kept = [node for node in body if not isinstance(node, _DEMONSTRATION)]
                return source if kept == body else "\n".join(map(ast.unparse, kept)), functions
    return "", []


def _outcome(step: Callable[[], None], source: str, link: Link) -> tuple[str, str]:
    link.results.clear()
    status, why = "passed", ""
    try:
        step()
    except BaseException as error:
        status, why = failure(error)
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, AssertionError) and link.results and frames[-1].name != "ask":
            with suppress(Exception, Lost):
                why = f"got {_SHORT.repr(link.results[0])[:300]}"
        if numbers := [frame.lineno for frame in frames if frame.filename == _FILE and frame.lineno]:
            line = "".join(source.split("\n")[numbers[-1] - 1 : numbers[-1]])
            why = f"{line.strip()[:200]}: {why}"
        elif source:
            why = f"{source[:200]}: {why}"
    return ("lost", "") if link.lost else (status, why)
