"""Prints the reference of every setting, from the schema."""

import json
from collections.abc import Iterable

from rlcore.config.fields import Setting, settings_of, tables
from rlcore.config.schema import RunConfig
from rlcore.config.tasks import BUILT_IN_TASKS, TaskConfig


def reference() -> str:
    common = list(settings_of(TaskConfig))
    sections = [_table("Top level", settings_of(RunConfig)), _table("`[[tasks]]`", common)]
    for source, task in BUILT_IN_TASKS.items():
        own = [setting for setting in settings_of(task) if setting not in common]
        sections.append(_table(f'`[[tasks]]` with `source = "{source}"`', own))
    sections += [_table(f"`[{name}]`", settings_of(table)) for name, table in tables().items()]
    introduction = "Every key of a run's config. [The command line](command-line.md) shows how to write one."
    origin = "<!-- Made by: python -m rlcore.config.reference > docs/settings.md -->"
    return "\n\n".join(["# Settings", origin, introduction, *sections])


def _table(title: str, settings: Iterable[Setting]) -> str:
    lines = [f"## {title}", "", "| key | default | meaning |", "| --- | --- | --- |"]
    for setting in settings:
        default = "" if setting.default is None else f"`{json.dumps(setting.default)}`"
        choices = f" Values: {', '.join(f'`{choice}`' for choice in setting.choices)}." * bool(
            setting.choices
        )
        lines.append(f"| `{setting.key}` | {default} | {setting.help}{choices} |".replace("\\", "\\\\"))
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
