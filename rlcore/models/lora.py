"""Puts a LoRA adapter into a model, with peft. The model stays the transformers model that it was."""

import re
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.adapters import ADAPTER_WEIGHTS

_ALPHA = 32  # not a multiple of the rank, so that a learning rate carries over from one rank to another
_FACTOR = re.compile(r".*\.lora_[AB]\.default\.weight")


def add_adapter(model: Any, config: RunConfig, task: str | None = "CAUSAL_LM") -> peft.LoraConfig:
    """Add a new adapter, which changes nothing until it is trained."""
    lora, names = config.lora, [name for name, _ in model.named_modules()]
    # peft complains only when none of them matches.
    if unknown := [t for t in lora.targets if not any(f".{name}".endswith(f".{t}") for name in names)]:
        raise _wrong_targets(model, f"The model has no layer named {unknown[0]}.")
    settings = peft.LoraConfig(
        task_type=task,
        r=lora.rank,
        lora_alpha=lora.alpha or _ALPHA,  # type: ignore[arg-type]
        target_modules=list(lora.targets) or "all-linear",
    )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)  # the same on every rank, and on resuming
            settings = _wrap(model, settings).peft_config["default"]
    except ValueError as error:
        raise _wrong_targets(
            model, f"peft cannot adapt these layers: {str(error)[:200].rstrip('.')}."
        ) from None
    if not _is_plain(model):
        raise _wrong_targets(model, "Embeddings and the output layer cannot be adapted.")
    settings.base_model_name_or_path = config.model.name
    return settings


def attach_plain(model: Any, folder: Path) -> peft.LoraConfig | None:
    """Attach the adapter in `folder`. None if it is more than plain LoRA, and the model is then spoilt."""
    settings = _read(model, folder).peft_config["default"]
    keeps_base = settings.init_lora_weights in (True, False, "gaussian")
    return settings if keeps_base and _is_plain(model) else None


def continue_adapter(model: Any, folder: Path, config: RunConfig) -> peft.LoraConfig:
    """Attach the adapter in `folder`, to be trained further."""
    merge_first = "`rollscope merge` it and start from the result"
    if not (settings := attach_plain(model, folder)):
        raise UserError(f"This adapter is more than plain LoRA. To train on, {merge_first}.", "model.name")
    for key, given, own in (
        ("rank", config.lora.rank, settings.r),
        ("alpha", config.lora.alpha, settings.lora_alpha),
    ):
        if given not in (None, own):
            raise UserError(
                f"Training continues the starting adapter, whose {key} is {own:g}. Use that, or "
                f"{merge_first}.",
                f"lora.{key}",
            )
    adapted = [name.partition(".lora_")[0] for name, _ in model.named_parameters() if _FACTOR.fullmatch(name)]
    chosen = tuple(f".{target}" for target in config.lora.targets)
    if chosen and set(adapted) != {name for name, _ in model.named_modules() if f".{name}".endswith(chosen)}:
        raise UserError(
            "Training continues the starting adapter, which has other targets. Leave this empty, or "
            f"{merge_first}.",
            "lora.targets",
        )
    return settings


def merge_adapter(model: Any, folder: Path) -> Any:
    return _read(model, folder).merge_and_unload().requires_grad_(True)


def _read(model: Any, folder: Path) -> Any:
    try:
        settings: Any = peft.LoraConfig.from_pretrained(str(folder))
        base, stored = settings.base_model_name_or_path, load_file(folder / ADAPTER_WEIGHTS)
        wrapped = _wrap(model, settings)
        report: Any = peft.set_peft_model_state_dict(wrapped, stored)
    except (OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise _misfit(" ".join(str(error).split())[:300].rstrip(".")) from None
    # peft would only warn, and the adapter would do less than it was trained to.
    if odd := [*report.unexpected_keys, *filter(_FACTOR.fullmatch, report.missing_keys)]:
        raise _misfit(f"only one of them has {odd[0]}")
    wrapped.peft_config["default"].base_model_name_or_path = base
    return wrapped


def _wrap(model: Any, settings: peft.LoraConfig) -> Any:
    settings.base_model_name_or_path, settings.inference_mode = None, False
    # peft warns of what it corrects itself, such as GPT-2's transposed layers.
    with warnings.catch_warnings(action="ignore"):
        return peft.get_peft_model(model, settings).eval()


def _is_plain(model: Any) -> bool:
    trained = [name for name, value in model.named_parameters() if value.requires_grad]
    return all(map(_FACTOR.fullmatch, trained)) and not hasattr(model.get_output_embeddings(), "lora_A")


def _wrong_targets(model: Any, cause: str) -> UserError:
    linear = {
        re.sub(r"\.(base_layer|lora_.*)$", "", name).rpartition(".")[2]
        for name, module in model.base_model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D")
    }
    return UserError(
        f"{cause} Choose among {', '.join(sorted(linear))}, or set lora.rank to 0.", "lora.targets"
    )


def _misfit(cause: str) -> UserError:
    return UserError(
        f"The adapter does not fit its base model: {cause}. Check its files, and which model it names as "
        "its base.",
        "model.name",
    )
