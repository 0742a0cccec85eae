"""Dotted `key=value` settings, as `--set` and the form give them."""

import json
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from rlcore.config.fields import LISTS
from rlcore.config.tasks import parse_mix
from rlcore.errors import UserError

_EXCLUDES = {"fraction": "count", "count": "fraction", "verifier": "verifiers", "verifiers": "verifier"}


def apply_overrides(data: dict[str, Any], overrides: Iterable[str]) -> None:
    pairs = []
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise UserError(
                f"{override!r} is not a setting. Write key=value, as in sampling.temperature=0.8."
            )
        pairs.append((key.strip(), parse_value(text)))
    # A new source resets its task, so it goes first and the order of the flags does not matter.
    for key, value in sorted(pairs, key=lambda pair: (pair[0] != "tasks", not pair[0].endswith(".source"))):
        expand_mix(data)
        table, name = locate(data, key)
        if isinstance(table, dict):
            if name == "source" and table.get(name) != value:
                table.clear()
            table.pop(_EXCLUDES.get(name), None)
            if value == "":
                table.pop(name, None)
                continue
        table[name] = value


def expand_mix(data: dict[str, Any]) -> None:
    """Turn the string form of the tasks into tables. A faulty one is left for the schema to explain."""
    if isinstance(data.get("tasks"), str):
        with suppress(ValueError):
            data["tasks"] = parse_mix(data["tasks"])


def parse_value(text: str) -> Any:
    """Lists, tables and quoted strings are TOML. The rest stays text, for the schema to convert."""
    text = text.strip()
    if text.startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {text}")["value"]
    return text


def locate(data: dict[str, Any], key: str) -> tuple[Any, Any]:
    """The table or list that holds `key`, made if need be, and the name or index in it."""
    *parents, last = key.split(".")
    node: Any = data
    for part in parents:
        name = _index(node, part, key)
        node = node[name] if isinstance(node, list) else node.setdefault(name, [] if name in LISTS else {})
        if not isinstance(node, dict | list):
            raise UserError(f"{part} is a single value, with no settings inside it. Set {part} itself.", key)
    return node, _index(node, last, key)


def _index(node: Any, part: str, key: str) -> Any:
    if not isinstance(node, list):
        return part
    if not part.isdecimal() or int(part) > len(node):
        raise UserError(f"A list takes an index from 0 to {len(node)} here, as in tasks.0.source.", key)
    if int(part) == len(node):
        node.append({})
    return int(part)


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    if isinstance(value, dict):
        return _inline(value) if value else ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace("e-0", "e-")
    return "" if value is None else str(value)


def _inline(value: Any) -> str:
    """As TOML on one line."""
    if isinstance(value, dict):
        cells = (f"{k if k.isidentifier() else json.dumps(k)} = {_inline(v)}" for k, v in value.items())
        return f"{{{', '.join(cells)}}}"
    return json.dumps(value, ensure_ascii=False, default=str)
