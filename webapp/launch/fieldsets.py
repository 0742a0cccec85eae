"""The form's fields as its template shows them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlcore.config.episodes import EPISODE_LIMITS, EPISODE_SETTINGS, NO_TOOLS, SERVER, holds_key
from rlcore.config.fields import Setting
from rlcore.config.files import NAMES_A_MODEL
from rlcore.config.overrides import as_text
from rlcore.config.sources import short_name
from rlcore.plugins import is_object
from webapp.launch.menus import TOOL_SUMMARIES, Menu

_WITH_KEY = "http://hidden@"  # in place of an imported address with a key, and refused as that is


@dataclass(frozen=True)
class Tool:
    """One checkbox."""

    name: str
    label: str
    summary: str
    is_chosen: bool


@dataclass(frozen=True)
class Field:
    """One setting on the form, with its value and any error."""

    setting: Setting
    value: Any
    error: str | None
    placeholder: str
    menu: Menu | None = None

    @property
    def text(self) -> str:
        text = as_text(self.value)
        return _WITH_KEY if self.is_episode_part and holds_key(text) else text

    @property
    def label(self) -> str:
        """The value as it is shown where it cannot be typed."""
        return _label(self.text)

    @property
    def ends(self) -> list[str]:
        """A span's two inputs."""
        return (
            [*map(as_text, self.value), "", ""][:2]
            if isinstance(self.value, list | tuple)
            else [self.text, ""]
        )

    @property
    def changed(self) -> bool:
        if self.setting.kind == "span":
            return self.ends != list(map(str, self.setting.default))
        return self.text != as_text(self.setting.default)

    @property
    def is_source(self) -> bool:
        return self.setting.key.endswith(".source")

    @property
    def is_reward_model(self) -> bool:
        return bool(NAMES_A_MODEL.fullmatch(self.setting.key))

    @property
    def is_of_reward_model(self) -> bool:
        return is_of_reward_model(self.setting.key)

    @property
    def is_episode_limit(self) -> bool:
        return episode_setting(self.setting.key) in EPISODE_LIMITS

    @property
    def is_episode_part(self) -> bool:
        return bool(episode_setting(self.setting.key)) and not self.is_episode_limit

    @property
    def is_tools(self) -> bool:
        return episode_setting(self.setting.key) == "tools"

    @property
    def tools(self) -> list[Tool]:
        """Those on offer, and any others that are chosen. The chosen keep their order in the prompt."""
        values = self.value if isinstance(self.value, list | tuple) else [self.value]
        chosen = list(dict.fromkeys(_WITH_KEY if holds_key(each) else each for each in map(as_text, values)))
        summaries = {name: about for group in (self.menu or {}).values() for name, about in group.items()}
        if self.setting.key.startswith("eval.") or NO_TOOLS in chosen:
            summaries[NO_TOOLS] = TOOL_SUMMARIES[NO_TOOLS]
        in_order = iter(chosen)
        names = [next(in_order) if name in chosen else name for name in dict.fromkeys([*summaries, *chosen])]
        return [
            Tool(
                name,
                _label(name).removeprefix("plugin:").removeprefix(SERVER),
                summaries.get(name, ""),
                name in chosen,
            )
            for name in names
        ]

    @property
    def is_basic(self) -> bool:
        return self.setting.basic or self.is_reward_model

    @property
    def on_menu(self) -> bool:
        return any(self.text in options for options in (self.menu or {}).values())


@dataclass(frozen=True)
class Fieldset:
    """The fields of one table of the config."""

    title: str
    fields: list[Field]
    key: str = ""  # for a table in a list, such as tasks.0
    verifiers: Sequence["Fieldset"] = ()
    own: str = ""  # for a source: as JSON, what the user had set when it was last changed

    @property
    def basic(self) -> list[Field]:
        return [field for field in self.fields if field.is_basic]

    @property
    def advanced(self) -> list[Field]:
        return [field for field in self.fields if not (field.is_basic or episode_setting(field.setting.key))]

    @property
    def episodes(self) -> list[Field]:
        return [field for field in self.fields if episode_setting(field.setting.key)]

    @property
    def episodes_are_open(self) -> bool:
        return any(field.changed or field.error for field in self.episodes)

    @property
    def is_set(self) -> bool:
        return self.key.startswith("eval.")

    @property
    def changed(self) -> int:
        return sum(field.changed for field in self.advanced)

    @property
    def has_error(self) -> bool:
        return any(field.error for field in self.advanced)


def _label(name: str) -> str:
    if name == _WITH_KEY:
        return "An address that may hold a key"
    return f"{short_name(name)} (from Python)" if is_object(name) else name


def episode_setting(key: str) -> str | None:
    """Its name, if it is one of a source's settings for episodes."""
    found = re.fullmatch(r"(?:tasks|eval\.sets)\.\d+\.(\w+)", key)
    return found[1] if found and found[1] in EPISODE_SETTINGS else None


def names_verifier(key: str) -> bool:
    return bool(re.search(r"\.(verifier|verifiers\.\d+\.name)$", key))


def is_of_reward_model(key: str) -> bool:
    """Whether only the verifier reward_model takes it."""
    return bool(NAMES_A_MODEL.fullmatch(key) or re.search(r"\.verifiers\.\d+\.(label|reads)$", key))
