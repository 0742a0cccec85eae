"""Prints the reference of every setting, from the schema."""

import json
from collections.abc import Iterable

from rlcore.config.fields import Setting, settings_of, tables
from rlcore.config.schema import RunConfig
from rlcore.config.sources import BUILT_IN, GYM, DatasetSource, Source, VerifierConfig
from rlcore.config.tasks import SetConfig, TaskConfig, table_class

_INTRODUCTION = """# Settings

<!-- Made by: python -m rlcore.config.reference > docs/settings.md -->

A run's config is a TOML file. Only the model and one task are required:

```toml
steps = 12

[model]
name = "HuggingFaceTB/SmolLM2-135M-Instruct"

[[tasks]]
source = "arithmetic_chain"

[sampling]
max_tokens = 48
```

`--set` changes any setting without editing the file. Write the table and the key with a dot between them, \
and count tasks from 0:

```sh
rollscope train my-run.toml --out runs/mine --set sampling.temperature=0.8 --set tasks.0.examples=2
```

The tables below list every key. [The command line](command-line.md) says more about writing a config."""


def reference() -> str:
    """The text of docs/settings.md."""
    sections = [
        _table("Top level", settings_of(RunConfig)),
        _table("`[[tasks]]` and `[[eval.sets]]`", settings_of(Source)),
        _table("`[[tasks]]` only", _added(TaskConfig, Source)),
        _table("`[[eval.sets]]` only", _added(SetConfig, Source)),
        _table("`[[tasks.verifiers]]` and `[[eval.sets.verifiers]]`", settings_of(VerifierConfig)),
        _table("With a dataset as the source", _added(DatasetSource, Source)),
    ]
    for source in (*BUILT_IN, f"{GYM}NAME"):
        own = _added(table_class(TaskConfig, {"source": source}), TaskConfig)
        sections.append(_table(f'With `source = "{source}"`', own))
    sections += [_table(f"`[{name}]`", settings_of(table)) for name, table in tables().items()]
    return "\n\n".join([_INTRODUCTION, *sections])


def _added(section: type[Source], base: type[Source]) -> list[Setting]:
    common = list(settings_of(base))
    return [setting for setting in settings_of(section) if setting not in common]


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
