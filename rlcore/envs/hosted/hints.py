"""Gives a row's cells the types that the hints of an environment's `reset` ask for."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from rlcore.formats.cells import TRUTHS, plain, unpacked

_KINDS = (str, int, float, bool, list, dict)
_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d{1,3})?")


def hinted_kinds(function: Callable[..., Any]) -> dict[str, type]:
    """Of each parameter that is hinted as one plain type, perhaps with None. Other hints change nothing."""
    names, kinds = getattr(inspect.unwrap(function), "__globals__", {}), {}
    for each in inspect.signature(function).parameters.values():
        with suppress(Exception):  # a hint in quotes may be any expression, or name what is not imported
            hint = get_type_hints(SimpleNamespace(__annotations__={"it": each.annotation}), names)["it"]
            options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            [kind] = (get_origin(option) or option for option in options if option is not NoneType)
            if kind in _KINDS and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                kinds[each.name] = kind
    return kinds


def as_kind(cell: Any, kind: type) -> Any:
    """Raises ValueError for text that spells no such value. What has a structure already stays as it is."""
    if kind is str:
        return str(cell) if isinstance(cell, int | float) else cell
    if kind is int and isinstance(cell, float) and cell.is_integer():  # as pandas saves a column with gaps
        return int(cell)
    if kind in (float, bool) and type(cell) is int and (kind is float or cell in (0, 1)):
        return kind(cell)
    if not isinstance(cell, str):
        return cell
    if not (text := cell.strip()):
        return None
    if kind in (int, float):
        return _number(text, kind)
    value = (TRUTHS | {"1": True, "0": False}).get(text.lower()) if kind is bool else plain(unpacked(text))
    if not isinstance(value, kind):
        raise ValueError(text)
    return value


def _number(text: str, kind: type) -> Any:
    if _NUMBER.fullmatch(text := text.replace("\u2212", "-")):
        with suppress(ArithmeticError):
            number = Decimal(text.replace(",", ""))
            if kind is float or number == int(number):
                return kind(number)
    raise ValueError(text)
