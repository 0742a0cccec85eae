"""A config with a `[supervised_start]` is two runs: a supervised one, and then GRPO from its model.

Each is stored with a plain config of its own, so nothing that reads a run has to know of the other.
"""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig, to_data, validate
from rlcore.config.overrides import apply_overrides
from rlcore.config.sources import BUILT_IN
from rlcore.errors import ConfigError, UserError
from rlcore.kinds import kind_of
from rlcore.kinds.sft import SFT
from rlcore.rundir import MANIFEST, START, RunDir, has_results
from rlcore.rundir.recorder import claim_directory
from rlcore.system.torchrun import under_torchrun

TABLE = "supervised_start"
# What says how a model is asked, judged and held. The rest is one kind's way of training it.
_SHARED = ("seed", "model", "tasks", "sampling", "eval", "lora", "engine", "hardware", "tracking")
_OF_A_BATCH = ("prompts_per_step", "group_size", "ahead")
_OF_MEMORY = ("micro_batch_tokens", "gradient_checkpointing")
_KEYS = {"steps": "steps", "sft.rows_per_step": "rows_per_step", "optimizer.learning_rate": "learning_rate"}


def shared_settings(data: dict[str, Any]) -> dict[str, Any]:
    """The config data that one kind of run hands on to the next."""
    shared = deepcopy({name: data[name] for name in _SHARED if name in data})
    shared["sampling"] = {k: v for k, v in shared.get("sampling", {}).items() if k not in _OF_A_BATCH}
    return shared


def has_start(config: RunConfig) -> bool:
    return bool(config.supervised_start.steps) and kind_of(config).uses(TABLE)


def start_of(config: RunConfig) -> RunConfig:
    """The config of its supervised start. A fault in that is raised under the key that caused it."""
    start, whole = config.supervised_start, to_data(config)
    data: dict[str, Any] = shared_settings(whole) | {"kind": SFT.name, "steps": start.steps}
    data["sampling"] = {k: v for k, v in data["sampling"].items() if SFT.uses(f"sampling.{k}")}
    data["tasks"] = [{k: v for k, v in task.items() if SFT.uses(f"tasks.0.{k}")} for task in data["tasks"]]
    if start.demonstrations:
        tools = {task.tools for task in config.tasks}  # for rows that call them without describing them
        data["tasks"] = [{"source": start.demonstrations, "tools": tools.pop() if len(tools) == 1 else ()}]
        data["eval"] = {"problems": 0}  # a few rows may be all there are, and GRPO's step 0 measures them
    data["eval"]["every"] = 0
    data["sft"] = {"rows_per_step": start.rows_per_step}
    data["optimizer"] = {k: v for k, v in whole["optimizer"].items() if k in _OF_MEMORY}
    data["optimizer"] |= {"warmup_steps": start.steps // 10, "decay": "linear"}
    if start.learning_rate:
        data["optimizer"]["learning_rate"] = start.learning_rate
    try:
        apply_overrides(data, [each for each in start.settings if _applies(each, config)])
        first = validate(data)
    except UserError as error:
        raise ConfigError(list(map(_as_setting, getattr(error, "errors", [error])))) from None
    if first.kind != SFT.name or first.supervised_start.steps:
        raise ConfigError([_as_setting(UserError("The start is one supervised run. Remove this.", "kind"))])
    return _holding_out(config, first)


def key_in_whole(config: RunConfig, key: str | None) -> str | None:
    """The key of `config` that decides a key of its start's config."""
    start = config.supervised_start
    if key and any(key == each.partition("=")[0].strip() for each in start.settings):
        return f"{TABLE}.settings"
    if key and start.demonstrations and key.startswith("tasks."):
        return f"{TABLE}.demonstrations"
    if key in _KEYS:
        return f"{TABLE}.{_KEYS[key]}"
    return key if not key or key.startswith(_SHARED) else f"{TABLE}.settings"


def after_start(config: RunConfig, start: Path) -> RunConfig:
    """The config of the run that follows the start in that directory."""
    data = to_data(config)
    del data[TABLE]
    data["model"]["name"] = str(start.absolute() / "model")
    return validate(data)


def train_start(config: RunConfig, out: Path, train: Callable[[RunConfig, Path], object]) -> RunConfig:
    """Have any supervised start trained inside `out`, and return the config that is then to train there."""
    if not has_start(config):
        return config
    if under_torchrun():
        raise UserError(
            'Under torchrun, a command trains one run. Train the start first, with kind = "sft", and then '
            "name its model and set this to 0.",
            f"{TABLE}.steps",
        )
    first, folder = start_of(config), out / START
    rest = after_start(config, folder)
    with claim_directory(out, rest):
        if not has_results(out):
            train(first, folder)
        elif (folder / MANIFEST).exists():  # it has done its work, and must be the one that is asked for
            if (steps := RunDir(folder).config.steps) != first.steps:
                raise UserError(
                    f"The run in {out} has begun from a start of {steps:,} steps. Use {steps:,} to resume "
                    "it, or choose a new folder.",
                    f"{TABLE}.steps",
                )
            with claim_directory(folder, first):
                pass
    return rest


def _applies(setting: str, config: RunConfig) -> bool:
    """A built-in task's own setting lapses when the task gets another source, as it does in the form."""
    table, _, name = setting.partition("=")[0].strip().rpartition(".")
    is_built_ins = any(name in each.model_fields for each in BUILT_IN.values())
    return not is_built_ins or table not in config.sources or name in type(config.sources[table]).model_fields


def _as_setting(error: UserError) -> UserError:
    return UserError(str(error), f"{TABLE}.settings")


def _holding_out(config: RunConfig, first: RunConfig) -> RunConfig:
    """The start, kept off the run's held-out rows. A generator has too many for chance to matter."""
    datasets = {task.source for task in config.tasks} - BUILT_IN.keys()
    if datasets.isdisjoint(task.source for task in first.tasks) or not config.eval.problems:
        return first
    if config.supervised_start.demonstrations:
        key, fix = "demonstrations", "Leave this empty, and the start holds out the same ones."
    elif first.eval.seed != config.eval.seed:
        key, fix = "settings", "Leave eval.seed as the run has it."
    else:
        held_out = first.eval.model_copy(update={"problems": max(first.eval.problems, config.eval.problems)})
        return first.model_copy(update={"eval": held_out})
    message = f"The start would train on problems that the run holds out. {fix}"
    raise ConfigError([UserError(message, f"{TABLE}.{key}")])
