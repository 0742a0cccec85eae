"""Checks the settings against each other: those that do nothing in this run, and LoRA's."""

from collections.abc import Iterator
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.config.base import Section
from rlcore.config.episodes import EPISODE_LIMITS
from rlcore.config.fields import LISTS
from rlcore.config.sources import REWARD_MODEL
from rlcore.kinds import kind_of
from rlcore.kinds.base import covers
from rlcore.models.adapters import is_adapter, read_adapter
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
    limits = [
        f"{at}.{name}"
        for at, source in config.sources.items()
        for name in EPISODE_LIMITS
        if not source.episode_parts
        and (at.startswith("tasks") or not any(t.episode_parts for t in config.tasks))
    ]
    for keys, why in (
        (limits if kind.uses("*.max_turns") else [], "Only tools, an environment or an agent make episodes"),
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


_USUAL_ALPHA = 32
_SLOWEST = 3e-6  # at that alpha. Early on, an adapter's effect grows with the rate times alpha, at any rank


def check_lora(config: RunConfig, folder: Path | None) -> Iterator[Finding]:
    """Checks the LoRA settings, also against any adapter in `folder`, which is the starting model's."""
    if not kind_of(config).uses("lora"):  # an evaluation takes the model as it is
        return
    lora, start = config.lora, read_adapter(folder) if folder and is_adapter(folder) else {}
    for key, given, own in (
        ("rank", lora.rank, start.get("r")),
        ("alpha", lora.alpha, start.get("lora_alpha")),
    ):
        if start and lora.rank and given and given != own:
            yield Finding(
                "error",
                "adapter_differs",
                f"Training continues the starting adapter, whose {key} is {own}, and the run asks for "
                f"{given:g}.",
                f"Use {own}, or a rank of 0 to merge it in and train every weight. For a new adapter on top "
                "of it, start from the folder that `rollscope merge` makes.",
                f"lora.{key}",
            )
    if start and not lora.rank:
        message = "The model is a LoRA adapter. It is merged into its base, and every weight is trained."
        fix = f"To go on with the adapter instead, set lora.rank to {start.get('r')}."
        yield Finding("info", "adapter_merged", message, fix, "lora.rank")
    if not lora.rank and (lora.alpha or lora.targets):
        message = "lora.alpha and lora.targets do nothing while the rank is 0, which trains every weight."
        yield Finding("warning", "lora_off", message, "Set a rank, such as 16, or clear them.", "lora.rank")
    rate, alpha = config.optimizer.learning_rate, start.get("lora_alpha") or lora.alpha or _USUAL_ALPHA
    if lora.rank and rate < _SLOWEST * min(1, _USUAL_ALPHA / alpha):
        yield Finding(
            "warning",
            "lora_rate_low",
            f"A learning rate of {rate:g} suits training every weight. An adapter will hardly move at it.",
            "Use about ten times that of full training: 1e-5 to 5e-5.",
            "optimizer.learning_rate",
        )
