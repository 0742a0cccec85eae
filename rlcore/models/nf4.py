"""Holds a model's linear layers in 4-bit NormalFloat (QLoRA, arXiv 2305.14314), on bitsandbytes' kernels.

The weights are those of transformers' `BitsAndBytesConfig` for NF4, but the layer is not bitsandbytes' own.
That one repacks its weight for good when it samples on some CPUs, and keeps it in a parameter that FSDP2
would shard away from its scales. Here both are buffers, which every rank holds whole.
"""

import logging
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from rlcore.models.qlora import has_bitsandbytes, missing_bitsandbytes
from rlcore.models.sizing import NF4_BLOCK
from rlcore.models.towers import decoder_prefix


@cache
def import_bitsandbytes() -> None:
    """Registers its operators. Where `kernels` is installed, it would fetch code from the hub and run it."""
    if not has_bitsandbytes():
        raise missing_bitsandbytes()
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it advises installing that
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import bitsandbytes  # noqa: F401
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
    if mps := sys.modules.get("bitsandbytes.backends.mps.ops"):  # which fetches on first use
        mps._get_kernel = lambda: None  # type: ignore[attr-defined]


class Nf4Linear(torch.nn.Linear):
    """A frozen linear layer in 4.5 bits a weight. No pass keeps the weight in any other form."""

    qweight: Tensor  # two weights a byte. Given this name, peft finds the device without reading `weight`
    scales: Tensor  # of each block, in float32

    def __init__(self, layer: Any) -> None:
        torch.nn.Module.__init__(self)
        self.is_transposed = isinstance(layer, Conv1D)  # in the checkpoint
        weight = layer.weight.detach().T if self.is_transposed else layer.weight.detach()
        self.out_features, self.in_features = weight.shape
        packed, scales = torch.ops.bitsandbytes.quantize_4bit(weight, NF4_BLOCK, "nf4", torch.uint8)
        self.register_buffer("qweight", packed, persistent=False)
        self.register_buffer("scales", scales, persistent=False)
        self.register_parameter("bias", layer.bias)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        """A dequantised copy, for the few layers that read another's weight and do not call it."""
        shape = [self.out_features, self.in_features]
        return _dequantised(self.qweight, self.scales, shape, _compute_dtype(self.qweight))

    @property
    def saved_weight(self) -> Tensor:
        """A dequantised copy, laid out as in the checkpoint."""
        return self.weight.T.contiguous() if self.is_transposed else self.weight

    def forward(self, states: Tensor) -> Tensor:
        states = states.to(_compute_dtype(states))
        output = _Product.apply(states, self.qweight, self.scales, self.out_features)
        return output if self.bias is None else output + self.bias.to(output.dtype)


def quantise(model: Any) -> None:
    """Put the text decoder's linear layers into NF4, and all else into float32.

    It is done on the CPU, so that every device and rank gets the same weights. It goes a layer at a time, so
    a model that is mapped from its files is never in memory whole.
    """
    import_bitsandbytes()
    for name in _quantisable(model):
        model.set_submodule(name, Nf4Linear(model.get_submodule(name)))
    _to_float32(model)


def round_to_nf4(model: Any) -> None:
    """Give an ordinary model, in float32, the weights that `quantise` would compute with."""
    import_bitsandbytes()
    for layer in map(model.get_submodule, _quantisable(model)):
        layer.weight.data = Nf4Linear(layer).saved_weight
    _to_float32(model)


def nf4_layers(model: Any) -> Iterator[tuple[str, Nf4Linear]]:
    return ((name, layer) for name, layer in model.named_modules() if isinstance(layer, Nf4Linear))


def count_parameters(model: Any) -> int:
    return model.num_parameters() + sum(each.in_features * each.out_features for _, each in nf4_layers(model))


def _quantisable(model: Any) -> list[str]:
    """Those that transformers would quantise, less any in a tower or in a classifier's head."""
    kept = HfQuantizer.get_modules_to_not_convert(model, None, model._keep_in_fp32_modules)
    prefix, body = decoder_prefix(model), set(model.base_model.modules())
    return [
        name
        for name, layer in model.named_modules()
        if type(layer) in (torch.nn.Linear, Conv1D)
        and layer in body
        and name.startswith(prefix)
        and should_convert_module(name, kept)
    ]


def _to_float32(model: Any) -> None:
    model.float()
    model.config.dtype = model.config.get_text_config().dtype = torch.float32


def _compute_dtype(tensor: Tensor) -> torch.dtype:
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def _dequantised(packed: Tensor, scales: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    return torch.ops.bitsandbytes.dequantize_4bit.default(packed, scales, NF4_BLOCK, "nf4", shape, dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, packed: Tensor, scales: Tensor, outputs: int) -> Tensor:
        context.save_for_backward(packed, scales)
        context.inputs = states.shape[-1]
        shape = [outputs, context.inputs]
        return torch.ops.bitsandbytes.gemm_4bit.default(states, packed, shape, scales, NF4_BLOCK, "nf4")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        packed, scales = context.saved_tensors
        return _input_gradient(gradient, packed, scales, context.inputs), None, None, None


@torch.library.custom_op("rollscope::nf4_input_gradient", mutates_args=())
def _input_gradient(gradient: Tensor, packed: Tensor, scales: Tensor, inputs: int) -> Tensor:
    """One operator, so that the compiler cannot dequantise in the forward pass and keep the result."""
    return gradient @ _dequantised(packed, scales, [gradient.shape[-1], inputs], gradient.dtype)


_input_gradient.register_fake(
    lambda gradient, _, __, inputs: gradient.new_empty(*gradient.shape[:-1], inputs)
)
