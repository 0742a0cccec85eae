"""A function's JSON schema as a tool, from its type hints and its Google docstring.

Wherever `transformers.utils.get_json_schema` gives one, this is the same, so that a model sees the prompt
that it would under TRL. That takes seconds to import, and refuses a function with anything undocumented.
"""

import inspect
import json
import re
import typing
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from rlcore.envs.base import Schema

_TYPES: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    tuple: "array",
    NoneType: "null",
}
_ENTRY = re.compile(r"\s*(\w+)(\s*\(.*?\))?:(.*)")  # name: text, or name (type): text
_CHOICES = re.compile(r"(.*?)\(choices:(.*)\)", re.IGNORECASE)


def tool_schema(name: str, tool: Callable[..., Any]) -> Schema:
    function: Any = tool
    fixed: set[str] = set()
    while isinstance(function, partial):
        function, fixed = function.func, fixed | set(function.keywords)
    try:
        signature = inspect.signature(tool)
    except ValueError:  # compiled code
        signature = inspect.Signature()
    parameters = {
        each.name: each
        for each in signature.parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in fixed
    }
    docstring = inspect.getdoc(function) or ""
    if not (inspect.isroutine(function) or hasattr(function, "__wrapped__")):  # a callable object
        function = type(function).__call__
        docstring = inspect.cleandoc(function.__doc__ or "") or docstring
    # A pickled function has lost the globals that only its hints name.
    names = vars(typing) | getattr(inspect.unwrap(function), "__globals__", {})
    described = _descriptions(_section(docstring, "Args:\n", "Returns:|Raises:") or "", parameters)
    properties = {
        each.name: _described(_hinted(each.annotation, names), described.get(each.name))
        for each in parameters.values()
    }
    required = [each.name for each in parameters.values() if each.default is each.empty]
    schema = {
        "name": name,
        "description": re.split("Args:|Returns:|Raises:", docstring)[0].strip(),
        "parameters": {"type": "object", "properties": properties}
        | ({"required": required} if required else {}),
    }
    if signature.return_annotation is not signature.empty:
        returns = _section(docstring, "Returns:\n", "Raises:")
        about = {} if returns is None else {"description": returns}
        schema["return"] = _hinted(signature.return_annotation, names) | about
    return {"type": "function", "function": schema}


def _section(docstring: str, heading: str, next_headings: str) -> str | None:
    _, *after = re.split(rf"(?m)^\s*{heading}", docstring.strip(), maxsplit=1)
    return re.split(next_headings, after[0])[0].strip() if after else None


def _descriptions(section: str, parameters: Collection[str]) -> dict[str, str]:
    lines: dict[str, list[str]] = {}
    current: list[str] | None = None
    for line in filter(str.strip, section.split("\n")):
        entry = _ENTRY.match(line)
        # What looks like an entry for something else may be the text of the one before.
        if entry and (entry[1] in parameters or not (entry[2] or current == [""])):
            current = lines[entry[1]] = [entry[3].strip()]
        elif current is not None:
            current.append(line.strip())
    return {name: " ".join(each).strip() for name, each in lines.items()}


def _described(schema: dict[str, Any], description: str | None) -> dict[str, Any]:
    if description is None:
        return schema
    if found := _CHOICES.fullmatch(description):
        with suppress(ValueError, TypeError):  # they are not JSON, and stay in the text
            choices = [each.strip() if isinstance(each, str) else each for each in json.loads(found[2])]
            return schema | {"enum": choices, "description": found[1].strip()}
    return schema | {"description": description}


def _hinted(annotation: Any, names: dict[str, Any]) -> dict[str, Any]:
    if annotation is inspect.Parameter.empty:
        return {}
    try:
        hint = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names)["it"]
    except Exception:  # such as a name that is imported only for type checkers
        return {}
    return _of_type(hint)


def _of_type(hint: Any) -> dict[str, Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return {}
    if origin in (Union, UnionType):
        return _either([_of_type(each) for each in arguments if each is not NoneType]) | (
            {"nullable": True} if NoneType in arguments else {}
        )
    if origin is Literal:
        types = list(dict.fromkeys(_TYPES.get(type(each), "string") for each in arguments))
        values = [each if type(each) in _TYPES else str(getattr(each, "value", each)) for each in arguments]
        return {"type": types if types[1:] else types[0], "enum": values}
    if origin is tuple and arguments and ... not in arguments:
        return {"type": "array", "prefixItems": [_of_type(each) for each in arguments]}
    if isinstance(origin, type) and issubclass(origin, Mapping):
        return {"type": "object"} | (
            {"additionalProperties": _of_type(arguments[1])} if arguments[1:] else {}
        )
    if isinstance(origin, type) and hasattr(origin, "__iter__"):
        return {"type": "array"} | ({"items": _of_type(arguments[0])} if arguments else {})
    return {"type": _TYPES.get(hint, "object") if isinstance(hint, type) else "object"}


def _either(options: list[dict[str, Any]]) -> dict[str, Any]:
    if len(options) == 1:
        return options[0]
    if any(list(each) != ["type"] or not isinstance(each["type"], str) for each in options):
        return {"anyOf": options}
    types = sorted({each["type"] for each in options})
    return {"type": types if types[1:] else types[0]}
