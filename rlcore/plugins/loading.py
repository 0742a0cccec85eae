"""Runs a user's file and describes its failures. Only child processes call this."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcore.errors import UserError, suggest
from rlcore.plugins.names import Code
from rlcore.plugins.source import import_roots
from rlcore.system.secrets import redact, redact_output

FAILURES = (Exception, SystemExit, asyncio.CancelledError)


def load(code: Code) -> Callable[..., Any]:
    redact_output()  # what it prints goes to the run's log
    try:
        module = import_module(code.module) if code.module else _run(code)
    except FAILURES as error:
        fix = (
            "Install it in Rollscope's environment" if isinstance(error, ImportError) else "Correct the file"
        )
        raise UserError(f"Importing {code.path} failed: {describe(error, code)}. {fix}.") from None
    try:
        function: Any = reduce(getattr, code.attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value)]
        raise UserError(f"{code.path} has no {code.attribute}. {suggest(code.attribute, names)}") from None
    if not callable(function) or inspect.isclass(function):
        raise UserError(
            f"{code.attribute} in {code.path} is not a function. Name a function or a callable object."
        )
    return function


def finished(result: Any) -> Any:
    """The result of a call, whether or not the function is async."""
    return _loop().run_until_complete(result) if inspect.isawaitable(result) else result


def describe(error: BaseException, code: Code) -> str:
    """The exception, and the innermost line of the user's own that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == code.path.parent]
    text = redact(f"{type(error).__name__}: {error}").removesuffix(": ")[:300]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else text


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # One for good: a client or a semaphore made at import belongs to the first loop that uses it.
    return asyncio.new_event_loop()


def _run(code: Code) -> ModuleType:
    roots = import_roots(code.path)
    package = code.path.parent.relative_to(roots[0]).parts
    sys.path[:0] = map(str, roots)
    name = ".".join([*package, code.path.stem])
    module = ModuleType(f"{name}_" if name in sys.modules else name)  # a math.py must not replace math
    module.__file__, module.__package__ = str(code.path), ".".join(package)
    sys.modules[module.__name__] = module  # dataclasses and pickle look it up there
    exec(compile(code.content, code.path, "exec"), vars(module))
    return module
