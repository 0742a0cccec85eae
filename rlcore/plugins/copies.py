"""A finished episode's environment, as reward functions get it in their own process."""

import io
import json
import pickle
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, NoReturn

import cloudpickle

from rlcore.plugins.instances import imported_classes, name_of
from rlcore.plugins.loading import FAILURES, files_run, module_of
from rlcore.plugins.state import revived, to_json
from rlcore.system.secrets import HIDDEN, redact

STATE_CHARACTERS = 32_000  # every episode's is stored
NOT_KEPT = "(not kept)"  # in a state, the names of the attributes and properties that it lacks
CLASSES = "(classes)"  # and the names of its class and that one's bases
COPY_BYTES = 4 * 1024**2  # every episode's is in memory until it is graded
_MOST_PICKED = 100  # items of a dict, from which those that can be pickled are picked
_KEY = re.compile(r"(api|access|auth|secret|private)[_-]?(key|token)$|^authorization$", re.I | re.M)


class Missing:
    """Stands for a value that was not kept. A reward that uses it fails, where a default would hide that."""

    def __init__(self, why: str) -> None:
        self._why = why

    def _refuse(self, *_: object) -> NoReturn:
        raise RuntimeError(self._why)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pickle asks for those
            raise AttributeError(name)
        self._refuse()

    __bool__ = __call__ = __contains__ = __eq__ = __float__ = __getitem__ = __iter__ = __len__ = _refuse
    __ge__ = __gt__ = __le__ = __lt__ = __str__ = __int__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


class StandIn(SimpleNamespace):
    """An environment of which only the stored attributes are at hand."""

    _classes: tuple[str, ...] = ()

    @staticmethod
    def of(state: Mapping[str, Any]) -> "StandIn":
        why = "was not kept: a run stores no properties, and only small values of plain types"
        return _stand_in_for(tuple(state.get(CLASSES, ())))(
            **{name: Missing(f"the environment's {name} {why}") for name in state.get(NOT_KEPT, ())},
            **{name: revived(value) for name, value in state.items() if name not in (NOT_KEPT, CLASSES)},
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`: the nearest of the environment's classes that the reward has imported."""
        return _imported(self._classes, len(sys.modules)) or type(self)

    def __getattr__(self, name: str) -> Missing:
        why = f"the environment has no {name}: a run stores its attributes, but no methods"
        if name.startswith("__") or not hasattr(self.__class__, name):
            raise AttributeError(why)
        return Missing(why)


@cache
def _stand_in_for(classes: tuple[str, ...]) -> type[StandIn]:
    return type(classes[0].rpartition(".")[2], (StandIn,), {"_classes": classes}) if classes else StandIn


@cache
def _imported(classes: tuple[str, ...], _modules: int) -> type | None:
    """Looked for again whenever there are more modules, since a reward may import as it runs."""
    return next((kind for name in classes for kind in imported_classes(name)), None)


def state_of(environment: Any) -> dict[str, Any]:
    """Its attributes as JSON, without secrets. The largest are left out until the rest fit.

    So is what would come back changed: a reward must fail on that, and not give another score.
    """
    classes = type(environment).__mro__[::-1]
    defaults = {
        name: value for kind in classes for name, value in vars(kind).items() if _is_default(name, value)
    }
    state, sizes = {}, {}
    for name, value in (defaults | _attributes(environment)).items():
        with suppress(*FAILURES):
            text = to_json(value, STATE_CHARACTERS)
            state[name], sizes[name] = json.loads(text), len(name) + len(text)
    kept = _smallest(sizes, STATE_CHARACTERS)
    state = {name: value for name, value in state.items() if name in kept}
    properties = (
        name for kind in classes for name, value in vars(kind).items() if isinstance(value, property)
    )
    if lacking := sorted({*_attributes(environment), *properties} - state.keys()):
        state[NOT_KEPT] = lacking
    if own := [name_of(kind) for kind in classes[::-1] if kind.__module__ not in ("builtins", "types")]:
        state[CLASSES] = own
    everything = "\n".join(_strings(state))
    return state if redact(everything) == everything and not _KEY.search(everything) else _redacted(state)


def pickled_copy(environment: Any) -> bytes:
    """Its class and attributes. What cannot be pickled is `Missing`, as are the largest until it fits."""
    attributes, sizes = _attributes(environment), {}
    with suppress(*FAILURES):
        return _dumps(environment, type(environment), attributes)
    kind: type | None = type(environment)
    try:
        least = len(_dumps(environment, kind, {}))
    except FAILURES:
        kind, least = None, 0

    def missing(name: str) -> Missing:
        return Missing(
            f"the environment's {name} is not in its copy, since it cannot be pickled or is too large"
        )

    def copyable(name: str, value: Any, depth: int = 3) -> Any:
        with suppress(*FAILURES):
            _dumps(environment, None, {name: value})
            return value
        if type(value) is dict and depth and len(value) <= _MOST_PICKED:
            return {key: copyable(f"{name}[{key!r}]", each, depth - 1) for key, each in value.items()}
        return missing(name)

    attributes = {name: copyable(name, value) for name, value in attributes.items()}
    for name, value in attributes.items():
        with suppress(*FAILURES):
            sizes[name] = len(_dumps(environment, kind, {name: value})) - least
    kept = _smallest(sizes, COPY_BYTES - least - 1024 - 256 * len(attributes))
    with suppress(*FAILURES):
        return _dumps(environment, kind, {n: v if n in kept else missing(n) for n, v in attributes.items()})
    return b""


def restored(pickled: bytes, state: Mapping[str, Any]) -> Any:
    """The copy, or else a stand-in with the state. This runs the user's code."""
    if not pickled:
        return StandIn.of(state) if state else None
    try:
        return _Unpickler(io.BytesIO(pickled)).environment()
    except FAILURES as error:
        print(f"An environment's copy did not load, so only its state is given: {error!r}", file=sys.stderr)
        return StandIn.of(state)


class _Bounded(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > COPY_BYTES:
            raise OverflowError
        return super().write(content)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, environment: Any) -> None:
        super().__init__(file)
        self._environment = environment

    def reducer_override(self, value: Any) -> Any:
        """Refuses an open file, which cloudpickle would read whole, and a large array before it is copied."""
        is_array = hasattr(type(value), "nbytes")
        if isinstance(value, io.TextIOWrapper) or (is_array and value.nbytes > COPY_BYTES):
            raise OverflowError
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> str | None:
        """An attribute may lead back to the environment, as a bound method does."""
        return "environment" if value is self._environment else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        self._files = pickle.load(file)
        super().__init__(file)

    def environment(self) -> Any:
        kind = self.load() or StandIn
        base: Any = next(each for each in kind.__mro__ if each.__module__ in ("builtins", "types"))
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


def _is_default(name: str, value: Any) -> bool:
    """Whether a class's attribute may be one that an episode starts from, and not a table or a prompt."""
    is_short = value is None or isinstance(value, int | float) or (isinstance(value, str) and len(value) < 80)
    return is_short and not name.startswith("_")


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [*value, *_strings(list(value.values()))]
    if isinstance(value, list):
        return [text for each in value for text in _strings(each)]
    return [value] if isinstance(value, str) else []


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            redact(key): HIDDEN if isinstance(each, str) and _KEY.search(key) else _redacted(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return redact(value) if isinstance(value, str) else value
