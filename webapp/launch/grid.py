"""A grid: the form's settings, with a few of them varied over lists of values."""

import re
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from django.http import QueryDict

from rlcore.config import RunConfig
from rlcore.config.fields import Setting
from rlcore.config.overrides import apply_overrides, parse_value
from rlcore.errors import ConfigError, UserError
from rlcore.rundir.events import storable
from webapp.accounts.confinement import confine
from webapp.launch.form import RunForm
from webapp.runs.lineage import origin_of
from webapp.runs.selection import MOST_COMPARED

MOST_AXES = 3
_VAGUE = ("name", "kind", "mode", "every")
_VALUE = re.compile(r'\s*(\[[^\]]*\]|"[^"]*"|[^,]+)')  # a comma in brackets or quotes parts nothing


@dataclass
class Axis:
    """One varied setting, with its values as they were typed."""

    key: str = ""
    text: str = ""
    error: str = ""
    values: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Variant:
    """One run of a grid."""

    config: RunConfig
    label: str  # what sets it apart; empty when nothing is varied


class Grid:
    """The settings that the form varies, and the runs that their combinations make."""

    limit = MOST_COMPARED

    def __init__(self, form: RunForm, post: QueryDict | None = None) -> None:
        self._form, typed = form, post or QueryDict()
        self.axes = [
            Axis(typed.get(f"vary.{i}.key", ""), storable(typed.get(f"vary.{i}.values", "")).strip())
            for i in range(MOST_AXES)
        ]
        self.varied = [axis for axis in self.axes if axis.key or axis.text]
        self.menu = {
            fieldset.title: [each.setting for each in fieldset.fields if _can_vary(each.setting)]
            for fieldset in form.fieldsets
        }
        for axis in self.varied:
            self._read(axis)
        self.size = prod(len(axis.values) for axis in self.varied)
        if self.size > self.limit:
            self.varied[
                -1
            ].error = f"That makes {self.size:,} runs. Use fewer values: the most is {self.limit}."

    def variants(self, user: Any) -> list[Variant]:
        """Every combination; or none, with the form's errors set. They name only what `user` may read."""
        faults = dict.fromkeys(axis.error for axis in self.varied if axis.error)
        self._form.errors = [UserError(f"In the grid: {fault}") for fault in faults]
        return [] if faults or self._form.mistakes else self._combine(user)

    def _read(self, axis: Axis) -> None:
        setting = next((s for settings in self.menu.values() for s in settings if s.key == axis.key), None)
        text = ",".join(axis.text.split()) if setting and setting.kind in ("integer", "number") else axis.text
        axis.values = [value.strip() for value in _VALUE.findall(text) if value.strip()]
        if not setting:
            axis.error = "Choose the setting that takes these values, or clear them."
        elif not axis.values:
            example = ", ".join(setting.choices) or "1, 2, 3"
            axis.error = f"{setting.title} has no values. Separate them with commas, as in {example}."
        elif any(other.key == axis.key for other in self.varied if other is not axis):
            axis.error = f"{setting.title} is varied twice. Put all its values in one row."

    def _combine(self, user: Any) -> list[Variant]:
        variants: list[Variant] = []
        keys = [axis.key for axis in self.varied]
        for values in product(*(axis.values for axis in self.varied)):
            chosen = dict(zip(keys, values, strict=True))
            label = _label(chosen)
            sources = {
                key.removesuffix(".source"): str(parse_value(chosen.pop(key)))
                for key in keys
                if key.endswith(".source")
            }
            # A form of its own, so that a varied value meets every check that a typed one does.
            form = self._form.with_sources(sources)
            apply_overrides(form.data, map("=".join, chosen.items()))
            if not (config := form.config()):
                self.blame(form.errors, label)
                return []
            try:
                confine(config, user)
            except ConfigError as refused:
                self.blame(refused.errors, label)
                return []
            if twin := next((each for each in variants if each.config == config), None):
                self._form.errors = [
                    UserError(f"{twin.label} and {label} are the same run. Remove one value.")
                ]
                return []
            variants.append(Variant(config, label))
        return variants

    def blame(self, errors: list[UserError], label: str) -> None:
        """Show a combination's errors at the grid's row, or else at the setting."""
        rows = {axis.key: axis for axis in self.varied}
        for error in errors:
            message = f"With {label}: {error.message}" if label else error.message
            if error.key in rows:
                rows[error.key].error = message
            self._form.errors.append(UserError(message, None if error.key in rows else error.key))


def _can_vary(setting: Setting) -> bool:
    return setting.key != "kind" and setting.kind not in ("lines", "strings", "table")


def _label(values: dict[str, str]) -> str:
    """Each setting by the last word of its key, where that says enough, and a model by its own."""
    words, parts = [key.rpartition(".")[2] for key in values], []
    for word, (key, value) in zip(words, values.items(), strict=True):
        is_vague = words.count(word) > 1 or word in _VAGUE or key.startswith("eval.")
        short = (origin_of(value) or Path(value).name) if key == "model.name" else value
        parts.append(f"{key if is_vague else word}={short}")
    return ", ".join(parts)
