"""The form's fields as its template shows them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlcore.config.fields import Setting
from rlcore.config.files import NAMES_A_MODEL
from rlcore.config.overrides import as_text
from rlcore.config.sources import short_name
from rlcore.plugins import is_object
from webapp.launch.menus import Menu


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
        return as_text(self.value)

    @property
    def label(self) -> str:
        """The value as it is shown where it cannot be typed."""
        return f"{short_name(self.text)} (from Python)" if is_object(self.text) else self.text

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
        return [field for field in self.fields if not field.is_basic]

    @property
    def changed(self) -> int:
        return sum(field.changed for field in self.advanced)

    @property
    def has_error(self) -> bool:
        return any(field.error for field in self.advanced)


def names_verifier(key: str) -> bool:
    return bool(re.search(r"\.(verifier|verifiers\.\d+\.name)$", key))


def is_of_reward_model(key: str) -> bool:
    """Whether only the verifier reward_model takes it."""
    return bool(NAMES_A_MODEL.fullmatch(key) or re.search(r"\.verifiers\.\d+\.(label|reads)$", key))
