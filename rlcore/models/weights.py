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


_BIT = 1 << 20  # of a float32: about 9% of its value, which survives rounding to bfloat16
_NOISE = 0.15  # of the size of the adapted layer's own weights


class Perturbation:
    """Changes the trained weights for a moment, and puts them back bit for bit."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._on = weights, False
        self._kept: dict[str, Tensor] = {}

    def set(self, on: bool) -> None:
        if on != self._on:
            self._on = on
            (self._shake_adapter if self._weights.adapter else self._flip_bits)()

    def _flip_bits(self) -> None:
        """Its own inverse, so a large model needs no copy."""
        for value in self._weights.trained.values():
            shard(value).view(torch.int32).bitwise_xor_(_BIT)

    def _shake_adapter(self) -> None:
        """A new adapter's second factor is zero, which no flipped bit would move."""
        random = torch.Generator().manual_seed(0)
        for name, value in self._weights.trained.items():
            own = shard(value)
            if not self._on:
                own.copy_(self._kept.pop(name))
                continue
            self._kept[name] = own.clone()
            if ".lora_B." in name and own.numel():
                layer = self._weights.model.get_submodule(name.partition(".lora_B.")[0])
                # What a unit of noise in this factor comes to in the layer's weight.
                gain = layer.scaling["default"] * (value.shape[1] / (3 * layer.in_features)) ** 0.5
                size = shard(layer.base_layer.weight).float().square().mean().sqrt().nan_to_num()
                own.add_(torch.randn(own.shape, generator=random).to(own) * (_NOISE * size / gain))
