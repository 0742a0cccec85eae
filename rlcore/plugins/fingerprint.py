"""The identity of a callable: its source, what it closes over, and the globals that it uses.

It is the same in every process that defines the callable alike, which its pickle is not: that holds the
names of cells, line numbers, and sets in an order of the process's own.
"""

import copyreg
import dis
import hashlib
import random
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial, reduce
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy

from rlcore.plugins.analysis import local_modules
from rlcore.plugins.definitions import (
    SELF,
    Definition,
    Place,
    State,
    definition,
    instructions,
    nested,
    normal_source,
)
from rlcore.plugins.names import Code

CACHED = type(cache(len))
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_PLAIN = {str, int, float, complex, bool, type(None)}
# Known by their type alone, since using one changes it.
_RESTLESS = (random.Random, numpy.random.Generator, numpy.random.RandomState, *LOCKS)
_FEW = 32  # a longer collection is data, and not the tags or the columns that a function looks for


class Fingerprint:
    """Walks all that a callable can reach, and gathers what it finds on the way.

    The user's own modules are walked as they are in memory if `by_value`, and otherwise known by their files.
    """

    def __init__(self, function: Any, by_value: bool, ignored: frozenset[Place] = frozenset()) -> None:
        self._by_value, self._ignored = by_value, ignored
        self._seen: dict[int, tuple[Any, bytes]] = {}  # with the value, so that its id is not used again
        self.state = State()
        self.parts: dict[str, str] = {}
        self.variables: dict[str, Any] = {}
        self.functions: list[tuple[CodeType, Definition | None]] = []
        self.modules: set[ModuleType] = set()  # the user's own
        self.texts: list[str] = []  # the values of variables
        self.digest = self._of(function).hex()

    def _of(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return _hash(repr(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, b"itself")
            self._seen[id(value)] = (value, _hash(type(value).__name__, *self._contents(value)))
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> Iterable[bytes | str]:
        if type(value) in (bytes, bytearray):
            return [value]
        if type(value) in (list, tuple):
            return map(self._of, value)
        if isinstance(value, set | frozenset):
            return sorted(map(self._of, value))
        if type(value) is dict or isinstance(value, type(type.__dict__)):
            return sorted(self._of(key) + self._of(item) for key, item in value.items())
        match value:
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [self._of(value.__func__), self._of(value.__self__)]
            case partial():
                given = {**{f"argument {n}": each for n, each in enumerate(value.args, 1)}, **value.keywords}
                return [self._of(value.func), *self._variables(given)]
            case ModuleType():
                is_walked = self._is_walked(value.__name__)
                return [value.__name__, *self._variables(_public(vars(value)) if is_walked else {})]
            case type():
                return self._class(value)
            case property():
                return [self._of(value.fget)]
            case cached_property():
                return [self._of(value.func)]
            case Enum():
                return [self._of(type(value)), self._of(value.value)]
        if isinstance(value, CACHED | staticmethod | classmethod):
            return [self._of(value.__wrapped__)]
        if isinstance(value, _RESTLESS):
            return []
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            cells = value.detach().cpu().contiguous().flatten().view(torch.uint8)  # its pickle has an address
            return [f"{value.dtype} {value.shape}", cells.numpy().tobytes()]
        return self._instance(value)

    def _instance(self, value: Any) -> Iterator[bytes | str]:
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # pickling says so, unless cloudpickle has a way of its own
            return
        if isinstance(reduced, str):
            yield reduced
            return
        make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        yield from (self._of(type(value)), self._of(make), self._of(arguments))
        if type(state) is dict and self._is_walked(type(value).__module__):
            yield from self._variables(self._without_state(SELF, state))
        else:
            yield self._of(state)
        yield from (self._of(list(items or ())), self._of(dict(pairs or ())))

    def _class(self, kind: type) -> Iterator[bytes | str]:
        yield kind.__qualname__
        if self._is_walked(kind.__module__):
            yield self._of(kind.__bases__)
            # Of the special names only methods count: Python adds others, some when it first pickles.
            methods = {name: each for name, each in vars(kind).items() if isinstance(each, FunctionType)}
            yield from self._variables(self._without_state(SELF, _public(vars(kind)) | methods))

    def _function(self, function: FunctionType) -> Iterator[bytes | str]:
        if _is_importable(function) and not self._is_walked(function.__module__):
            yield f"{function.__module__}.{function.__qualname__}"
            return
        code, node = function.__code__, definition(function.__code__)
        yield normal_source(node) if node else repr(instructions(code))
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                variables[name] = cell.cell_contents
        if self._is_walked(function.__globals__.get("__name__") or "__main__"):
            self.functions.append((code, node))
            steps = [step for each in nested(code) for step in dis.get_instructions(each)]
            used = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))}
            variables |= {name: function.__globals__[name] for name in used & function.__globals__.keys()}
            for module in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
                yield self._files(module)
            if node:
                self.state.note(node, set(variables))
            else:
                self.state.note_unknown(set(variables))
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
        yield from self._variables(defaults | (function.__kwdefaults__ or {}) | _public(vars(function)))
        kept = {name: value for name, value in variables.items() if (name,) not in self._ignored}
        yield from self._variables({name: self._without_state(name, value) for name, value in kept.items()})
        self.variables |= variables

    def _variables(self, values: Mapping[str, Any]) -> Iterator[bytes | str]:
        for name in sorted(values):
            digest = self._of(values[name])
            self.parts.setdefault(name, digest.hex()[:16])
            self.variables.setdefault(name, values[name])
            self.texts += _texts(values[name])
            yield from (name, digest)

    def _without_state(self, name: str, value: Any) -> Any:
        if not (keys := {place[1] for place in self._ignored if place[0] == name and place[1:]}):
            return value
        if isinstance(value, Mapping):
            return {key: each for key, each in value.items() if key not in keys}
        if hasattr(value, "__dict__") and not isinstance(value, FunctionType | ModuleType | type):
            return type(value), self._without_state(name, vars(value))
        return value

    def _is_walked(self, module: str) -> bool:
        """Whether what the module defines is pickled whole, so that it counts as it is in memory."""
        if module == "__main__" or module not in sys.modules:
            return True
        if not _is_own(module, getattr(sys.modules[module], "__file__", None)):
            return False
        self.modules.add(sys.modules[module])
        if not self._by_value:
            self._files(module)
        return self._by_value

    def _files(self, module: str) -> bytes:
        """Notes the files of a module of the user's that the grading process will import."""
        files = {}
        with suppress(ImportError, ValueError):  # calling the function will say so
            if (spec := find_spec(module)) and spec.origin and _is_own(module, spec.origin):
                path = Path(spec.origin)
                files = {path.name: path, **local_modules(Code(path, b"", ""))}
        digests = {name: _hash(path.read_bytes()).hex()[:16] for name, path in files.items()}
        self.parts |= digests
        return _hash(*digests.values())


def fingerprint(function: Any, by_value: bool) -> Fingerprint:
    """Without the function's caches and tallies, so that trying it by hand does not make it another."""
    found = Fingerprint(function, by_value)
    if ignored := found.state.places:
        found = Fingerprint(function, by_value, ignored)
    if not by_value:
        found.digest = _hash(found.digest, repr(sorted(found.parts.items()))).hex()
    return found


def _hash(*pieces: bytes | str) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        content = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.digest()


def _public(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if not name.startswith(("__", "_abc_"))}


def _texts(value: Any) -> list[str]:
    if isinstance(value, re.Pattern):
        value = value.pattern
    if isinstance(value, list | tuple | set | frozenset | dict) and len(value) <= _FEW:
        return sorted(each for each in value if isinstance(each, str))
    return [value] if isinstance(value, str) else []


def _is_importable(function: FunctionType) -> bool:
    path = function.__qualname__.split(".")
    found = reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(function.__module__))
    return getattr(found, "__func__", found) is function


def _is_own(module: str, file: str | None) -> bool:
    """Whether a module is a file of the user's, and not Python's or an installed package's."""
    if not file or not file.endswith(".py") or {"site-packages", "dist-packages"} & set(Path(file).parts):
        return False
    package = module.partition(".")[0]
    is_pythons = Path(file).is_relative_to(sysconfig.get_path("stdlib"))
    return not (is_pythons or package == "rlcore" or package in _installed())


@cache
def _installed() -> frozenset[str]:
    return frozenset(packages_distributions())  # it finds those installed from a checkout too
