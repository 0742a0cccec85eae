"""Gives a name to any callable: a function, a lambda, a closure, a partial, an object or a class."""

import hashlib
import inspect
import io
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from rlcore.errors import UserError
from rlcore.plugins.analysis import keywords_shown, strings_in
from rlcore.plugins.definitions import Definition, definition, nested
from rlcore.plugins.fingerprint import CACHED, LOCKS, Fingerprint, fingerprint
from rlcore.plugins.objects import PythonObject, register
from rlcore.plugins.source import HOOKS

_PICKLED_FILE = "<dynamic-code>"  # what cloudpickle puts in place of a function's file


def verifier_name(function: Callable[..., Any]) -> str:
    """The name by which a config can use the callable, as it is now, for as long as this process lives."""
    if inspect.isclass(function):
        name = _called(function)
        raise UserError(f"{name} is a class. Give an instance of it, as in {name}().")
    [found], content = _pickled([function], "grades")
    return register(_described(function, found, content))


def episode_names(callables: Sequence[Callable[..., Any]]) -> list[str]:
    """The same for tools, environments and agents. They travel together, and so still share variables."""
    fingerprints, content = _pickled(callables, "runs episodes")
    names = []
    for place, (each, found) in enumerate(zip(callables, fingerprints, strict=True)):
        digest = hashlib.sha256(repr([found.digest, _docstrings(each, found)]).encode()).hexdigest()
        given = replace(_described(each, found, content), place=place, digest=digest)
        names.append(register(given))
    return names


def _described(function: Any, found: Fingerprint, content: bytes) -> PythonObject:
    strings = [text for code, node in found.functions for text in _strings(code, node)] + found.texts
    return PythonObject(
        attribute=_called(function),
        content=content,
        place=0,
        import_path=tuple(str(Path(folder).absolute()) for folder in sys.path),
        digest=found.digest,
        parts=found.parts,
        keywords=frozenset(_keywords(function, found, strings)),
        strings=tuple(strings),
        files=frozenset([_PICKLED_FILE, *(code.co_filename for code, _ in found.functions)]),
    )


def _docstrings(function: Any, found: Fingerprint) -> list[str]:
    """Those that the model may be shown: a tool's own, or those of the methods that could be tools."""
    while isinstance(function, partial):
        function = function.func
    texts = [] if inspect.isclass(function) else [function.__doc__]
    for code, _ in found.functions:
        is_method = "." in code.co_qualname.rpartition("<locals>.")[2]
        if is_method and not code.co_name.startswith("_") and code.co_name not in HOOKS:
            texts += code.co_consts[:1]
    return [inspect.cleandoc(text) for text in texts if isinstance(text, str)]


def _called(function: Any) -> str:
    """What TRL's logs would call it."""
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    name = str(getattr(function, "__name__", type(function).__name__))
    return re.sub(r"\W+", "_", name.strip("<>"))[:80] or "reward"


def _pickled(functions: Sequence[Any], purpose: str) -> tuple[list[Fingerprint], bytes]:
    """The user's own modules go as they are in memory, since their files may differ from that.

    Those that hold what cannot be pickled, such as a client, are left for the child process to import.
    """
    for by_value in (True, False):
        fingerprints = [_fingerprint(each, by_value) for each in functions]
        modules = {module for each in fingerprints for module in each.modules if by_value}
        try:
            return fingerprints, _dumps(tuple(functions), modules)
        except Exception as error:  # an object's own __reduce__ may raise anything
            cause = error
    place = next((place for place, each in enumerate(functions) if not _can_pickle(each)), 0)
    variables = fingerprints[place].variables
    culprit = next((each for each, value in variables.items() if not _can_pickle(value)), None)
    what = f"uses {culprit}, which cannot" if culprit else "cannot"
    raise UserError(
        f"{_called(functions[place])} {what} be sent to the process that {purpose} ({cause!s:.200}). "
        f"Make {culprit or 'what it uses'} inside the function, or in a function under @functools.cache."
    )


def _fingerprint(function: Any, by_value: bool) -> Fingerprint:
    try:
        return fingerprint(function, by_value)
    except RecursionError:
        raise UserError(
            f"{_called(function)} uses a value that is nested too deeply. Make that inside it."
        ) from None


def _can_pickle(value: Any) -> bool:
    try:
        _dumps(value, ())
    except Exception:
        return False
    return True


def _dumps(value: Any, by_value: Iterable[ModuleType]) -> bytes:
    modules = [each for each in by_value if each.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) in LOCKS:
            return LOCKS[type(value)], ()
        if isinstance(value, CACHED):  # or it would be looked up in the grading process's own __main__
            return _call, (lru_cache, value.cache_parameters(), value.__wrapped__)
        return super().reducer_override(value)


# A lambda is pickled whole, which spares the grading process this module's imports.
_call = lambda decorator, settings, function: decorator(**settings)(function)  # noqa: E731


def _keywords(function: Any, found: Fingerprint, strings: list[str]) -> set[str]:
    """Its parameters and what it looks up in **kwargs, or where that does not show, all that it mentions."""
    fixed: set[str] = set()
    while isinstance(function, partial):
        fixed, function = fixed | set(function.keywords), function.func
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code and not code.co_flags & inspect.CO_VARKEYWORDS:
        return _parameters(code) - fixed
    if code and (node := definition(code)) and (shown := keywords_shown(node)) is not None:
        return shown - fixed
    reached = [*filter(None, [code]), *(inner for each, _ in found.functions for inner in nested(each))]
    return {*(name for each in reached for name in _parameters(each)), *(s for s in strings if len(s) < 80)}


def _parameters(code: CodeType) -> set[str]:
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _strings(code: CodeType, node: Definition | None) -> list[str]:
    if node:
        return strings_in(node)
    return [constant for each in nested(code) for constant in each.co_consts if isinstance(constant, str)]
