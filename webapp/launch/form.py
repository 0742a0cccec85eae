"""The new-run form, generated from the config schema. It holds whatever was typed, valid or not."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

from django.http import QueryDict

from rlcore.config import RunConfig, to_data, validate
from rlcore.config.fields import Setting, flatten, settings_of, tables
from rlcore.config.overrides import locate, parse_value
from rlcore.config.tasks import BUILT_IN_TASKS, task_class
from rlcore.errors import ConfigError, UserError

FILE = "file"  # the source menu's choice that asks for a path


@dataclass(frozen=True)
class Field:
    setting: Setting
    value: Any
    error: str | None
    placeholder: str

    @property
    def text(self) -> str:
        return _as_text(self.value)

    @property
    def ends(self) -> list[str]:
        """A span's two inputs."""
        return (
            [*map(_as_text, self.value), "", ""][:2]
            if isinstance(self.value, list | tuple)
            else [self.text, ""]
        )

    @property
    def changed(self) -> bool:
        if self.setting.kind == "span":
            return self.ends != list(map(str, self.setting.default))
        return self.text != _as_text(self.setting.default)

    @property
    def sources(self) -> list[str] | None:
        return list(BUILT_IN_TASKS) if self.setting.key.endswith(".source") else None


@dataclass(frozen=True)
class Fieldset:
    title: str
    fields: list[Field]
    task: int | None = None

    @property
    def basic(self) -> list[Field]:
        return [field for field in self.fields if field.setting.basic]

    @property
    def advanced(self) -> list[Field]:
        return [field for field in self.fields if not field.setting.basic]

    @property
    def changed(self) -> int:
        return sum(field.changed for field in self.advanced)

    @property
    def has_error(self) -> bool:
        return any(field.error for field in self.advanced)


class RunForm:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data  # shaped like a TOML config
        self.errors: list[UserError] = []

    @classmethod
    def of_config(cls, config: RunConfig) -> "RunForm":
        return cls(to_data(config))

    @classmethod
    def of_post(cls, post: QueryDict) -> "RunForm":
        tasks = [_posted_task(post, i) for i in takewhile(lambda i: f"tasks.{i}.menu" in post, count())]
        form = cls({"tasks": [task for task, _ in tasks]})
        reset = tuple(f"tasks.{index}." for index, (_, is_new) in enumerate(tasks) if is_new)
        for _, settings, _ in list(form._sections()):
            for setting in settings:
                value = _posted_value(post, setting)
                if (
                    value is not None
                    and not setting.key.endswith(".source")
                    and not setting.key.startswith(reset)
                ):
                    table, name = locate(form.data, setting.key)
                    table[name] = value
        return form

    def config(self) -> RunConfig | None:
        """The config, or None with `errors` set."""
        try:
            return validate(self.data)
        except ConfigError as invalid:
            self.errors = invalid.errors
            return None

    @property
    def fieldsets(self) -> list[Fieldset]:
        values, errors = flatten(self.data), {error.key: error.message for error in self.errors}

        def field(setting: Setting) -> Field:
            from_preset = setting.key.startswith("algorithm.") and setting.default is None
            value = values.get(setting.key, setting.default)
            return Field(setting, value, errors.get(setting.key), "From the preset" if from_preset else "")

        return [
            Fieldset(title, list(map(field, settings)), task) for title, settings, task in self._sections()
        ]

    @property
    def task_count(self) -> int:
        return sum(task is not None for _, _, task in self._sections())

    @property
    def listed_errors(self) -> list[dict[str, Any]]:
        """Each error with the setting that it belongs to, if the form has one."""
        settings = {setting.key: setting for _, section, _ in self._sections() for setting in section}
        return [{"error": error, "setting": settings.get(error.key or "")} for error in self.errors]

    def _sections(self) -> Iterator[tuple[str, list[Setting], int | None]]:
        tasks = self.data.get("tasks")
        tasks = tasks if isinstance(tasks, list) and tasks else [{}]
        for name, field in RunConfig.model_fields.items():
            if name in tables():
                yield str(field.title), list(settings_of(tables()[name], f"{name}.")), None
            elif name == "tasks":
                for index, task in enumerate(tasks):
                    section = task_class(task.get("source") if isinstance(task, Mapping) else None)
                    title = f"Task {index + 1}" if len(tasks) > 1 else "Task"
                    yield title, list(settings_of(section, f"tasks.{index}.")), index
                yield "Run", list(settings_of(RunConfig)), None


def _posted_task(post: QueryDict, index: int) -> tuple[dict[str, Any], bool]:
    """The task's source, and whether the user has just picked another kind, which resets the rest."""
    menu = post.get(f"tasks.{index}.menu", FILE)
    source = post.get(f"tasks.{index}.source", "").strip() if menu == FILE else menu
    return {"source": source}, menu != post.get(f"tasks.{index}.shown", menu)


def _posted_value(post: QueryDict, setting: Setting) -> Any:
    """None leaves the setting at its default."""
    if setting.kind == "switch":
        return setting.key in post
    texts = [text.strip() for text in post.getlist(setting.key)]
    if not any(texts):
        return None
    if setting.kind == "span":
        return texts
    return parse_value(texts[0]) if setting.kind == "strings" else texts[0]


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace("e-0", "e-")
    return "" if value is None else str(value)
