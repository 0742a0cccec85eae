"""The rewards, tools, environments and agents that this process was given as Python objects, by name.

A name, such as "python:correct@3fa9c1d2e4b5a6f7", ends in the function's identity. It is all that a run
stores of the function, so only a process that is given the same function again can run it.
"""

import pickle
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rlcore.errors import UserError

_SPELLING = re.compile(r"python:(\w+)@[0-9a-f]{16}")


@dataclass(frozen=True)
class PythonObject:
    """A callable, pickled for a child process, with what is known of it without running it."""

    attribute: str  # what the user calls it
    content: bytes  # a tuple, of it and those that may share variables with it
    place: int  # in that tuple
    import_path: tuple[str, ...]
    digest: str
    parts: Mapping[str, str]  # the digests of what it uses, by name, each before whatever uses it
    keywords: frozenset[str]  # that it may read
    strings: tuple[str, ...]
    files: frozenset[str]  # of the user's own code, as tracebacks name them

    @property
    def name(self) -> str:
        return f"python:{self.attribute}@{self.digest[:16]}"


_given: dict[str, PythonObject] = {}


def is_object(name: str) -> bool:
    """Whether it was given as a Python object, in this process or another."""
    return bool(_SPELLING.fullmatch(name))


def is_missing(name: str) -> bool:
    """Whether it is a Python object that this process was not given, and so cannot start."""
    return is_object(name) and name not in _given


def function_name(name: str) -> str:
    return name.removeprefix("python:").partition("@")[0]


def register(given: PythonObject) -> str:
    _given[given.name] = given
    return given.name


def role(key: str | None) -> str:
    """What the setting with that key takes an object as."""
    parts = (key or "").split(".")
    return next(
        (each.removesuffix("s") for each in ("tools", "environment", "agent") if each in parts), "reward"
    )


def missing(name: str, key: str | None = None) -> UserError:
    return UserError(
        f"The {role(key)} {function_name(name)} was given as a Python object, and a run stores no code. Give "
        "it to rlcore.train again, or save it in a file and name FILE.py:function or a plugin in its place.",
        key,
    )


def find(name: str, key: str | None = None) -> PythonObject:
    if name not in _given:
        raise UserError(missing(name, key).message)
    return _given[name]


@contextmanager
def handed_over(names: Iterable[str]) -> Iterator[Path]:
    """A private file outside any run directory, from which a child process can `take_over` these."""
    with TemporaryDirectory(prefix="rollscope-") as folder:
        path = Path(folder) / "objects"
        path.write_bytes(pickle.dumps([_given[name] for name in names if name in _given]))
        yield path


def take_over(path: Path) -> None:
    for given in pickle.loads(path.read_bytes()):
        register(given)
    path.unlink()  # now, since the parent may be killed before it can
