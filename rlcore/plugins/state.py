"""An environment's values as JSON, so that they come back as the types that they were.

A container that JSON lacks is an object with one key, as in {"(tuple)": [1, 2]}.
"""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

_FACTORIES = (int, float, bool, str, list, dict, set)
_SEQUENCES: dict[str, Callable[[Any], Any]] = {
    f"({kind.__name__})": kind for kind in (tuple, set, frozenset, deque)
}
_MAPPINGS: dict[str, Callable[[Any], Any]] = {
    **{f"({kind.__name__})": kind for kind in (dict, OrderedDict, Counter)},
    **{f"(defaultdict of {kind.__name__})": partial(defaultdict, kind) for kind in _FACTORIES},
}


def to_json(value: Any, most_characters: int) -> str:
    """Raises if the value is longer, or would not come back as it is."""
    room = most_characters

    def plain(each: Any) -> Any:
        nonlocal room
        kind = type(each)
        if (room := room - 1 - (len(each) if isinstance(each, str) else 0)) < 0:
            raise OverflowError
        if each is None or isinstance(each, str | int | float):
            return each
        if kind is list:
            return list(map(plain, each))
        if kind in (tuple, set, frozenset, deque):
            return {f"({kind.__name__})": list(map(plain, each))}
        if kind in (dict, OrderedDict, Counter) or (
            kind is defaultdict and each.default_factory in _FACTORIES
        ):
            tag = f"({kind.__name__}{f' of {each.default_factory.__name__}' if kind is defaultdict else ''})"
            if not any(isinstance(key, str) for key in each) and each:
                return {tag: [[plain(key), plain(own)] for key, own in each.items()]}
            if not all(isinstance(key, str) for key in each):  # a secret is known by its key in an object
                raise TypeError
            named = {plain(key): plain(own) for key, own in each.items()}
            return named if kind is dict and not _tag_of(named) else {tag: named}
        if getattr(each, "shape", None) == ():  # numpy and torch
            return each.item()
        raise TypeError

    if len(text := json.dumps(plain(value), allow_nan=False)) > most_characters:
        raise OverflowError
    return text


def revived(stored: Any) -> Any:
    """The value whose JSON was read as this."""
    if isinstance(stored, list):
        return list(map(revived, stored))
    if not isinstance(stored, dict):
        return stored
    if (tag := _tag_of(stored)) in _SEQUENCES:
        return _SEQUENCES[tag](revived(stored[tag]))
    items = stored[tag] if tag else stored
    pairs = items.items() if isinstance(items, dict) else items
    return _MAPPINGS[tag or "(dict)"]({revived(key): revived(each) for key, each in pairs})


def _tag_of(stored: dict[str, Any]) -> str:
    key = next(iter(stored)) if len(stored) == 1 else ""
    return key if key in _SEQUENCES or key in _MAPPINGS else ""
