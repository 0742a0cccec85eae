"""Takes the vision and audio towers out of a model that wraps a text decoder.

The model keeps its own class, and so the names that transformers, peft and vLLM know its tensors by.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from rlcore.models.metadata import is_wrapper


def tower_names(model: Any) -> list[str]:
    """The parts of a wrapper that text never passes through, as in "model.visual". Other models have none."""
    if not is_wrapper(model.config):
        return []
    body, used = model.base_model, set()
    hooks = [part.register_forward_pre_hook(lambda part, _: used.add(part)) for part in body.modules()]
    with torch.no_grad():
        body(input_ids=torch.tensor([[5, 6]], device=model.device), use_cache=False)
    for hook in hooks:
        hook.remove()
    prefix = "" if body is model else f"{model.base_model_prefix}."
    return [prefix + name for name, part in body.named_children() if used.isdisjoint(part.modules())]


def remove_towers(model: Any, names: list[str] | None = None) -> dict[str, Tensor]:
    """Remove these towers, or all. Returns their tensors, in bfloat16 wherever that loses nothing."""
    tensors: dict[str, Tensor] = {}
    for name in tower_names(model) if names is None else names:
        tower = model.get_submodule(name)
        tensors |= tower.state_dict(prefix=f"{name}.")
        # An empty shell stays, since transformers warns of a part of the config that has no model.
        for held in (tower._modules, tower._parameters, tower._buffers):
            held.clear()
    return {name: _compact(value) for name, value in tensors.items()}


def remove_absent_towers(model: Any, missing: Collection[str]) -> list[str]:
    """Remove the towers that the files lack, which would be saved as noise. Returns what else it lacks."""
    if not missing:
        return []
    absent = [name for name in tower_names(model) if any(key.startswith(f"{name}.") for key in missing)]
    return sorted(set(missing) - remove_towers(model, absent).keys())


def decoder_prefix(model: Any) -> str:
    """What the names of a wrapper's text decoder start with. It is empty for any other model."""
    if not is_wrapper(model.config):
        return ""
    decoder = model.get_decoder()
    return next(f"{name}." for name, module in model.named_modules() if module is decoder).lstrip(".")


def as_in_wrapper(model: Any, name: str) -> str:
    """A name from the text-only class, such as Qwen3_5ForCausalLM's "model.norm", as the model has it."""
    head, _, rest = name.partition(".")
    if head != model.base_model_prefix or not is_wrapper(model.config):
        return name
    return name if hasattr(model.base_model, rest.partition(".")[0]) else decoder_prefix(model) + rest


def _compact(value: Tensor) -> Tensor:
    is_exact = value.dtype == torch.float32 and torch.equal(value.bfloat16().float(), value)
    return value.bfloat16() if is_exact else value
