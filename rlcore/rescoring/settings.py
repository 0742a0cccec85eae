"""Which settings a rescore may change, and how such changes are given and written out."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rlcore.config import RunConfig, to_data
from rlcore.config.fields import flatten
from rlcore.config.imported import ImportedConfig, stored_config
from rlcore.config.overrides import apply_overrides, as_text
from rlcore.config.sources import Source, VerifierConfig, short_name
from rlcore.errors import UserError, suggest

OF_A_SOURCE = ("verifier", "verifiers", "threshold", "reward_model")
OF_A_TASK = ("reward_correct", "reward_wrong", "format_bonus")
OF_THE_RUN = (
    *(f"algorithm.{name}" for name in ("advantage", "mask_truncated", "overlong_tokens", "overlong_penalty")),
    *(f"groups.{name}" for name in ("min_tokens", "shorten_when_solved", "drop_tied")),
)
_OF_THE_REWARD = re.compile(rf"(tasks|eval\.sets)\.\d+\.({'|'.join(OF_A_SOURCE + OF_A_TASK)})(\..+)?")
_SOURCE = re.compile(r"(tasks|eval\.sets)\.\d+")

Table = dict[str, Any]


def run_settings(config: RunConfig) -> tuple[str, ...]:
    """Those that may change, beside the sources'. They go by tokens, which another trainer's logs lack."""
    if isinstance(config, ImportedConfig):
        return ()
    return (*OF_THE_RUN, "teacher.reward_weight") if config.has_teacher else OF_THE_RUN


def with_overrides(config: RunConfig, overrides: Iterable[str]) -> Table:
    """The config's data with the changes. A task's only verifier may be addressed as verifiers.0."""
    data, overrides = to_data(config), list(overrides)
    known = list(sources_in(data))
    for each in overrides:
        if (source := _SOURCE.match(each.strip())) and source[0] not in known:
            raise UserError(f"The run has no such task or set. Use one of: {', '.join(known)}.", source[0])
    for key, table in sources_in(data).items():
        if any(each.strip().startswith(f"{key}.verifiers.") for each in overrides):
            listed(table)
    apply_overrides(data, overrides)
    return data


def sources_in(data: Table) -> dict[str, Table]:
    """The tables of the tasks and of the evaluation sets, by their keys."""
    lists = {"tasks": data["tasks"], "eval.sets": data["eval"].get("sets", [])}
    return {f"{name}.{i}": table for name, tables in lists.items() for i, table in enumerate(tables)}


def listed(source: Table) -> list[Table]:
    """The source's verifiers, after turning a single one into a list."""
    if not source.get("verifiers"):
        only = {"name": source.pop("verifier", "auto"), "model": source.pop("reward_model", None)}
        source["verifiers"] = [{name: value for name, value in only.items() if value}]
    return source["verifiers"]


def set_weights(data: Table, weights: Mapping[str, float]) -> None:
    """Weigh the verifiers of these names, as the run's pages call them, in every task that has them."""
    if not isinstance(weights, Mapping):
        raise UserError('Give each weight with the name of its verifier, as in {"brief": 0.5}.', "weights")
    named: dict[str, list[Table]] = {}
    for source in (data["tasks"] or data["eval"]["sets"]) if weights else []:
        entries = listed(source)
        names = [short_name(str(entry.get("name"))) for entry in entries]
        for number, (name, entry) in enumerate(zip(names, entries, strict=True), 1):
            for each in [name, *[f"{name} ({number})"] * (names.count(name) > 1)]:
                named.setdefault(each, []).append(entry)
    for name, weight in weights.items():
        # A chart tells a verifier called length from the penalty of that name in this way.
        if (own := str(name).removesuffix(" (verifier)")) not in named:
            raise UserError(f"No task has a verifier named {name}. {suggest(own, list(named))}", "weights")
        for entry in named[own]:
            entry["weight"] = weight


def copy_rewards(origin: Table, data: Table) -> list[str]:
    """Give one config's data the rewards of another's. Returns the keys of the sources that both have."""
    for table, _, name in (key.partition(".") for key in OF_THE_RUN):
        copy_settings(origin[table], data[table], [name])
    theirs, shared = sources_in(origin), []
    for key, own in sources_in(data).items():
        alike = [k for k, each in theirs.items() if (k[0], each["source"]) == (key[0], own["source"])]
        if alike:
            copy_settings(theirs[key if key in alike else alike[0]], own, OF_A_SOURCE + OF_A_TASK)
            shared.append(key)
    return shared


def copy_settings(origin: Table, table: Table, names: Iterable[str]) -> None:
    """One that the origin leaves out goes back to its default."""
    for name in names:
        table.pop(name, None)
        table |= {name: origin[name]} if name in origin else {}


def checked(recorded: RunConfig, data: Table) -> RunConfig:
    """The config of that data, which may differ from the run's only in how rollouts are rewarded."""
    config, changeable = stored_config(data), run_settings(recorded)
    old, new = flatten(to_data(recorded)), flatten(to_data(config))
    for key in {**new, **old}:
        if old.get(key) != new.get(key) and not (key in changeable or _OF_THE_REWARD.fullmatch(key)):
            raise UserError(
                "A rescore samples nothing, so it can change only verifiers, their weights and the rewards "
                "that come of them. To try this setting, fork the run.",
                key,
            )
    return config


def overrides_between(recorded: RunConfig, config: RunConfig) -> list[str]:
    """The changes, as `--set` takes them."""
    old, new = flatten(to_data(recorded)), flatten(to_data(config))
    overrides = [f"{key}={_text(new.get(key))}" for key in OF_THE_RUN if old.get(key) != new.get(key)]
    for key, source in config.sources.items():
        if source.all_verifiers != recorded.sources[key].all_verifiers:
            overrides.append(f"{key}.verifiers=[{', '.join(map(_inline, source.all_verifiers))}]")
        keys = (f"{key}.{name}" for name in ("threshold", *OF_A_TASK))
        overrides += [f"{each}={_text(new.get(each))}" for each in keys if old.get(each) != new.get(each)]
    return overrides


def describe_changes(recorded: RunConfig, config: RunConfig) -> str:
    """As in "math + 0.2 \u00d7 tidy", to tell one rescore from another."""

    def formula(source: Source) -> str:
        terms = (f"{v.weight:g} \u00d7 " * (v.weight != 1) + short_name(v.name) for v in source.all_verifiers)
        return f"{source.label}: " * (len(config.sources) > 1) + " + ".join(terms)

    changes = [
        formula(config.sources[key.removesuffix(".verifiers")])
        if key.endswith(".verifiers")
        else f"{key.rpartition('.')[2]} = {value or 'its default'}"
        for key, _, value in (each.partition("=") for each in overrides_between(recorded, config))
    ]
    same = "; ".join(map(formula, config.tasks or config.eval.sets))
    return "; ".join(changes) or f"{same}, with the same settings"


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool) else as_text(value)


def _inline(verifier: VerifierConfig) -> str:
    given = verifier.model_dump(exclude_defaults=True)
    return "{" + ", ".join(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in given.items()) + "}"
