"""Finds the code behind "rewards.py:fn" and "plugin:NAME"."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from pathlib import Path
from typing import get_args

from rlcore.errors import UserError, nearest, suggest
from rlcore.plugins import objects, source
from rlcore.plugins.source import Kind
from rlcore.system.home import home

PREFIX = "plugin:"
_SPELLING = re.compile(r"plugin:.+|.+\.py:[\w.]+")
_GROUPS: dict[Kind, str] = {kind: f"rollscope.{kind}s" for kind in get_args(Kind)}
# A model chooses a tool's arguments, so a name must not reach a function that was never meant for that.
_LISTED_IF = {
    "tool": "a tool. Give it a docstring, and type hints for its parameters and its result",
    "environment": "an environment. Name a class that has reset in that file, or a function that makes it",
    "agent": "an agent. Define it with (row, base_url, api_key)",
}


@dataclass(frozen=True)
class Plugin:
    """A function or a class that is installed, as menus list it."""

    name: str
    kind: Kind
    summary: str


@dataclass(frozen=True)
class Code:
    """A function's file, with its content: a process restarted after an edit runs what was hashed."""

    path: Path
    content: bytes
    attribute: str
    module: str | None = None  # for an entry point, which is imported as its package intends


def is_python(name: str) -> bool:
    return bool(_SPELLING.fullmatch(name)) or objects.is_object(name)


def available() -> list[Plugin]:
    plugins = []
    for stem, path in _files().items():
        with suppress(UserError):  # it is reported when one of the file's functions is asked for
            module = source.parse(path)
            for name, kind in source.kinds(module).items():
                plugins.append(Plugin(f"{PREFIX}{stem}.{name}", kind, source.summary(module, name)))
    for kind, group in _GROUPS.items():
        plugins += [Plugin(PREFIX + each.name, kind, _summary(each)) for each in _installed(group)]
    return sorted(plugins, key=lambda plugin: plugin.name)


def source_hash(name: str, kind: Kind | None = None) -> str:
    if objects.is_object(name):
        return objects.find(name).digest
    return hashlib.sha256(locate(name, kind).content).hexdigest()


def locate(name: str, kind: Kind | None = None) -> Code:
    """`kind` chooses between two entry points of one name."""
    if not _SPELLING.fullmatch(name):
        raise UserError(f'{name} names no Python function. Write it as "file.py:function" or "plugin:NAME".')
    return _plugin(name, kind) if name.startswith(PREFIX) else _in_file(name, kind)


def _installed(group: str) -> EntryPoints:
    """Finding them reads every package's metadata. Installing one changes a folder on the import path."""
    folders = tuple((each, Path(each).stat().st_mtime_ns) for each in sys.path if os.path.isdir(each))  # noqa: PTH112
    return _entry_points(group, folders)


@lru_cache(maxsize=len(_GROUPS))
def _entry_points(group: str, *_: object) -> EntryPoints:
    return entry_points(group=group)


def _in_file(name: str, kind: Kind | None) -> Code:
    file, _, attribute = name.rpartition(":")
    path = Path(file)
    try:
        module = source.parse(path)
    except UserError:
        with suppress(OSError):
            if not path.exists():
                siblings = sorted(each.name for each in path.parent.glob("*.py"))
                raise UserError(
                    f"{path} does not exist. {_fix(path.name, siblings, 'Check the path.')}"
                ) from None
        raise
    if not source.may_define(module, attribute.partition(".")[0]):
        what = "class" if kind == "environment" else "function"
        known = _candidates(module, attribute, kind)
        raise UserError(f"{path} has no {what} {attribute}. {_fix(attribute, known, 'Define it there.')}")
    return Code(path, source.read(path), attribute)


def _candidates(module: ast.Module, attribute: str, kind: Kind | None) -> list[str]:
    """The file's names that may have been meant: the nearest, or else those that could serve."""
    own = [name for name, found in source.kinds(module).items() if found == kind]
    if kind == "environment":  # a class may have its reset from another file
        own = possible = list(dict.fromkeys([*source.classes(module), *own]))
    else:
        possible = [*(() if kind else source.classes(module)), *source.functions(module)]
    meant = nearest(attribute, possible) or nearest(attribute, source.imported(module))
    return [meant] if meant else own or possible


def _plugin(name: str, kind: Kind | None) -> Code:
    wanted = name.removeprefix(PREFIX)
    stem, _, attribute = wanted.rpartition(".")
    # The name may come from a form. It only chooses among the folder's files, and among what they
    # define themselves: it never becomes a path, or reaches something that a file imports.
    if (path := _files().get(stem)) and not attribute.startswith("_"):
        module = source.parse(path)
        if attribute in [*source.functions(module), *source.classes(module), *source.assigned(module)]:
            if kind in _LISTED_IF and source.kinds(module).get(attribute) != kind:
                raise UserError(f"{name} is not listed as {_LISTED_IF[kind]}.")
            return Code(path, source.read(path), attribute)
    for group in [_GROUPS[kind]] if kind else _GROUPS.values():
        for entry in _installed(group).select(name=wanted):
            path, _ = source.defining_file(entry.module, entry.attr)
            return Code(path, source.read(path), entry.attr or "", entry.module)
    known = [plugin.name for plugin in available() if kind in (None, plugin.kind)]
    fix = _fix(name, known, f"Put its Python file in {home() / 'plugins'}, or install its package.")
    raise UserError(f"There is no {kind or 'plugin'} called {name}. {fix}")


def _files() -> dict[str, Path]:
    folder = (home() / "plugins").resolve()
    files = [path for path in sorted(folder.glob("[!_.]*.py")) if path.is_file()]
    return {path.stem: path for path in files if path.resolve().is_relative_to(folder)}


def _summary(entry: EntryPoint) -> str:
    try:
        path, name = source.defining_file(entry.module, entry.attr)
        return source.summary(source.parse(path), name)
    except UserError:
        return ""


def _fix(name: str, known: Iterable[str], otherwise: str) -> str:
    names = list(known)
    return suggest(name, names) if names else otherwise
