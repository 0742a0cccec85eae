"""The trainer's weights as others take them: engines, snapshots and the final model.

When the model is sharded, every rank must make the same call, and read what it returns to the end.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from rlcore.models.adapters import ADAPTER_WEIGHTS

if TYPE_CHECKING:
    from peft import LoraConfig


@dataclass(frozen=True)
class Weights:
    model: Any
    base: Path  # the folder of the whole model that it was loaded from; never an adapter's
    adapter: "LoraConfig | None" = None  # with one, the other weights are those in `base` for good

    @property
    def trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """One whole tensor at a time: the model's `state_dict`, or the adapter's as peft saves it."""
        if not self.adapter:
            yield from ((name, whole(value)) for name, value in self.model.state_dict().items())
            return
        for name, value in self.trained.items():
            yield f"base_model.model.{name.replace('.default.', '.')}", whole(value.detach())

    def save(self, folder: Path | None) -> None:
        """The model without its tokenizer, or the adapter. One rank names a folder; the others only help."""
        state = {name: value.cpu() for name, value in self.tensors() if folder}
        if folder and self.adapter:
            self.adapter.save_pretrained(str(folder))
            save_file(state, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
        elif folder:
            # Gathered one by one, tied weights have become copies, which transformers would save twice.
            first: dict[int, str] = {}
            for name, value in self.model.named_parameters(remove_duplicate=False):
                if name in state:
                    state[name] = state[first.setdefault(id(value), name)]
            self.model.save_pretrained(folder, state_dict=state)


class MergedWeights(Weights):
    """Of a model that trains an adapter, and is saved whole. The sum is made in a copy, in float32."""

    def save(self, folder: Path | None) -> None:
        super().save(folder)
        if folder:  # transformers takes the dtype from the frozen base, and would load it in that
            config = deepcopy(self.model.config)
            config.dtype, config.merged_adapter = torch.float32, True
            config.save_pretrained(folder)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        for name, value in self.model.state_dict().items():
            if ".lora_" in name:
                continue
            value = whole(value).float() if value.is_floating_point() else value
            if name.endswith(".base_layer.weight"):
                layer = self.model.get_submodule(name.removesuffix(".base_layer.weight"))
                first, second = (
                    whole(factor["default"].weight.detach()) for factor in (layer.lora_A, layer.lora_B)
                )
                change = layer.scaling["default"] * second @ first
                value = value + (change.T if layer.fan_in_fan_out else change)
            yield name.replace(".base_layer.", "."), value


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def shard(tensor: Tensor) -> Tensor:
    """This rank's part. Writing to it changes the tensor."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor.detach()  # type: ignore[attr-defined]
