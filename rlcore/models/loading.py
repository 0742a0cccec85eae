"""Loads a model onto its device."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, GenerationConfig

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.commits import hub_origin
from rlcore.models.device import choose_device
from rlcore.models.hub import find_base
from rlcore.models.linear import use_onednn
from rlcore.models.metadata import unloadable
from rlcore.models.network import N
from rlcore.models.policy import Policy
from rlcore.models.shortcuts import fit_policy
from rlcore.models.trust import pretrained
from rlcore.models.weights import Weights


def for_short_job(config: RunConfig) -> RunConfig:
    """A sample or a question takes the native engine on one device, which a busy worker may make the CPU."""
    device = "auto" if config.device == "cuda" else config.device
    return config.model_copy(
        update={
            "model": config.model.model_copy(update={"device": device}),
            "engine": type(config.engine)(kind="native"),
            "hardware": type(config.hardware)(),
        }
    )


def longest_sequence(config: RunConfig) -> int:
    limits = [config.sampling.max_tokens, *(each.max_tokens or 0 for each in config.eval.sets)]
    return config.sampling.max_prompt_tokens + max(limits)


def load_whole(folder: Path) -> Any:
    """Load a model in float32 on the CPU. An adapter is merged into its base."""
    base = find_base(folder)
    model = _read(base)
    if base == folder:
        return model
    from rlcore.models.lora import merge_adapter  # peft takes seconds to import

    return merge_adapter(model, folder)


def load_policy(folder: Path, config: RunConfig, device: torch.device | None = None) -> Policy:
    """Load a policy to train in full. It is in float32: in bfloat16, 0.02 plus a step of 1e-6 is 0.02."""
    chosen, compute_dtype = choose_device(config)
    return fit_policy(load_whole(folder).to(device or chosen), compute_dtype, longest_sequence(config))


def load_frozen(folder: Path, config: RunConfig) -> tuple[Policy, Weights]:
    """Load a policy only to sample from. In bfloat16 an adapter stays apart: a sum would round it away."""
    (device, dtype), base = choose_device(config), find_base(folder)
    if base != folder and dtype != torch.float32:
        from rlcore.models.lora import attach_plain

        policy = load_policy(base, config, torch.device("cpu"))
        if adapter := attach_plain(policy.model, folder):
            return place(policy, device), Weights(policy.model, base, adapter)
        del policy
    policy = load_policy(folder, config, torch.device("cpu"))
    policy.model.requires_grad_(False)
    return place(policy, device), Weights(policy.model, base)


def load_trainable(folder: Path, config: RunConfig, device: torch.device) -> tuple[Policy, Weights]:
    """Load a policy to train, in float32 on `device`, with the config's adapter if it has one."""
    base = find_base(folder)
    if not config.lora.rank:
        policy = load_policy(folder, config, device)
        return policy, Weights(policy.model, base)
    from rlcore.models.lora import add_adapter, continue_adapter

    policy = load_policy(base, config, device)
    model = policy.model
    adapter = add_adapter(model, config) if base == folder else continue_adapter(model, folder, config)
    adapter.base_model_name_or_path, adapter.revision = hub_origin(base) or (
        adapter.base_model_name_or_path,
        None,
    )
    return policy, Weights(model, base, adapter)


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


def _read(folder: Path) -> Any:
    try:
        model, report = pretrained(
            AutoModelForCausalLM.from_pretrained, folder, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise unloadable(error) from None
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The model's files lack {missing[0]}, which would start out random. "
            "Name a whole causal language model.",
            "model.name",
        )
    # The checkpoint's sampling defaults (top_k and so on) must not change what is sampled.
    model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    use_onednn(model)
    return model
