"""The new-run form, generated from the config schema. It holds whatever was typed, valid or not."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from typing import Any

from django.http import QueryDict
from django.utils.text import capfirst, get_text_list

from rlcore.config import RECIPES, RunConfig, load_config, to_data, validate
from rlcore.config.base import Section
from rlcore.config.episodes import EPISODE_LIMITS, USUAL_LIMITS
from rlcore.config.fields import Setting, flatten, item_class, settings_of, tables
from rlcore.config.files import NAMES_A_MODEL
from rlcore.config.overrides import as_text, expand_mix, locate, parse_value
from rlcore.config.schema import USUAL_RATES
from rlcore.config.sources import REWARD_MODEL
from rlcore.errors import ConfigError, UserError
from rlcore.kinds import kind_named
from rlcore.kinds.base import RunKind
from rlcore.plugins import is_object, is_python
from webapp.accounts.confinement import episode_refusals, refuse_code
from webapp.launch.fieldsets import Field, Fieldset, episode_setting, is_of_reward_model, names_verifier
from webapp.launch.menus import Menu, episode_menus, reward_model_menu, source_menu, verifier_menu

Table = dict[str, Any]

FILE = "file"  # a menu's choice that asks for a path or a hub id
# The tables that are shown together, as what a larger model needs.
_SCALE = {"lora": "LoRA", "hardware": "hardware", "engine": "engine"}
_WHEN_EMPTY = {
    "lora.alpha": "32",
    "lora.targets": "Every linear layer",
    "hardware.gpus": "One, if there is any",
    "engine.memory_fraction": "From the free memory",
}

# The schema's help speaks of files and addresses, which the form does not take.
_EPISODE_HELP = {
    "tools": "What the model may call. Add your own to the plugins folder, or to servers.toml.",
    "environment": "A class from the plugins folder, or an OpenEnv server from servers.toml.",
    "agent": "A program from the plugins folder, which plays each episode with its own tools.",
}


class RunForm:
    """The settings on the new-run page, as config data that may or may not be valid."""

    def __init__(self, data: dict[str, Any], recipe: str = "") -> None:
        self.data = data  # shaped like a TOML config
        self.recipe = recipe  # the one that it began as
        self.errors: list[UserError] = []
        # An imported file's faults that no field can hold. Each stands until the user dismisses it.
        self.mistakes: list[str] = []
        self._own: dict[str, Table] = {}  # by the source's place: the user's values at its last change
        expand_mix(data)

    @classmethod
    def of_config(cls, config: RunConfig, recipe: str = "") -> "RunForm":
        return cls(to_data(config), recipe)

    @classmethod
    def of_post(cls, post: QueryDict) -> "RunForm":
        kind = kind_named(post.get("kind"))
        data = {"kind": kind.name, **posted_table(post, RunConfig, ""), "tasks": _posted_list(post, "tasks")}
        data |= {
            name: posted_table(post, each, f"{name}.") for name, each in tables().items() if kind.uses(name)
        }
        data["eval"]["sets"] = _posted_list(post, "eval.sets")
        form = cls(data, post.get("recipe", ""))
        form.mistakes = post.getlist("mistake")
        for place, table in form._sources():
            form._own[place] = _json_table(post.get(f"{place}.own", ""))
            menu = post.get(f"{place}.menu", FILE)
            if menu != post.get(f"{place}.shown", menu):
                form._switch(place, table, form._own[place].get("path", "") if menu == FILE else menu)
        return form

    @property
    def kind(self) -> RunKind:
        return kind_named(self.data.get("kind"))

    @property
    def model(self) -> str:
        return str(flatten(self.data).get("model.name", ""))

    def ask_for_plugins(self) -> None:
        """Show at once which rewards were Python objects, as in the form for a fork of such a run."""
        if not self.errors and any(is_object(str(value)) for value in flatten(self.data).values()):
            self.config()

    def config(self) -> RunConfig | None:
        """The config, or None with `errors` set."""
        try:
            config = validate(self.data)
        except ConfigError as invalid:
            self.errors = invalid.errors
            return None
        self.errors = [
            UserError(why, key)
            for key, value in flatten(to_data(config)).items()
            if (key.endswith(".source") or names_verifier(key)) and is_python(value)
            if (why := refuse_code(value))
        ]
        self.errors += episode_refusals(config)
        return None if self.errors else config

    def add(self, key: str) -> None:
        """One more table in the list that `key` names."""
        if key == "tasks":
            self.data["tasks"].append({"source": self.kind.setup.source})
        elif key == "eval.sets":
            self.data["eval"]["sets"].append({"source": ""})
        for place, table in self._sources():
            if key == f"{place}.verifiers":
                only = {"name": table.pop("verifier", "auto"), "model": table.pop("reward_model", None)}
                table["verifiers"] = [*(table.get("verifiers") or [only]), {"name": "judge"}]

    def remove(self, key: str) -> None:
        if any(key == each.key for fieldset in self._listed for each in (fieldset, *fieldset.verifiers)):
            holder, index = locate(self.data, key)
            sources = list(self._sources())
            del holder[index]
            own = {id(table): self._own.get(place, {}) for place, table in sources}
            self._own = {place: own.get(id(table), {}) for place, table in self._sources()}

    def use(self, source: str) -> str:
        """Give `source` to the first table that lacks one, or else to the last task. Returns its title."""
        sources = dict(self._sources())
        blank = [place for place, table in sources.items() if not table.get("source")]
        place = blank[0] if blank else f"tasks.{max(len(self.tasks) - 1, 0)}"
        self._switch(place, sources.get(place, {}), source)
        return next(each.title for each in self._listed if each.key == place)

    def with_sources(self, sources: dict[str, str]) -> "RunForm":
        """A copy for a grid, with the sources of the given places changed."""
        form = RunForm(deepcopy(self.data))
        for place, table in form._sources():
            if place in sources:
                holder, index = locate(form.data, place)
                own = self._own.get(place, {})
                holder[index] = _varied(_list_of(place), table, sources[place], self.recipe, own)
        return form

    def _switch(self, place: str, table: Table, source: str) -> None:
        before = table.setdefault("source", "")
        holder, index = locate(self.data, place)
        holder[index], own = _switched(_list_of(place), table, source, self.recipe, self._own.get(place, {}))
        is_typed = not any(before in options for options in self._sources_menu.values())
        self._own[place] = own | ({"path": before} if is_typed else {})

    @property
    def tasks(self) -> list[Fieldset]:
        return [fieldset for fieldset in self._listed if fieldset.key.startswith("tasks.")]

    @property
    def takes_verifiers(self) -> bool:
        return self.kind.uses("*.verifiers")

    @property
    def may_lose_a_task(self) -> bool:
        return not self.kind.trains or len(_tables_in(self.data.get("tasks"))) > 1

    @property
    def sets(self) -> list[Fieldset]:
        return [fieldset for fieldset in self._listed if fieldset.key.startswith("eval.")]

    @property
    def tables(self) -> list[Fieldset]:
        """The fieldsets of the model, of the run, and of each other table that is not a list."""
        model, *others = (
            self.fieldset(str(RunConfig.model_fields[name].title), section, f"{name}.")
            for name, section in tables().items()
            if self.kind.uses(name)
        )
        return [model, self.fieldset("Run", RunConfig, ""), *others]

    @property
    def basic(self) -> list[Field]:
        """The fields under the tasks. A teacher comes first, and sampling last where it only evaluates."""
        places = {"teacher": -1, "sampling": 0 if self.kind.has_rollouts else 1}
        ordered = sorted(self.tables[1:], key=lambda fieldset: places.get(fieldset.key, 0))
        return [field for fieldset in ordered for field in fieldset.basic]

    @property
    def scale(self) -> Fieldset:
        shown = {fieldset.key: fieldset for fieldset in self.tables}
        keys = [key for key in _SCALE if key in shown]
        title = capfirst(get_text_list([_SCALE[key] for key in keys], "and"))
        return Fieldset(str(title), [field for key in keys for field in shown[key].fields])

    @property
    def more(self) -> list[Fieldset]:
        return [fieldset for fieldset in self.tables if fieldset.key not in _SCALE]

    @property
    def fieldsets(self) -> list[Fieldset]:
        def with_verifiers(sources: list[Fieldset]) -> list[Fieldset]:
            return [each for source in sources for each in (source, *source.verifiers)]

        model, *others = self.tables
        return [model, *with_verifiers(self.tasks), *others, *with_verifiers(self.sets)]

    @property
    def listed_errors(self) -> list[dict[str, Any]]:
        """Each error with the setting that it belongs to, if the form has one."""
        settings = {field.setting.key: field.setting for each in self.fieldsets for field in each.fields}
        return [{"error": error, "setting": settings.get(error.key or "")} for error in self.errors]

    @property
    def _listed(self) -> list[Fieldset]:
        listed, task = [], self.kind.setup.task_noun.capitalize()
        for key, table in self._sources():
            *_, name, index = key.split(".")
            title = f"{task if name == 'tasks' else 'Evaluation set'} {int(index) + 1}"
            verifiers = [
                self.fieldset(
                    f"{title}, verifier {i + 1}", item_class("verifiers", {}), f"{key}.verifiers.{i}."
                )
                for i in range(len(_tables_in(table.get("verifiers"))))
                if self.takes_verifiers
            ]
            fieldset = self.fieldset(title, item_class(name, table), f"{key}.")
            replaced = (f"{key}.verifier", f"{key}.reward_model") if verifiers else ()
            fields = [field for field in fieldset.fields if field.setting.key not in replaced]
            own = json.dumps(self._own[key]) if self._own.get(key) else ""
            listed.append(replace(fieldset, fields=fields, verifiers=verifiers, own=own))
        return listed

    def _sources(self) -> Iterator[tuple[str, dict[str, Any]]]:
        evaluation = self.data.get("eval")
        sets = _tables_in(evaluation.get("sets")) if isinstance(evaluation, dict) else []
        tasks = _tables_in(self.data.get("tasks")) or ([{}] if self.kind.trains else [])
        yield from ((f"tasks.{i}", task) for i, task in enumerate(tasks))
        yield from ((f"eval.sets.{i}", each) for i, each in enumerate(sets))

    def fieldset(self, title: str, section: type[Section], prefix: str) -> Fieldset:
        values, errors = flatten(self.data), {error.key: error.message for error in self.errors}

        def field(setting: Setting) -> Field:
            key, from_preset = setting.key, prefix == "algorithm." and setting.default is None
            menu = self._sources_menu if key.endswith(".source") else None
            menu = self._verifier_menu if names_verifier(key) else menu
            menu = self._reward_model_menu if NAMES_A_MODEL.fullmatch(key) else menu
            value = values.get(key, setting.default)
            if setting.kind == "table":  # whose keys `values` has one by one
                holder, name = locate(self.data, key)
                value = holder.get(name)
            hint = "From the preset" if from_preset else _WHEN_EMPTY.get(key, "")
            if key == "optimizer.learning_rate" and (rates := USUAL_RATES.get(self.kind.name)):
                # Left empty, it follows the LoRA rank, which may yet be changed.
                setting, value = replace(setting, default=None), values.get(key)
                hint = "{:.0e}, or {:.0e} with LoRA".format(*rates).replace("e-0", "e-")
            if (name := episode_setting(key)) and name not in EPISODE_LIMITS:
                menu = self._episode_menus[name]
                hint = "None" if key.startswith("tasks.") else "As in a task with such rows"
                setting = replace(setting, help=_EPISODE_HELP[name])
            elif name in USUAL_LIMITS:
                hint = str(USUAL_LIMITS[name]) if key.startswith("tasks.") else "As in its task"
            return Field(setting, value, errors.get(key), hint, menu)

        settings = self.kind.settings(section, prefix)
        return Fieldset(title, list(map(field, settings)), prefix.removesuffix("."))

    @cached_property
    def _sources_menu(self) -> Menu:
        return source_menu(self.kind.reads)

    @cached_property
    def _reward_model_menu(self) -> Menu:
        return reward_model_menu()

    @cached_property
    def _episode_menus(self) -> dict[str, Menu]:
        return episode_menus()

    @property
    def _may_have_environment(self) -> bool:
        return self.kind.uses("*.environment")

    @cached_property
    def _verifier_menu(self) -> Menu:
        offered = verifier_menu(self.kind.uses("teacher"), self._may_have_environment)
        return {"Suited to the data": {"auto": "auto"}} | offered


def _tables_in(value: Any) -> list[dict[str, Any]]:
    """An imported file may have anything where a list of tables belongs."""
    return [each if isinstance(each, dict) else {} for each in value] if isinstance(value, list) else []


def _list_of(place: str) -> str:
    return place.split(".")[-2]


def _json_table(text: str) -> Table:
    try:
        table = json.loads(text)
    except ValueError:
        return {}
    return table if isinstance(table, dict) else {}


def _posted_list(post: QueryDict, key: str) -> list[dict[str, Any]]:
    """Each table under the source that its fields were shown for, which its menu may since have left."""
    sources = []
    for place in takewhile(lambda place: f"{place}.menu" in post, (f"{key}.{i}" for i in count())):
        shown = post.get(f"{place}.shown", post[f"{place}.menu"])
        table = {"source": post.get(f"{place}.source", "").strip() if shown == FILE else shown}
        typed = posted_table(post, item_class(_list_of(place), table), f"{place}.")
        sources.append(typed | {"verifiers": posted_verifiers(post, place)} | table)
    return sources


def posted_verifiers(post: QueryDict, place: str) -> list[Table]:
    verifiers = takewhile(lambda at: f"{at}name" in post, (f"{place}.verifiers.{i}." for i in count()))
    return [posted_table(post, item_class("verifiers", {}), at) for at in verifiers]


def posted_table(post: QueryDict, section: type[Section], prefix: str) -> dict[str, Any]:
    settings = list(kind_named(post.get("kind")).settings(section, prefix))
    # The page hides a reward model's settings beside any other verifier, but still sends them.
    if not any(names_verifier(each.key) and post.get(each.key) == REWARD_MODEL for each in settings):
        settings = [each for each in settings if not is_of_reward_model(each.key)]
    if prefix.startswith("tasks.") and not any(post.get(prefix + name) for name in _EPISODE_HELP):
        settings = [each for each in settings if not episode_setting(each.key)]  # so are an episode's limits
    values = {each.key.removeprefix(prefix): _posted_value(post, each) for each in settings}
    return {name: value for name, value in values.items() if value is not None}


def _posted_value(post: QueryDict, setting: Setting) -> Any:
    """A setting's value as it was posted. None leaves it at its default."""
    if setting.kind == "switch":
        return setting.key in post
    if NAMES_A_MODEL.fullmatch(setting.key) and (picked := post.get(f"{setting.key}.menu", FILE)) != FILE:
        return picked or None
    if setting.kind == "lines":
        # Spaces and line breaks at its ends are tokens too. A system prompt may even be nothing else.
        text = post.get(setting.key, "").replace("\r\n", "\n")
        return text if text.strip() or (text and setting.key.endswith(".system")) else None
    texts = [text.strip() for text in post.getlist(setting.key)]
    if not any(texts):
        return None
    if setting.kind == "span" or episode_setting(setting.key) == "tools":
        return texts
    return parse_value(texts[0]) if setting.kind in ("strings", "table") else texts[0]


def _switched(listed: str, table: Table, source: str, recipe: str, earlier: Table) -> tuple[Table, Table]:
    """The table for another source, and the user's own values, even those that it has no place for.

    `listed` is "tasks" or "sets", and `earlier` holds the user's own values as of the last change of source.
    The settings that the user left alone take the new source's defaults.
    """
    own = _own(listed, table, recipe, earlier)
    own.pop("options", None)  # each generator has its own
    return _of_recipe(listed, source, recipe) | _fitting(listed, own, source), own


def _varied(listed: str, table: Table, source: str, recipe: str, earlier: Table) -> Table:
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
