"""Loads a model onto its device."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, GenerationConfig

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.commits import hub_origin
from rlcore.models.device import choose_device
from rlcore.models.hub import find_base
from rlcore.models.linear import tune_linear_layers
from rlcore.models.metadata import is_wrapper, unloadable
from rlcore.models.network import N
from rlcore.models.nf4 import quantise, round_to_nf4
from rlcore.models.policy import Policy
from rlcore.models.qlora import holds_nf4, starts_from_nf4
from rlcore.models.quantised import dequantising, forget_quantisation
from rlcore.models.shortcuts import fit_policy
from rlcore.models.towers import remove_absent_towers, remove_towers
from rlcore.models.trust import pretrained
from rlcore.models.weights import Weights
from rlcore.rundir.finals import lasting_path

_CPU = torch.device("cpu")


def for_short_job(config: RunConfig) -> RunConfig:
    """A sample or a question takes the native engine on one device, which a busy worker may make the CPU."""
    device = "auto" if config.device == "cuda" else config.device
    fast_paths: Any = "off" if config.hardware.fast_paths == "off" else "uncompiled"
    return config.model_copy(
        update={
            "model": config.model.model_copy(update={"device": device}),
            "engine": type(config.engine)(kind="native"),
            "hardware": type(config.hardware)(fast_paths=fast_paths),
        }
    )


def longest_sequence(config: RunConfig) -> int:
    limits = [config.sampling.max_tokens, *(each.max_tokens or 0 for each in config.eval.sets)]
    return max(config.longest_row, config.sampling.max_prompt_tokens + max(limits))


def load_whole(folder: Path, from_nf4: bool = False) -> Any:
    """Load a model in float32 on the CPU, with any towers that it has. An adapter is merged into its base.

    With `from_nf4`, the base first gets the weights that it has in NF4.
    """
    base = find_base(folder)
    model = _read(base, round_to_nf4 if from_nf4 else None)
    if base == folder:
        return model
    from rlcore.models.lora import merge_adapter  # peft takes seconds to import

    return merge_adapter(model, folder)


def load_policy(folder: Path, config: RunConfig, device: torch.device | None = None) -> Policy:
    """Load a whole policy, without towers. It is in float32: in bfloat16, 0.02 plus 1e-6 is 0.02."""
    model = load_whole(folder, starts_from_nf4(config, folder))
    remove_towers(model)
    return _fit(model, config, device)


def load_frozen(folder: Path, config: RunConfig) -> tuple[Policy, Weights]:
    """Load a policy only to sample from. For bfloat16 an adapter stays apart: a sum would round it away."""
    (device, dtype), base = choose_device(config), find_base(folder)
    if starts_from_nf4(config, folder):
        return _load_frozen_in_nf4(folder, base, config, device)
    if base != folder and (dtype != torch.float32 or config.engine.mode == "server"):  # it has its own dtype
        from rlcore.models.lora import attach_plain, narrow_to_decoder

        model = _read(base)
        if adapter := attach_plain(model, folder):
            narrow_to_decoder(model, adapter)
            return place(_fit(model, config, _CPU), device), Weights(model, base, adapter)
        del model
    policy = load_policy(folder, config, _CPU)
    policy.model.requires_grad_(False)
    return place(policy, device), Weights(policy.model, base)


def _load_frozen_in_nf4(
    folder: Path, base: Path, config: RunConfig, device: torch.device
) -> tuple[Policy, Weights]:
    model, adapter = _read(base, quantise), None
    if base == folder:
        remove_towers(model.requires_grad_(False))
    else:
        from rlcore.models.lora import attach_plain, narrow_to_decoder

        if not (adapter := attach_plain(model, folder)):
            raise UserError(
                "This adapter is more than plain LoRA, and cannot be put on a base in NF4. `rollscope merge` "
                "it first, or set this to none.",
                "model.quantize",
            )
        narrow_to_decoder(model, adapter)
    return place(_fit(model, config, _CPU), device), Weights(model, base, adapter)


def load_trainable(folder: Path, config: RunConfig, device: torch.device) -> tuple[Policy, Weights]:
    """Load a policy to train, in float32 on `device`, with the config's adapter if it has one."""
    base = find_base(folder)
    if not config.lora.rank:
        model = load_whole(folder, starts_from_nf4(config, folder))
        towers = remove_towers(model)
        return _fit(model, config, device), Weights(model, base, towers=towers)
    from rlcore.models.lora import add_adapter, continue_adapter, narrow_to_decoder

    model = _read(base, quantise if holds_nf4(config, folder) else None)
    adapter = add_adapter(model, config) if base == folder else continue_adapter(model, folder, config)
    towers = narrow_to_decoder(model, adapter)
    adapter.base_model_name_or_path, adapter.revision = hub_origin(base) or (str(lasting_path(base)), None)
    return _fit(model, config, device), Weights(model, base, adapter, towers)


def _fit(model: Any, config: RunConfig, device: torch.device | None) -> Policy:
    chosen, compute_dtype = choose_device(config)
    return fit_policy(model.to(device or chosen), compute_dtype, longest_sequence(config))


def place(network: N, device: torch.device) -> N:
    """Move it to the device, where weights that are never trained need no more than the compute dtype."""
    for parameter in network.model.parameters():  # not the buffers: rotary frequencies need their precision
        if not parameter.requires_grad:
            parameter.data = parameter.data.to(network.compute_dtype)
    network.model.to(device)
    return network


def eos_ids(model: Any, tokenizer: Any) -> frozenset[int]:
    sources = (model.generation_config, model.config.get_text_config(), tokenizer)
    named = [getattr(source, "eos_token_id", None) for source in sources]
    return frozenset(i for ids in named for i in (ids if isinstance(ids, list) else [ids]) if i is not None)


def read_model(
    folder: Path, dtype: torch.dtype | str, convert: Callable[[Any], None] | None = None
) -> tuple[Any, list[str]]:
    """A checkpoint on its own class and not quantised, and the names of the tensors that its files lack.

    `convert` changes the model as soon as it is read, before anything has copied its weights.
    """
    try:
        config = pretrained(AutoConfig.from_pretrained, folder)
        auto = AutoModelForImageTextToText if is_wrapper(config) else AutoModelForCausalLM
        options = dequantising(config)
        model, report = pretrained(
            auto.from_pretrained, folder, dtype=dtype, output_loading_info=True, **options
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise unloadable(error) from None
    if convert:
        convert(model)
    if options:
        forget_quantisation(model)
    return model, remove_absent_towers(model, report["missing_keys"])


def _read(folder: Path, to_nf4: Callable[[Any], None] | None = None) -> Any:
    # In their own dtype the weights are only mapped from their files, and take no memory of their own.
    model, missing = read_model(folder, "auto" if to_nf4 else torch.float32, to_nf4)
    if missing:
        raise UserError(
            f"The model's files lack {missing[0]}, which would start out random. "
            "Name a whole causal language model.",
            "model.name",
        )
    # The checkpoint's sampling defaults (top_k and so on) must not change what is sampled.
    model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    tune_linear_layers(model)
    return model
