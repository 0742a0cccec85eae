"""The trainer's weights as others take them: engines, snapshots and the final model.

When the model is sharded, every rank must make the same call, and read what it returns to the end.
"""

import shutil
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from rlcore.models.adapters import ADAPTER_WEIGHTS
from rlcore.models.nf4 import Nf4Linear, nf4_layers
from rlcore.models.qlora import record_nf4

if TYPE_CHECKING:
    from peft import LoraConfig

# With the tokenizer's, these make a wrapper's processor. vLLM reads them even to serve text.
_PROCESSOR_FILES = ("*processor_config.json", "audio_tokenizer_config.json")


@dataclass(frozen=True)
class Weights:
    model: Any
    base: Path  # the folder of the whole model that it was loaded from; never an adapter's
    adapter: "LoraConfig | None" = None  # with one, the other weights are those in `base` for good
    # What the model or its adapter had in the towers that were removed. It stays on the CPU, to be saved.
    towers: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """One whole tensor at a time: the model's `state_dict`, or the adapter's as peft saves it."""
        if not self.adapter:
            yield from ((name, whole(value)) for name, value in self.model.state_dict().items())
            return
        for name, value in self.trained.items():
            yield _as_peft_saves(name), whole(value.detach())

    def save(self, folder: Path | None) -> None:
        """The model without its tokenizer, or the adapter. One rank names a folder; the others only help."""
        state = {name: value.cpu() for name, value in self.tensors() if folder}
        if folder and self.adapter:
            self.adapter.save_pretrained(str(folder))
            state |= {_as_peft_saves(name): value for name, value in self.towers.items()}
            save_file(state, folder / ADAPTER_WEIGHTS, metadata={"format": "pt"})
        elif folder:
            # Gathered one by one, tied weights have become copies, which transformers would save twice.
            first: dict[int, str] = {}
            for name, value in self.model.named_parameters(remove_duplicate=False):
                if name in state:
                    state[name] = state[first.setdefault(id(value), name)]
            self.model.save_pretrained(folder, state_dict={**state, **self.towers})
            copy_processor(self.base, folder)
        if folder and any(nf4_layers(self.model)):
            record_nf4(folder)


class MergedWeights(Weights):
    """Of a model that trains an adapter, and is saved whole. The sum is made in a copy, in float32."""

    def save(self, folder: Path | None) -> None:
        super().save(folder)
        if folder:  # transformers takes the dtype from the frozen base, and would load it in that
            config = deepcopy(self.model.config)
            config.dtype, config.merged_adapter = torch.float32, True
            config.save_pretrained(folder)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        dequantised = ((f"{name}.weight", layer.saved_weight) for name, layer in nf4_layers(self.model))
        for name, value in chain(self.model.state_dict().items(), dequantised):
            if ".lora_" in name:
                continue
            value = whole(value).float() if value.is_floating_point() else value
            if name.endswith(".base_layer.weight"):
                layer = self.model.get_submodule(name.removesuffix(".base_layer.weight"))
                first, second = (
                    whole(factor["default"].weight.detach()) for factor in (layer.lora_A, layer.lora_B)
                )
                change = layer.scaling["default"] * second @ first
                is_transposed = layer.fan_in_fan_out or getattr(layer.base_layer, "is_transposed", False)
                value = value + (change.T if is_transposed else change)
            yield name.replace(".base_layer.", "."), value

    def unmerged(self, start: Weights, frozen_dtype: torch.dtype) -> dict[str, Tensor]:
        """The trained tensors that turn `start` into this model, which was saved from it and loaded again.

        Each layer differs from its base by a matrix of the adapter's rank, which factors again without loss.
        """
        trained: dict[str, Tensor] = dict(self.trained)
        for name in (key.partition(".lora_A.")[0] for key in self.trained if ".lora_A." in key):
            layer, base = self.model.get_submodule(name), start.model.get_submodule(name).base_layer
            frozen = base.saved_weight if isinstance(base, Nf4Linear) else base.weight.to(frozen_dtype)
            change = (layer.base_layer.weight - frozen).detach() / layer.scaling["default"]
            change = change.T if layer.fan_in_fan_out else change
            first = layer.lora_A["default"].weight.detach()  # random, and of a new adapter's size
            rows = first
            for _ in range(3):  # subspace iteration, from which the rounding of the sum soon drops out
                rows = torch.linalg.qr(change.T @ torch.linalg.qr(change @ rows.T).Q).Q.T
            size = first.norm(dim=1).mean()
            # A layer that is narrower than the rank has rows to spare, and those go on adding nothing.
            second = torch.zeros_like(layer.lora_B["default"].weight)
            first[: len(rows)], second[:, : len(rows)] = rows * size, change @ rows.T / size
            trained |= {f"{name}.lora_A.default.weight": first, f"{name}.lora_B.default.weight": second}
        return trained


def copy_processor(base: Path, folder: Path) -> None:
    for pattern in _PROCESSOR_FILES:
        for file in base.glob(pattern):
            shutil.copyfile(file, folder / file.name)


def _as_peft_saves(name: str) -> str:
    return f"base_model.model.{name.replace('.default.', '.')}"


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def shard(tensor: Tensor) -> Tensor:
    """This rank's part. Writing to it changes the tensor."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor.detach()  # type: ignore[attr-defined]


_BIT = 1 << 20  # of a float32: about 9% of its value, which survives rounding to bfloat16
_NOISE = 0.15  # of the size of the adapted layer's own weights


class Perturbation:
    """Changes the weights that an engine is sent for a moment, and puts them back bit for bit."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self._times = weights, 0
        self._kept: dict[str, Tensor] = {}

    def set(self, on: bool) -> None:
        """Turning it on again doubles the change to an adapter."""
        if self._weights.adapter:
            self._restore_adapter()
            if on:
                self._shake_adapter(_NOISE * 2**self._times)
        elif on != bool(self._times):
            self._flip_bits()
        self._times = self._times + 1 if on else 0

    def _flip_bits(self) -> None:
        """Its own inverse, so a large model needs no copy. A model that is only evaluated is all frozen."""
        for value in self._weights.trained.values() or self._weights.model.parameters():
            if value.dtype == torch.bfloat16:  # which is the upper half of a float32
                shard(value).view(torch.int16).bitwise_xor_(_BIT >> 16)
            else:
                shard(value).view(torch.int32).bitwise_xor_(_BIT)

    def _shake_adapter(self, noise: float) -> None:
        """A new adapter's second factor is zero, which no flipped bit would move."""
        random = torch.Generator().manual_seed(0)
        for name, value in self._weights.trained.items():
            if ".lora_B." in name and (own := shard(value)).numel():
                self._kept[name] = own.clone()
                layer = self._weights.model.get_submodule(name.partition(".lora_B.")[0])
                # What a unit of noise in this factor comes to in the layer's weight.
                gain = layer.scaling["default"] * (value.shape[1] / (3 * layer.in_features)) ** 0.5
                size = shard(layer.base_layer.weight).float().square().mean().sqrt().nan_to_num()
                own.add_(torch.randn(own.shape, generator=random).to(own) * (noise * size / gain))

    def _restore_adapter(self) -> None:
        trained = self._weights.trained
        while self._kept:
            name, kept = self._kept.popitem()
            shard(trained[name]).copy_(kept)
