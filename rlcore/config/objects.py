"""Turns the Python objects in a config's dict into the names and paths that a config stores."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcore.config.fields import tables
from rlcore.config.overrides import locate
from rlcore.config.schema import RunConfig
from rlcore.config.validate import validate
from rlcore.errors import UserError
from rlcore.plugins.capture import episode_names, verifier_name
from rlcore.plugins.objects import role

StoreRows = Callable[[Any, str], Path]  # given rows and a file's name, says where they will be


def config_of(data: Mapping[str, Any], store_rows: StoreRows) -> RunConfig:
    """The config of a dict whose sources may be rows, and whose verifiers and tools may be callables."""
    data = _paths_as_text(data)
    for name in tables().keys() & data.keys():
        if not isinstance(table := data[name], Mapping):
            example = '{"name": "owner/model"}' if name == "model" else "{setting: value}"
            raise UserError(f"This is {type(table).__name__}. Give a dict, as in {example}.", name)
        data[name] = _paths_as_text(table)
    if not isinstance(data.get("model", {}).get("name", ""), str):
        fix = "Give a hub id or a folder. For a model that is loaded, call its save_pretrained first."
        raise UserError(f"This is {type(data['model']['name']).__name__}. {fix}", "model.name")
    if data.get("tasks") is not None and not isinstance(data["tasks"], str):
        data["tasks"] = _sources(data["tasks"], "tasks", "train.jsonl", store_rows)
    if "sets" in data.get("eval", {}):
        data["eval"]["sets"] = _sources(data["eval"]["sets"], "eval.sets", "eval.jsonl", store_rows)
    _name_episode_parts(data)
    return validate(data)


def verifier_tables(verifiers: Any, key: str = "verifiers") -> list[dict[str, Any]]:
    """A source's `verifiers` as config data. Each may be a name, a callable, or a dict that names either."""
    entries = verifiers if isinstance(verifiers, list | tuple) else [verifiers]
    named = [_paths_as_text(each) if isinstance(each, Mapping) else {"name": each} for each in entries]
    for index, table in enumerate(named):
        if "name" in table:
            table["name"] = _verifier(table["name"], f"{key}.{index}.name")
    return named


def _sources(given: Any, key: str, file: str, store_rows: StoreRows) -> list[dict[str, Any]]:
    if not isinstance(given, list | tuple) or not all(isinstance(each, Mapping) for each in given):
        raise UserError('Give a list of dicts, as in [{"source": dataset, "verifiers": [reward]}].', key)
    sources = [_paths_as_text(table) for table in given]
    for index, table in enumerate(sources):
        if "verifier" in table:
            table["verifier"] = _verifier(table["verifier"], f"{key}.{index}.verifier")
        if "verifiers" in table:
            table["verifiers"] = verifier_tables(table["verifiers"], f"{key}.{index}.verifiers")
        if not isinstance(table.get("source", ""), str):
            with _about(f"{key}.{index}.source"):
                table["source"] = str(store_rows(table["source"], file))
    return sources


def _verifier(given: Any, key: str) -> str:
    if isinstance(given, str):
        return given
    with _about(key):
        if isinstance(given, list | tuple):
            raise UserError("This takes one verifier. Give several as the task's verifiers.")
        if not callable(given):
            fix = "Give the function itself, without calling it, or a verifier's name."
            raise UserError(f"This is {type(given).__name__}, which cannot be called. {fix}")
        return verifier_name(given)


def _name_episode_parts(data: dict[str, Any]) -> None:
    """Puts names in place of the tools, environments and agents that are objects."""
    given: dict[str, Any] = {}
    for group, sources in [("tasks", data.get("tasks")), ("eval.sets", data.get("eval", {}).get("sets"))]:
        for index, table in enumerate(sources if isinstance(sources, list) else []):
            if (tools := table.pop("tools", None)) is not None:
                table["tools"] = list(tools) if isinstance(tools, list | tuple) else [tools]
            parts = {f"tools.{place}": tool for place, tool in enumerate(table.get("tools", []))}
            parts |= {name: table[name] for name in ("environment", "agent") if table.get(name) is not None}
            given |= {
                f"{group}.{index}.{key}": each for key, each in parts.items() if not isinstance(each, str)
            }
    for key, each in given.items():
        if why := _unfit(each, role(key)):
            raise UserError(why, key)
    try:
        names = episode_names(list(given.values()))
    except UserError:
        for key, each in given.items():  # to say which
            with _about(key):
                episode_names([each])
        raise
    for key, name in zip(given, names, strict=True):
        holder, place = locate(data, key)
        holder[place] = name


def _unfit(given: Any, role: str) -> str | None:
    kind = type(given).__name__
    if role != "environment" and inspect.isclass(given):
        return f"{given.__name__} is a class. Give a function, or give the class as the environment."
    if role == "environment" and isinstance(given, Mapping):
        return "This takes one environment. Give each of these a task of its own, with its own rows."
    if role == "environment" and not inspect.isclass(given) and hasattr(given, "reset"):
        return f"This is an instance. Give the class {kind}, or a function that makes one for each episode."
    if not callable(given):
        return f"This is {kind}, which cannot be called. Give the {role} itself, without calling it."
    return None


def _paths_as_text(table: Mapping[str, Any]) -> dict[str, Any]:
    """A copy. Its paths are made absolute, so that none is taken for a hub id or a built-in task."""
    return {
        str(name): str(Path(value).expanduser().absolute()) if isinstance(value, os.PathLike) else value
        for name, value in table.items()
    }


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(error.message, key) from None
