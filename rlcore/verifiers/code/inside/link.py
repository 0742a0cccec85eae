"""Calls between a program and its tests, which run in different sandboxes."""

import builtins
import json
import operator
import socket
from collections.abc import Callable
from typing import Any

from .limits import FILE_BYTES
from .values import decode, encode, overwrite

_UNARY: dict[str, Callable[[Any], Any]] = {
    **{f.__name__: f for f in (bool, int, float, str, repr, len, iter, next, reversed, abs)},
    "neg": operator.neg,
}
_BINARY = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge")}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **_UNARY,
    **_BINARY,
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem")},
    "call": lambda function, keywords, *arguments: function(*arguments, **keywords),
    "getattr": getattr,
    "setattr": setattr,
    "isinstance": isinstance,
    "state": lambda v: None if type(v).__eq__ is object.__eq__ else (type(v), v.__getstate__()),
}


class Lost(BaseException):
    """The other side has gone, or sent nonsense. Not an Exception, so that tests do not catch it."""


class Handle:
    """An object on the other side. It never sees the plain value that it is compared or combined with."""

    __slots__ = ("__ask", "__weakref__")

    def __init__(self, ask: Callable[..., Any]) -> None:
        object.__setattr__(self, "_Handle__ask", ask)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__ask("call", self, keywords, *arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Handle")) and name not in ("__name__", "__doc__", "__dict__"):
            raise AttributeError(name)
        return self.__ask("getattr", self, name)

    def __eq__(self, other: object) -> bool:
        """The same object, or the same class and fields. The object's own __eq__ is not asked."""
        if self is other or not isinstance(other, Handle):
            return self is other
        state = self.__ask("state", self)
        return isinstance(state, tuple) and state == self.__ask("state", other)

    __hash__ = object.__hash__

    def __instancecheck__(self, other: object) -> bool:
        return isinstance(other, Handle) and self.__ask("isinstance", other, self) is True


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Handle, *arguments: Any) -> Any:
        # `abs(f(x) - 2.5) < 1e-6` would otherwise pass with a __sub__ that returns 0.
        if name in _BINARY and not isinstance(arguments[0], Handle):
            return NotImplemented
        return self._Handle__ask(name, self, *arguments)

    return method


for _name in (*_UNARY, *_BINARY, "getitem", "setitem", "delitem", "setattr"):
    setattr(Handle, f"__{_name}__", _forward(_name))


class Link:
    """One end of the connection. `perform` carries out the operations that the other end asks for."""

    def __init__(self, descriptor: int, perform: Callable[..., Any]) -> None:
        self._stream = socket.socket(fileno=descriptor).makefile("rwb")
        self._perform = perform
        self._mine: dict[int, Any] = {}  # by id, which stays unique as they are kept alive
        self._theirs: dict[int, Any] = {}
        self._their_numbers: dict[int, int] = {}
        self.lost = False
        self.results: list[Any] = []  # the latest, if any

    def ask(self, operation: str, *arguments: Any) -> Any:
        self._send(["ask", operation, *(encode(argument, self._refer) for argument in arguments)])
        kind, value, changes = self.serve()
        for index, changed in changes if operation == "call" else ():
            overwrite(arguments[index], changed)
        if kind == "raised":
            # A stray StopIteration would end `all(map(f, cases))` early, and as a pass.
            stray = isinstance(value, StopIteration) and operation != "next"
            raise RuntimeError("StopIteration") if stray else value
        if operation in ("call", "getattr"):
            self.results[:] = [value]
        return value

    def serve(self) -> tuple[str, Any, Any]:
        """Answer the other end until it gives an answer of its own."""
        while True:
            try:
                kind, head, *body = json.loads(self._stream.readline(4 * FILE_BYTES))
                values = [decode(item, self._resolve) for item in body]
                if kind == "raised":
                    return kind, _exception(decode(head, self._resolve), *values), ()
                if kind == "returned":
                    return kind, decode(head, self._resolve), values
            except Exception as error:
                self.lost = True
                raise Lost from error
            self._send(self._answer(head, values, body))

    def _answer(self, operation: str, arguments: list[Any], as_sent: list[Any]) -> list[Any]:
        try:
            value = encode(self._perform(operation, *arguments), self._refer)
            changed = [
                (index, argument)
                for index, argument in enumerate(arguments)
                if operation == "call" and encode(argument, self._refer) != as_sent[index]
            ]
            return ["returned", value, *(encode(change, self._refer) for change in changed)]
        except Exception as error:
            error.__traceback__ = None  # after a MemoryError, its frames hold the memory
            return ["raised", self._refer(type(error)), str(error)[:1000]]

    def _send(self, message: list[Any]) -> None:
        try:
            self._stream.write(json.dumps(message).encode() + b"\n")
            self._stream.flush()
        except OSError as error:
            self.lost = True
            raise Lost from error

    def _refer(self, value: Any) -> list[Any]:
        if id(value) in self._their_numbers:
            return ["yours", self._their_numbers[id(value)]]
        self._mine[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            base = next(base for base in value.__mro__ if base.__module__ == "builtins")
            return ["exception", id(value), value.__name__, base.__name__]
        return ["mine", id(value)]

    def _resolve(self, tag: str, number: int, name: str = "", base: str = "") -> Any:
        if tag == "yours":
            return self._mine[number]
        if number not in self._theirs:
            value: Any = Handle(self.ask)
            if tag == "exception":  # a real class, since `except` takes nothing else
                value = getattr(builtins, base)
                if not issubclass(value, Exception):
                    raise TypeError(base)
                value = value if name == base else type(name, (value,), {})
            self._theirs[number] = value
            self._their_numbers[id(value)] = number
        return self._theirs[number]


def _exception(kind: type[Exception], message: str) -> Exception:
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    while True:
        try:
            return kind(str(message))
        except TypeError:  # UnicodeDecodeError, for one, needs more than a message
            kind = kind.__mro__[1]
