"""An environment's values as strict JSON, so that they come back as the types that they were.

A value that JSON lacks is an object with one key, as in {"(tuple)": [1, 2]} or {"(float)": "inf"}.
"""

import json
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any

from rlcore.plugins import instances

_FACTORIES = (int, float, bool, str, list, dict, set, tuple, deque, Counter)
_NUMBERS = (float, complex, Decimal, Fraction)  # which are written as text
_SEQUENCES = (tuple, set, frozenset, deque)
_ARRAY, _ARRAY_KINDS = "(array)", "biufU"  # numpy's truth values, numbers and texts
_MAPPINGS: dict[str, Callable[[Any], Any]] = {
    **{f"({kind.__name__})": kind for kind in (dict, OrderedDict, Counter)},
    **{f"(defaultdict of {kind.__name__})": partial(defaultdict, kind) for kind in _FACTORIES},
}
_OTHERS: dict[str, Callable[[Any], Any]] = {f"({kind.__name__})": kind for kind in (*_NUMBERS, *_SEQUENCES)}
_INSTANCE = re.compile(rf"\(({'|'.join(instances.FAMILIES)}) (.+)\)")


def to_json(value: Any, most_characters: int) -> str:
    """Raises if the value is longer, or would not come back as it is."""
    room, numpy = most_characters, sys.modules.get("numpy")

    def plain(each: Any) -> Any:
        nonlocal room
        kind: Any = type(each)
        if (room := room - 1 - (len(each) if isinstance(each, str) else 0)) < 0:
            raise OverflowError
        if family := instances.family_of(kind):
            fields = {name: plain(own) for name, own in instances.fields_of(each, family).items()}
            return {f"({family} {instances.name_of(kind)})": fields}
        if isinstance(each, float) and not math.isfinite(each):
            return {"(float)": str(float(each))}
        if each is None or isinstance(each, str | int | float):
            return each
        if kind in _NUMBERS:
            return {f"({kind.__name__})": str(each)}
        if kind is list:
            return list(map(plain, each))
        if kind in _SEQUENCES:
            return {f"({kind.__name__})": list(map(plain, each))}
        if kind in (dict, OrderedDict, Counter) or (
            kind is defaultdict and each.default_factory in _FACTORIES
        ):
            tag = f"({kind.__name__}{f' of {each.default_factory.__name__}' if kind is defaultdict else ''})"
            are_texts = [isinstance(key, str) and not isinstance(key, Enum) for key in each]
            if not any(are_texts) and each:
                return {tag: [[plain(key), plain(own)] for key, own in each.items()]}
            if not all(are_texts):  # a secret is known by its key in an object
                raise TypeError
            named = {plain(key): plain(own) for key, own in each.items()}
            return named if kind is dict and not _tag_of(named) else {tag: named}
        if numpy and isinstance(each, numpy.ndarray | numpy.generic):
            if each.dtype.kind not in _ARRAY_KINDS or each.size > room:
                raise TypeError
            if kind is numpy.ndarray and each.shape:
                items = plain(each.ravel().tolist())
                return {_ARRAY: {"dtype": str(each.dtype), "shape": list(each.shape), "items": items}}
        if getattr(each, "shape", None) == ():  # numpy and torch
            return plain(each.item())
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
    items = stored[tag] if (tag := _tag_of(stored)) else stored
    if tag in _OTHERS:
        return _OTHERS[tag](revived(items))
    pairs = items.items() if isinstance(items, dict) else items
    content = {revived(key): revived(each) for key, each in pairs}
    if tag == _ARRAY:
        import numpy

        return numpy.array(content["items"], content["dtype"]).reshape(content["shape"])
    if named := _INSTANCE.fullmatch(tag):
        return instances.rebuilt(named[1], named[2], content)
    return _MAPPINGS[tag or "(dict)"](content)


def _tag_of(stored: dict[str, Any]) -> str:
    key = next(iter(stored)) if len(stored) == 1 else ""
    return key if key in _OTHERS or key in _MAPPINGS or key == _ARRAY or _INSTANCE.fullmatch(key) else ""
