"""Configs as TOML: recipes, the user's files, and what a run stores."""

import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from rlcore.config.fields import flatten
from rlcore.config.overrides import apply_overrides, expand_mix, locate
from rlcore.config.schema import RunConfig
from rlcore.config.validate import validate
from rlcore.errors import UserError, suggest

MAX_CONFIG_BYTES = 1_000_000
NAMES_A_FILE = re.compile(
    r"(tasks|eval\.sets)\.\d+\.(source|verifier|verifiers\.\d+\.name|tools(\.\d+)?|environment|agent)"
)
NAMES_A_MODEL = re.compile(r"(tasks|eval\.sets)\.\d+\.(reward_model|verifiers\.\d+\.model)")
NAMES_A_POLICY = ("model.name", "teacher.name")


@dataclass(frozen=True)
class Recipe:
    """A config that ships with Rollscope."""

    name: str
    title: str
    summary: str

    def read(self) -> bytes:
        return (files("rlcore.config") / "recipes" / f"{self.name}.toml").read_bytes()

    @cached_property
    def kind(self) -> str:
        return parse_toml(self.read(), self.name).get("kind", RunConfig.model_fields["kind"].default)


RECIPES = {
    recipe.name: recipe
    for recipe in [
        Recipe("quickstart", "Quickstart", "A 135M model learns easy arithmetic. A few minutes on a laptop."),
        Recipe(
            "tools",
            "Tools",
            "After a supervised start, a 135M model learns to use two tools in turn. Minutes on a laptop.",
        ),
        Recipe(
            "sum-digits", "Sum digits", "Qwen3-0.6B adds up digits, at the published settings. Best on a GPU."
        ),
        Recipe(
            "arithmetic-chain",
            "Arithmetic chain",
            "Qwen3-0.6B on longer chains, with group rules. Best on a GPU.",
        ),
        Recipe(
            "rlzero-mix",
            "RL-Zero mix",
            "A base model on math, code, instructions and judged prompts at once.",
        ),
        Recipe(
            "reward-model",
            "Reward model",
            "A 135M model learns to rank preference pairs. A few minutes on a laptop.",
        ),
        Recipe("dpo", "DPO", "A 135M model learns to prefer helpful replies. A few minutes on a laptop."),
        Recipe(
            "distill",
            "Distillation",
            "A 360M model teaches a 135M model easy arithmetic. A few minutes on a laptop.",
        ),
        Recipe(
            "sft-warm-start",
            "Supervised start",
            "A 135M model learns arithmetic from worked solutions, ready for GRPO. Minutes on a laptop.",
        ),
        Recipe(
            "gsm8k-lora",
            "GSM8K with LoRA",
            "Qwen2.5-1.5B-Instruct on openai/gsm8k. Estimated needs: 1 GPU with 9 GB free, and 5 GB of disk.",
        ),
        Recipe(
            "rlzero-math",
            "RL-Zero math",
            "The base model Qwen2.5-7B on agentica-org/DeepScaleR-Preview-Dataset. "
            "Estimated needs: 4 GPUs with 50 GB free on each, and 340 GB of disk.",
        ),
    ]
}


def load_config(source: str | os.PathLike[str], overrides: Iterable[str] = ()) -> RunConfig:
    """The config of a recipe or a TOML file, with `key=value` overrides applied."""
    data = read_config(source)
    apply_overrides(data, overrides)
    return validate(data)


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The data of a recipe or a TOML file, not yet checked against the schema."""
    name = os.fspath(source)
    data = parse_toml(RECIPES[name].read() if name in RECIPES else _read(name), name)
    if name not in RECIPES:
        expand_mix(data)
        _find_beside(data, Path(name).parent)
    return data


def parse_toml(content: bytes, name: str) -> dict[str, Any]:
    if len(content) > MAX_CONFIG_BYTES:
        raise UserError(f"{name} is over 1 MB, which no config is. Choose the TOML file of a run.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{name} is not valid TOML: {error}. "
            'Write each setting once, as key = value, with text in "straight quotes".'
        ) from None


def to_data(config: RunConfig) -> dict[str, Any]:
    data = config.model_dump(mode="json", exclude_none=True)
    for table in (*data["tasks"], *data["eval"]["sets"], data["eval"]):
        for name in ("verifiers", "sets"):
            if table.get(name) == []:  # written out, it could not be extended by a [[table]] below
                del table[name]
    return data


def to_toml(config: RunConfig) -> str:
    return tomli_w.dumps(to_data(config))


def each_value(data: dict[str, Any]) -> dict[str, Any]:
    """Config data by dotted key, with a key for each tool."""
    values: dict[str, Any] = {}
    for key, value in flatten(data).items():
        is_tools = key.endswith(".tools") and isinstance(value, list)
        values |= {f"{key}.{index}": tool for index, tool in enumerate(value)} if is_tools else {key: value}
    return values


def _find_beside(data: dict[str, Any], folder: Path) -> None:
    """A relative path that leads nowhere from the current directory may start from the config's."""
    for key, value in each_value(data).items():
        may_be_file = NAMES_A_FILE.fullmatch(key) or key == "supervised_start.demonstrations"
        if isinstance(value, str) and may_be_file and "." in value:
            file = value.rpartition(":")[0] or value
            if not os.path.exists(file) and os.path.isfile(folder / file):  # noqa: PTH110, PTH113 - never raise
                table, name = locate(data, key)
                table[name] = str(folder / value)
        may_be_model = NAMES_A_MODEL.fullmatch(key) or key == "teacher.name"
        is_model = may_be_model and isinstance(value, str) and value.strip()
        if is_model and not os.path.exists(value) and os.path.isdir(folder / value):  # noqa: PTH110, PTH112
            table, name = locate(data, key)
            table[name] = str(folder / value)


def _read(name: str) -> bytes:
    try:
        with Path(name).open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        if "." in name or "/" in name:
            raise UserError(
                f"There is no file {name}. Check the path, or name a recipe: {', '.join(RECIPES)}."
            ) from None
        raise UserError(f"There is no recipe or file named {name}. {suggest(name, RECIPES)}") from None
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror}. Give a readable TOML file.") from None
