"""What MCP and OpenEnv servers have in common: how tools, arguments and results are written."""

import json
from collections.abc import Mapping
from typing import Any

from rlcore.envs.base import Result, Schema

MESSAGE_BYTES = 64 * 1024**2  # a larger reply is an outage
CONNECT_SECONDS = 120.0  # a server may have to wake, or its command to install itself
_DEEPEST = 40


def tool_schema(name: str, description: str | None, parameters: Mapping[str, Any]) -> Schema:
    """Chat templates read `properties` and know nothing of `$ref`, so definitions are written in place."""
    written = _inlined(parameters, parameters.get("$defs", {}), ())
    function = {"name": name, "description": (description or "").strip()}
    return {
        "type": "function",
        "function": function | {"parameters": {"type": "object", "properties": {}} | written},
    }


def _inlined(schema: Any, definitions: Mapping[str, Any], within: tuple[str, ...]) -> Any:
    if isinstance(schema, list):
        return [_inlined(each, definitions, within) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    written: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref" and (name := str(value).removeprefix("#/$defs/")) in definitions:
            is_endless = name in within or len(within) > 4
            target = {"type": "object"} if is_endless else definitions[name]
            written |= _inlined(target, definitions, (*within, name))
        elif key == "properties" and isinstance(value, Mapping):
            written[key] = {name: _inlined(each, definitions, within) for name, each in value.items()}
        elif key in ("default", "const", "enum", "examples"):  # values, and not schemas
            written[key] = value
        elif key not in ("title", "$defs", "$schema"):  # they would only cost tokens
            written[key] = _inlined(value, definitions, within)
    return written


def unsendable(arguments: Mapping[str, Any]) -> Result | None:
    """The error for arguments that Python can read as JSON but that would break a connection."""
    level: list[Any] = [arguments]
    for _ in range(_DEEPEST):
        inner = (each.values() if isinstance(each, Mapping) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, Mapping | list)]
    if level:
        return Result("The arguments are nested too deeply.", "arguments")
    try:
        json.dumps(dict(arguments), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError):
        return Result("The arguments hold a number or a character that JSON does not allow.", "arguments")
    return None


def content_text(content: list[Any], structured: Any) -> str:
    """An MCP result as text. A picture or a sound is only named."""
    parts = []
    for block in content:
        if not isinstance(block, Mapping):
            parts.append(as_text(block))
        elif isinstance(text := (block.get("resource") or block).get("text"), str):
            parts.append(text)
        else:
            parts.append(f"[{' '.join(str(block[key]) for key in ('type', 'uri') if block.get(key))}]")
    return "\n".join(parts) if parts or structured is None else as_text(structured)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
