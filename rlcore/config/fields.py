"""The schema as flat lists of settings, for the form, the reference and error messages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from rlcore.config.base import Section
from rlcore.config.schema import RunConfig
from rlcore.config.sources import VerifierConfig
from rlcore.config.tasks import SetConfig, TaskConfig, table_class

LISTS = ("tasks", "sets", "verifiers")  # the keys that hold a list of tables


@dataclass(frozen=True)
class Setting:
    """One key of the schema, as the form and the reference show it."""

    key: str
    title: str
    help: str
    kind: Literal["text", "lines", "integer", "number", "switch", "choice", "span", "strings", "table"]
    choices: tuple[str, ...]
    default: Any  # None when the setting is required, or has no value unless given
    basic: bool


def tables() -> dict[str, type[Section]]:
    """The config's tables by name, apart from the list of tasks."""
    return {
        name: field.annotation
        for name, field in RunConfig.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }


def item_class(name: str, table: Any) -> type[Section]:
    """The class of a table in one of the `LISTS`."""
    if name == "verifiers":
        return VerifierConfig
    return table_class(TaskConfig, table) if name == "tasks" else table_class(SetConfig, table)


def settings_of(section: type[Section], prefix: str = "") -> Iterator[Setting]:
    for name, field in section.model_fields.items():
        if not isinstance(field.json_schema_extra, dict):
            continue  # a table, not a setting
        annotation: Any = field.annotation
        if NoneType in get_args(annotation):
            annotation = get_args(annotation)[0]
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        kinds: dict[Any, Any] = {int: "integer", float: "number", bool: "switch"}
        kinds[str] = "lines" if field.json_schema_extra["long"] else "text"
        if get_origin(annotation) is tuple:
            kinds[annotation] = "strings" if ... in get_args(annotation) else "span"
        if get_origin(annotation) is dict:
            kinds[annotation] = "table"
        yield Setting(
            key=prefix + name,
            title=str(field.title),
            help=str(field.description),
            kind="choice" if choices else kinds[annotation],
            choices=choices,
            default=None if field.is_required() else field.default,
            basic=bool(field.json_schema_extra["basic"]),
        )


def flatten(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested config data by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in data.items():
        if name in LISTS and isinstance(value, list | tuple):
            value = {str(index): task for index, task in enumerate(value)}
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat
