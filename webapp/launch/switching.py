"""What becomes of a task's or an evaluation set's settings when its source changes."""

from typing import Any

from rlcore.config import RECIPES, load_config, to_data
from rlcore.config.fields import item_class, settings_of
from rlcore.config.overrides import as_text

Table = dict[str, Any]


def switched(listed: str, table: Table, source: str, recipe: str, earlier: Table) -> tuple[Table, Table]:
    """The table for another source, and the user's own values, which include those that it has no place for.

    `listed` is "tasks" or "sets", and `earlier` holds the user's own values as of the last change of source.
    The settings that the user left alone take the new source's defaults.
    """
    own = _own(listed, table, recipe, earlier)
    return _of_recipe(listed, source, recipe) | _fitting(listed, own, source), own


def varied(listed: str, table: Table, source: str, recipe: str, earlier: Table) -> Table:
    """The table for one of a grid's sources: the same in all else that the source has a setting for.

    A source that is graded in another way brings its own verifier and template, unless the user chose them.
    """
    table = {"source": ""} | table
    before, after = (_defaults(listed, each) for each in (table["source"], source))
    if before["verifier"] != after["verifier"]:
        untouched = {"template", "verifier"} - _own(listed, table, recipe, earlier).keys()
        table = {name: value for name, value in table.items() if name not in untouched}
    return _fitting(listed, table, source)


def _own(listed: str, table: Table, recipe: str, earlier: Table) -> Table:
    defaults = _defaults(listed, table["source"]) | _of_recipe(listed, table["source"], recipe)
    out_of_sight = {name: value for name, value in earlier.items() if name not in defaults}
    return out_of_sight | {
        name: value
        for name, value in table.items()
        if name != "source" and (name in earlier or _texts(value) != _texts(defaults.get(name)))
    }


def _fitting(listed: str, table: Table, source: str) -> Table:
    names = _defaults(listed, source)
    return {name: value for name, value in table.items() if name in names} | {"source": source}


def _defaults(listed: str, source: str) -> Table:
    settings = settings_of(item_class(listed, {"source": source}))
    return {each.key: each.default for each in settings} | {"verifiers": []}


def _of_recipe(listed: str, source: str, recipe: str) -> Table:
    """A recipe's settings for its own source, which are defaults too: the user did not choose them."""
    if recipe not in RECIPES:
        return {}
    data = to_data(load_config(recipe))
    tables = data["tasks"] if listed == "tasks" else data["eval"].get("sets", [])
    return next((table for table in tables if table["source"] == source), {})


def _texts(value: Any) -> list[str]:
    """As the form shows it, so that a typed value compares with a default."""
    return list(map(as_text, value if isinstance(value, list | tuple) else [value]))
