"""Named tuples, dataclasses and members of enums, taken apart into their fields and put together again.

Nothing is imported for that, and no constructor is called. An instance gets its own class if the reward
has imported it, so that `is` and `isinstance` hold, and otherwise one of the same name with only the fields.
"""

import dataclasses
from collections import namedtuple
from collections.abc import Iterator
from enum import Enum, Flag
from functools import cache
from types import SimpleNamespace
from typing import Any

FAMILIES = ("namedtuple", "dataclass", "enum", "int enum", "str enum")
# Without a class's own version of one of these, a reward would not fail but give another score.
_IMPLICIT = ("__bool__", "__len__", "__eq__", "__lt__", "__contains__", "__getitem__", "__iter__")
_GENERATED = "<string>"  # the file of the methods that `dataclass` writes


@cache
def family_of(kind: type) -> str:
    """One of `FAMILIES`, or nothing if its fields are not all there is to an instance."""
    codes = (getattr(vars(base).get(name), "__code__", None) for base in kind.__mro__ for name in _IMPLICIT)
    if issubclass(kind, Flag) or any(code and code.co_filename != _GENERATED for code in codes):
        return ""
    if issubclass(kind, Enum):
        return "int enum" if issubclass(kind, int) else "str enum" if issubclass(kind, str) else "enum"
    if issubclass(kind, tuple):
        return "namedtuple" if hasattr(kind, "_fields") else ""
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        # A field that is kept out of the repr may be a secret.
        return "dataclass" if all(each.repr and each.compare for each in dataclasses.fields(kind)) else ""
    return ""


def name_of(kind: type) -> str:
    """A file that shares its name with a module is loaded with an underscore after it."""
    return f"{str(getattr(kind, '__module__', '')).rstrip('_')}.{kind.__name__}"


def fields_of(instance: Any, family: str) -> dict[str, Any]:
    """Raises `TypeError` if it has other attributes too."""
    fields = {name: getattr(instance, name) for name in _field_names(type(instance), family)}
    if not family.endswith("enum") and getattr(instance, "__dict__", {}).keys() - fields.keys():
        raise TypeError
    return fields


def rebuilt(family: str, name: str, fields: dict[str, Any]) -> Any:
    kind = _class_of(family, name, tuple(fields))
    if family == "namedtuple":
        return tuple.__new__(kind, fields.values())
    if issubclass(kind, Enum):
        if fields["name"] in kind.__members__:
            return kind.__members__[fields["name"]]
        kind = _stand_in(family, name, tuple(fields))
    base: Any = {"int enum": int, "str enum": str}.get(family)
    made = base.__new__(kind, fields["value"]) if base else object.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(made, field, value)
    return made


def _field_names(kind: Any, family: str) -> tuple[str, ...]:
    if family == "dataclass":
        return tuple(each.name for each in dataclasses.fields(kind))
    return kind._fields if family == "namedtuple" else ("name", "value")


def imported_classes(name: str) -> Iterator[Any]:
    """Those of that name. They are found among all classes, since one from a notebook is in no module."""
    classes, seen = [object], set[int]()
    while classes:
        if name_of(kind := classes.pop()) == name:
            yield kind
        below = [each for each in type.__subclasses__(kind) if id(each) not in seen]
        seen.update(map(id, below))
        classes += below


@cache
def _class_of(family: str, name: str, fields: tuple[str, ...]) -> Any:
    for kind in imported_classes(name):
        if family_of(kind) == family and _field_names(kind, family) == fields:
            return kind
    return _stand_in(family, name, fields)


@cache
def _stand_in(family: str, name: str, fields: tuple[str, ...]) -> type:
    short = name.rpartition(".")[2]
    if family == "namedtuple":
        return namedtuple(short, fields, rename=True)
    bases = {"dataclass": (_Fields,), "enum": (_Member,), "int enum": (int,), "str enum": (str,)}
    return type(short, bases[family], {})


class _Fields:
    """Equals the real instance, and has its hash, in case the reward imports the class as it runs."""

    def __eq__(self, other: object) -> bool:
        is_alike = type(other).__name__ == type(self).__name__
        return is_alike and all(getattr(other, name, None) == own for name, own in vars(self).items())

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return type(self).__name__ + repr(SimpleNamespace(**vars(self))).removeprefix("namespace")


class _Member(_Fields):
    name: str

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"
