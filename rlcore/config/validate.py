"""Checks config data, and words each fault as its cause and its fix."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rlcore.config.base import Section
from rlcore.config.fields import LISTS, Setting, item_class, settings_of, tables
from rlcore.config.overrides import expand_mix
from rlcore.config.schema import RunConfig
from rlcore.config.tasks import TaskConfig
from rlcore.errors import ConfigError, UserError, suggest

_INDEX = r"\.\d+"
_EXPECTED = {
    "text": "text in quotes",
    "lines": "text in quotes",
    "integer": "a whole number",
    "number": "a number, such as 0.5 or 5e-6",
    "switch": "true or false",
    "span": "two whole numbers from 1 up, as in [2, 9]",
    "strings": 'a list of non-empty strings, as in ["Question:"]',
}
_LIMITS = {
    "greater_than": "small. Use more than {gt}",
    "greater_than_equal": "small. Use at least {ge}",
    "less_than": "large. Use less than {lt}",
    "less_than_equal": "large. Use at most {le}",
}


def validate(data: Mapping[str, Any]) -> RunConfig:
    data = dict(data)
    expand_mix(data)
    try:
        return RunConfig.model_validate(data)
    except ValidationError as invalid:
        errors = {error.key: error for error in (_explain(details, data) for details in invalid.errors())}
        # With a mistyped source, complaints about the keys of the intended one are only noise.
        for source in [key for key in errors if key and key.endswith(".source")]:
            table = source.removesuffix("source")
            errors = {key: e for key, e in errors.items() if key == source or not str(key).startswith(table)}
        raise ConfigError(list(errors.values())) from None
    except UserError as error:
        raise ConfigError([error]) from None


def _explain(error: ErrorDetails, table: Any) -> UserError:
    path: list[Any] = list(error["loc"])
    section: type[Section] = RunConfig
    prefix = ""
    while True:  # down to the table that holds the faulty key
        inner = table.get(path[0]) if isinstance(table, Mapping) else None
        if path[0] in LISTS and len(path) > 2:
            table = inner[path[1]] if isinstance(inner, list | tuple) and inner else {}
            section, prefix, path = item_class(path[0], table), f"{prefix}{path[0]}.{path[1]}.", path[2:]
        elif section is RunConfig and path[0] in tables() and len(path) > 1:
            table, section, prefix, path = inner, tables()[path[0]], f"{path[0]}.", path[1:]
        else:
            break
    name = str(path[0])
    key = prefix + name
    if error["type"] == "extra_forbidden":
        return UserError(f"There is no such setting. {_nearest_key(name, section, prefix)}", key)
    for setting in settings_of(section):
        if setting.key == name:
            return UserError(_explain_value(error, setting), key)
    if error["type"] == "too_long":
        return UserError(f"There can be at most {error['ctx']['max_length']} {name}. Remove some.", key)
    if error["type"] == "value_error" and not isinstance(error["input"], bool):
        return UserError(str(error["ctx"]["error"]), key)
    header = f"[[{re.sub(_INDEX, '', key)}]]" if name in LISTS else f"[{name}]"
    return UserError(f"This is a table of settings. Write them on the lines under {header}.", key)


def _explain_value(error: ErrorDetails, setting: Setting) -> str:
    given = repr(error["input"])[:80]
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if setting.kind == "choice":
        return f"{given} is not available. {suggest(str(error['input']), setting.choices)}"
    if error["type"] == "missing" and setting.kind != "span":
        if {"environment", "agent"} & set(error["input"]):  # TRL takes an environment with no dataset
            return (
                "The task needs a source, even if it draws its own problems. Give it a row for each, such as "
                '[{"prompt": "Play."}] * 1000, from a function or as a list in Python.'
            )
        return f"This setting is required. {setting.help}"
    if error["type"] == "string_too_long":
        return f"This is too long. Use at most {error['ctx']['max_length']} characters."
    if error["type"] in _LIMITS:
        return f"{error['input']} is too {_LIMITS[error['type']].format(**error['ctx'])}."
    return f"{given} does not fit here. Use {_EXPECTED[setting.kind]}."


def _nearest_key(name: str, section: type[Section], prefix: str) -> str:
    """Prefer the same name in another table: that is the usual slip."""
    sections: dict[str, type[Section]] = {"": RunConfig, "tasks.0": TaskConfig, **tables()}
    for table, other in sections.items():
        if name in other.model_fields:
            return f"Did you mean {table}.{name}?" if table else f"Did you mean {name}, above every table?"
    return suggest(name, section.model_fields).replace("you mean ", f"you mean {prefix}")
