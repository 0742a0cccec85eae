"""Changes the trained weights for a moment, and puts them back bit for bit."""

import torch
from torch import Tensor

from rlcore.models.weights import Weights, shard

_BIT = 1 << 20  # of a float32: about 9% of its value, which survives rounding to bfloat16
_NOISE = 0.15  # of the size of the adapted layer's own weights


class Perturbation:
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
