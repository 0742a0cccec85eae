"""Finds the settings that were changed, and do nothing in this run."""

from collections.abc import Iterator

from rlcore.config import RunConfig
from rlcore.config.base import Section
from rlcore.config.fields import LISTS
from rlcore.config.sources import REWARD_MODEL
from rlcore.kinds import kind_of
from rlcore.kinds.base import covers
from rlcore.preflight.findings import Finding

_MOST_NAMED = 6


def check_idle(config: RunConfig) -> Iterator[Finding]:
    """Warns of the settings that were changed, and do nothing in this run."""
    kind, changed = kind_of(config), list(_changed(config))

    def among(*patterns: str) -> list[str]:
        return [key for pattern in patterns for key in changed if covers(pattern, key)]

    for ignored in kind.ignores:
        yield from _finding(among(*ignored.keys) if ignored.why else [], ignored.why)
    stray, replaced = [], []
    for at, source in config.sources.items() if kind.uses("*.verifiers") else ():
        if source.verifiers or source.verifier != REWARD_MODEL:
            stray.append(f"{at}.reward_model")
        for index, verifier in enumerate(source.verifiers):
            if verifier.name != REWARD_MODEL:
                stray += [f"{at}.verifiers.{index}.{name}" for name in ("model", "label", "reads")]
        if source.all_verifiers[0].name == REWARD_MODEL:
            replaced += [f"{at}.reward_correct", f"{at}.reward_wrong"]
    for keys, why in (
        (stray, "Only the verifier reward_model takes a model, given beside its name"),
        (replaced, "A reward model's score is the reward itself"),
    ):
        yield from _finding([key for key in keys if key in changed], why)


def _changed(table: Section, prefix: str = "") -> Iterator[str]:
    """The keys of the settings, and of the lists of tables, that differ from their defaults."""
    for name, field in type(table).model_fields.items():
        if isinstance(value := getattr(table, name), Section):
            yield from _changed(value, f"{prefix}{name}.")
        elif value != field.default:
            yield prefix + name
            for index, each in enumerate(value) if name in LISTS else ():
                yield from _changed(each, f"{prefix}{name}.{index}.")


def _finding(keys: list[str], why: str) -> Iterator[Finding]:
    if keys:
        more = len(keys) - _MOST_NAMED
        named = ", ".join(keys[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
        verb, them = ("do", "them") if keys[1:] else ("does", "it")
        yield Finding(
            "warning", "idle_settings", f"{why}, so {named} {verb} nothing.", f"Remove {them}.", keys[0]
        )
