"""Whether a run holds its frozen base in NF4, and how saved weights say so. Deciding needs no torch."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.adapters import is_adapter

EXTRA = "bitsandbytes"
# Beside an adapter that was trained on an NF4 base, or a model that such an adapter was merged into. peft
# warns of a key that it does not know in its own file.
RECORD = "base_quantization_config.json"
BITSANDBYTES_CONFIG = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}  # transformers' name for the same
NO_VLLM = "vLLM would not sample from the very NF4 weights that the run holds."


def record_nf4(folder: Path) -> None:
    (folder / RECORD).write_text(json.dumps(BITSANDBYTES_CONFIG, indent=2) + "\n", encoding="utf-8")


def trained_on_nf4(folder: Path) -> bool:
    return os.path.isfile(folder / RECORD)  # noqa: PTH113 - never raises


def is_merged_from_nf4(folder: Path) -> bool:
    """Whether its weights are NF4 values plus an update, much of which quantising again would round away."""
    return trained_on_nf4(folder) and not is_adapter(folder)


def starts_from_nf4(config: RunConfig, folder: Path) -> bool:
    """Whether the base of the model in `folder` is rounded to NF4 as the run loads it."""
    if config.model.quantize == "auto":
        return trained_on_nf4(folder) and is_adapter(folder)
    return config.model.quantize == "nf4"


def holds_nf4(config: RunConfig, folder: Path) -> bool:
    """Whether it also stays in 4 bits, which it cannot when every weight is trained."""
    return starts_from_nf4(config, folder) and bool(config.lora.rank or not config.steps)


def settled(config: RunConfig, folder: Path) -> RunConfig:
    """The config with `model.quantize` as the run will hold the model, for choosing an engine or sizing."""
    return quantised_as(config, "nf4" if holds_nf4(config, folder) else "none")


def quantised_as(config: RunConfig, quantize: str) -> RunConfig:
    return config.model_copy(update={"model": config.model.model_copy(update={"quantize": quantize})})


def has_bitsandbytes() -> bool:
    return find_spec(EXTRA) is not None


def missing_bitsandbytes() -> UserError:
    return UserError(
        f"A base model in NF4 needs the package {EXTRA}, which is not installed. Run `scripts/setup "
        f"--{EXTRA}` in the checkout, or `pip install {EXTRA}`, where the model is loaded.",
        "model.quantize",
    )
