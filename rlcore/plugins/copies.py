"""A finished episode's environment, as reward functions get it in their own process."""

import io
import json
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import cloudpickle

from rlcore.plugins.loading import FAILURES, files_run, module_of
from rlcore.plugins.rows import as_plain
from rlcore.system.secrets import redact

STATE_CHARACTERS = 32_000  # every episode's is stored
COPY_BYTES = 4 * 1024**2  # every episode's is in memory until it is graded
_SMALL = 1024  # an attribute of this size is not crowded out by large ones


class StandIn(SimpleNamespace):
    """An environment of which only some attributes are at hand."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"the environment's {name} was not stored: a run keeps only small attributes that JSON can hold"
        )


def state_of(environment: Any) -> dict[str, Any]:
    """Its attributes that JSON can hold, without secrets. The largest are left out until the rest fit."""
    encoder, texts = json.JSONEncoder(default=_plain, allow_nan=False), {}
    for name, value in _attributes(environment).items():
        with suppress(*FAILURES):
            text = ""
            for piece in encoder.iterencode(value):
                if len(text := text + piece) > STATE_CHARACTERS:
                    break
            else:
                texts[name] = text
    kept = _smallest({name: len(name) + len(text) for name, text in texts.items()}, STATE_CHARACTERS)
    state = {name: json.loads(text) for name, text in texts.items() if name in kept}
    everything = "\n".join(_strings(state))
    return state if redact(everything) == everything else _redacted(state)


def pickled_copy(environment: Any) -> bytes:
    """Its class and attributes. Those that cannot be pickled are left out, and the largest until it fits."""
    attributes, sizes = _attributes(environment), {}
    with suppress(*FAILURES):
        return _dumps(environment, type(environment), attributes)
    kind: type | None = type(environment)
    try:
        least = len(_dumps(environment, kind, {}))
    except FAILURES:
        kind, least = None, 0
    for name, value in attributes.items():
        with suppress(*FAILURES):
            sizes[name] = len(_dumps(environment, kind, {name: value})) - least
    kept = _smallest(sizes, COPY_BYTES - least - _SMALL)
    with suppress(*FAILURES):
        return _dumps(environment, kind, {name: each for name, each in attributes.items() if name in kept})
    return b""


def restored(pickled: bytes, state: Mapping[str, Any]) -> Any:
    """The copy, or else a stand-in with the state. This runs the user's code."""
    if not pickled:
        return StandIn(**deepcopy(dict(state))) if state else None
    try:
        return _Unpickler(io.BytesIO(pickled)).environment()
    except FAILURES as error:
        print(f"An environment's copy did not load, so only its state is given: {error!r}", file=sys.stderr)
        return StandIn(**deepcopy(dict(state)))


class _Bounded(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > COPY_BYTES:
            raise OverflowError
        return super().write(content)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, environment: Any) -> None:
        super().__init__(file)
        self._environment = environment

    def persistent_id(self, value: Any) -> str | None:
        """An attribute may lead back to the environment, as a bound method does."""
        return "environment" if value is self._environment else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        self._files = pickle.load(file)
        super().__init__(file)

    def environment(self) -> Any:
        kind = self.load() or StandIn
        base = next(each for each in kind.__mro__ if each.__module__ in ("builtins", "types"))
        self._made = base.__new__(kind)
        for name, value in self.load().items():
            with suppress(AttributeError):
                object.__setattr__(self._made, name, value)
        return self._made

    def persistent_load(self, _: Any) -> Any:
        return self._made

    def find_class(self, module: str, name: str) -> Any:
        # The environment's file may be under another name here, or not be imported yet.
        return super().find_class(
            module_of(self._files[module]).__name__ if module in self._files else module, name
        )


def _dumps(environment: Any, kind: type | None, attributes: dict[str, Any]) -> bytes:
    pickle.dump(files_run, buffer := _Bounded())
    pickler = _Pickler(buffer, environment)
    pickler.dump(kind)
    pickler.dump(attributes)
    return buffer.getvalue()


def _attributes(environment: Any) -> dict[str, Any]:
    state = object.__getstate__(environment)  # its dict, or that and its slots
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {**(own or {}), **slots}


def _smallest(sizes: dict[str, int], room: int) -> set[str]:
    return {name for name in sorted(sizes, key=sizes.__getitem__) if (room := room - sizes[name]) >= 0}


def _plain(value: Any) -> Any:
    if getattr(value, "nbytes", 0) > 8 * STATE_CHARACTERS:  # as a list it would take far more memory
        raise OverflowError
    return as_plain(value)


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [*value, *_strings(list(value.values()))]
    if isinstance(value, list):
        return [text for each in value for text in _strings(each)]
    return [value] if isinstance(value, str) else []


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(key): _redacted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return redact(value) if isinstance(value, str) else value
