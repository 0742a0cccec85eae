"""Puts a LoRA adapter into a model, with peft. The model stays the transformers model that it was."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.adapters import ADAPTER_WEIGHTS
from rlcore.models.nf4 import import_bitsandbytes
from rlcore.models.qlora import has_bitsandbytes
from rlcore.models.towers import as_in_wrapper, decoder_prefix, remove_towers

_ALPHA = 32  # not a multiple of the rank, so that a learning rate carries over from one rank to another
_FACTOR = re.compile(r".*\.lora_[AB]\.default\.weight")
_SAVED = "base_model.model."  # what peft puts before each tensor's name
_OF_EXPERTS = re.compile(r"\b(gate_proj|up_proj|down_proj|gate_up_proj|w[123])$")
# Their kernels read these layers' weights directly, and so would pass an adapter by. peft refuses out_proj.
_MAMBAS, _READ_BY_MAMBA = (
    ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h"),
    ("out_proj", "dt_proj"),
)


def add_adapter(model: Any, config: RunConfig, task: str | None = "CAUSAL_LM") -> peft.LoraConfig:
    """Add a new adapter to the text decoder. It changes nothing until it is trained."""
    lora, layers = config.lora, _chosen_layers(model, config.lora.targets)
    settings = peft.LoraConfig(
        task_type=task,
        r=lora.rank,
        lora_alpha=lora.alpha or _ALPHA,  # type: ignore[arg-type]
        target_modules=layers,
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
    settings.target_modules = list(lora.targets) or settings.target_modules
    settings.base_model_name_or_path = config.model.name
    return settings


def narrow_to_decoder(model: Any, settings: peft.LoraConfig) -> dict[str, Tensor]:
    """Remove an adapted model's towers. Returns the adapter's factors in them, unless none was trained."""
    with_towers = _adapted_layers(model)
    factors = {name: value for name, value in remove_towers(model).items() if _FACTOR.fullmatch(name)}
    kept = factors if any(value.any() for name, value in factors.items() if ".lora_B." in name) else {}
    if decoder_prefix(model) or _fused_experts(model):
        # Whoever loads it, peft would match short names to a tower's layers too, or to the experts.
        settings.target_modules = with_towers if kept else _adapted_layers(model)
    return kept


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
    adapted = sorted(name for name in _adapted_layers(model) if name.startswith(decoder_prefix(model)))
    if config.lora.targets and adapted != _chosen_layers(model, config.lora.targets):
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
        stored = _for_wrapper(model, settings, stored)
        wrapped = _wrap(model, settings)
        report: Any = peft.set_peft_model_state_dict(wrapped, stored)
    except (OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise _misfit(" ".join(str(error).split())[:300].rstrip(".")) from None
    # peft would only warn, and the adapter would do less than it was trained to.
    if odd := [*report.unexpected_keys, *filter(_FACTOR.fullmatch, report.missing_keys)]:
        raise _misfit(f"only one of them has {odd[0]}")
    wrapped.peft_config["default"].base_model_name_or_path = base
    return wrapped


def _for_wrapper(model: Any, settings: peft.LoraConfig, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename an adapter that was trained on a wrapper's text-only class, and its targets with it."""
    renamed = {
        _SAVED + as_in_wrapper(model, name.removeprefix(_SAVED)): each for name, each in stored.items()
    }
    if not decoder_prefix(model) or renamed.keys() == stored.keys():
        return stored
    layers = {name.removeprefix(_SAVED).partition(".lora_")[0] for name in renamed if ".lora_" in name}
    # peft finds fused experts by target_parameters.
    settings.target_modules = sorted(name for name in layers if ".experts" not in name)
    return renamed


def _wrap(model: Any, settings: peft.LoraConfig) -> Any:
    settings.base_model_name_or_path, settings.inference_mode = None, False
    if has_bitsandbytes():  # peft would import it for any model, and let it fetch kernels
        import_bitsandbytes()
    # peft warns of what it corrects itself, such as GPT-2's transposed layers.
    with warnings.catch_warnings(action="ignore"):
        return peft.get_peft_model(model, settings).eval()


def _is_plain(model: Any) -> bool:
    trained = [name for name, value in model.named_parameters() if value.requires_grad]
    return (
        all(map(_FACTOR.fullmatch, trained))
        and not hasattr(model.get_output_embeddings(), "lora_A")
        and not any(isinstance(module, ParamWrapper) for module in model.modules())  # as on fused experts
    )


def _adapted_layers(model: Any) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, LoraLayer)]


def _chosen_layers(model: Any, targets: Sequence[str]) -> list[str]:
    """The whole names of the layers that `targets` picks, or with none, of those adapted by default."""
    if not targets:
        return _default_layers(model)
    prefix, head, chosen = decoder_prefix(model), model.get_output_embeddings(), set[str]()
    layers = {name: each for name, each in model.named_modules() if name.startswith(prefix) or each is head}
    for target in targets:
        found = {name: each for name, each in layers.items() if f".{name}".endswith(f".{target}")}
        if any(map(_is_of_mixture, found.values())) or (
            not found and _fused_experts(model) and _OF_EXPERTS.search(target)
        ):
            raise _wrong_targets(model, f"{target} is among the experts and routers, which stay frozen.")
        if not found:
            raise _wrong_targets(
                model, f"The {'text decoder' if prefix else 'model'} has no layer named {target}."
            )
        chosen |= found.keys()
    return sorted(chosen)


def _default_layers(model: Any) -> list[str]:
    """The text decoder's ordinary linear layers, but for the output layer."""
    prefix, head = decoder_prefix(model), model.get_output_embeddings()
    left_out = _READ_BY_MAMBA if model.config.model_type in _MAMBAS else ()
    return [
        name
        for name, module in model.named_modules()
        if name.startswith(prefix)
        and isinstance(module, torch.nn.Linear | Conv1D | LoraLayer)
        and not (module is head or _is_of_mixture(module) or name.endswith(left_out))
        and not re.search(r"\.(base_layer|lora_)", name)
    ]


def _is_of_mixture(module: Any) -> bool:
    """Whether it is fused experts or their router.

    peft adapts these by adding to their weights in every pass, which is slow, and which in bfloat16 rounds a
    small change away.
    """
    return type(module).__name__.endswith(("Experts", "Router"))


def _fused_experts(model: Any) -> bool:
    """Whether it holds the weights of a layer's experts in one tensor, which is no linear layer."""
    return any(value.ndim == 3 and "expert" in name for name, value in model.named_parameters())


def _wrong_targets(model: Any, cause: str) -> UserError:
    linear = {name.rpartition(".")[2] for name in _default_layers(model)}
    return UserError(
        f"{cause} Choose among {', '.join(sorted(linear))}, or set lora.rank to 0.", "lora.targets"
    )


def _misfit(cause: str) -> UserError:
    return UserError(
        f"The adapter does not fit its base model: {cause}. Check its files, and which model it names as "
        "its base.",
        "model.name",
    )
