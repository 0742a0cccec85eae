"""Imports a user's code, and describes its failures. Only a child process may `load`."""

import asyncio
import pickle
import sys
import traceback
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcore.errors import UserError, suggest
from rlcore.plugins import objects
from rlcore.plugins.names import Code, locate
from rlcore.plugins.objects import PythonObject
from rlcore.plugins.source import Kind, import_roots
from rlcore.system.secrets import redact, redact_output

Given = Code | PythonObject
FAILURES = (Exception, SystemExit, asyncio.CancelledError)
files_run: dict[str, Code] = {}  # by the names of their modules in this process


def find(name: str, kind: Kind) -> Given:
    """The code behind a name, for a child process to load."""
    return (
        objects.find(name, "tools" if kind == "tool" else kind)
        if objects.is_object(name)
        else locate(name, kind)
    )


def load(given: Given) -> Any:
    redact_output()  # what it prints goes to the run's log
    if isinstance(given, PythonObject):
        sys.path[:] = dict.fromkeys([*given.import_path, *sys.path])
        try:
            return _unpickled(given.content)[given.place]
        except FAILURES as error:
            raise UserError(
                f"{given.attribute} could not be loaded in the process that runs it: "
                f"{describe(error, given)}. Make or import what it uses inside the function."
            ) from None
    try:
        module = import_module(given.module) if given.module else module_of(given)
    except FAILURES as error:
        fix = (
            "Install it in Rollscope's environment" if isinstance(error, ImportError) else "Correct the file"
        )
        raise UserError(f"Importing {given.path} failed: {describe(error, given)}. {fix}.") from None
    try:
        return reduce(getattr, given.attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value)]
        raise UserError(f"{given.path} has no {given.attribute}. {suggest(given.attribute, names)}") from None


def module_of(code: Code) -> ModuleType:
    """Runs the file, unless this process already has, perhaps because another file imports it."""
    roots = import_roots(code.path)
    package = code.path.parent.relative_to(roots[0]).parts
    name = ".".join([*package, code.path.stem])
    while name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).resolve() == code.path.resolve():
            files_run[name] = code
            return sys.modules[name]
        name += "_"  # a math.py must not replace math
    sys.path[:0] = map(str, roots)
    module = ModuleType(name)
    module.__file__, module.__package__ = str(code.path), ".".join(package)
    sys.modules[name] = module  # dataclasses and pickle look it up there
    files_run[name] = code
    exec(compile(code.content, code.path, "exec", dont_inherit=True), vars(module))
    return module


def describe(error: BaseException, *given: Given) -> str:
    """The exception, and the innermost line of the user's own that led to it."""
    folders = {each.path.parent for each in given if isinstance(each, Code)}
    cells = {file for each in given if isinstance(each, PythonObject) for file in each.files}
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename in cells:  # a cell's file has a name that the user has never seen
            place = f" (in {frame.name}, line {frame.lineno})"
        elif Path(frame.filename).parent in folders:
            place = f" ({Path(frame.filename).name}, line {frame.lineno})"
    return redact(f"{type(error).__name__}: {error}").removesuffix(": ")[:300] + place


@cache
def _unpickled(content: bytes) -> tuple[Any, ...]:
    """Once, so that the objects that were pickled together still share their variables."""
    return pickle.loads(content)
