"""Linear layers for where PyTorch's default product, MKL's, is slow on a CPU.

On AMD that is everywhere, and they go through oneDNN. On Intel it is only for a decoding step's few rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# The maker decides, not a timing, so that a machine always rounds one way.
_WIDE = "AVX512"  # without it, oneDNN is the faster only with packed weights
_FEWEST_WEIGHTS = 2**16  # below this, the call costs more than it saves
_MOST_PACKED_BYTES = 2 * 1024**3  # the copy is held beside the weights
_USUAL_ROWS = 32
_FEW_ROWS = range(4, 49)  # MKL on AVX-512 multiplies these up to twice as fast with the weight on the left


class Linear(torch.nn.Linear):
    packed: Tensor | None = None  # the weight, in the blocks that oneDNN reads fastest

    def forward(self, states: Tensor) -> Tensor:
        if not _suits(self.weight, states):
            return super().forward(states)
        if self.packed is not None and not torch.is_grad_enabled():
            return _product(states, self.packed, self.bias)
        if not torch.backends.cpu.get_cpu_capability().startswith(_WIDE):
            return super().forward(states)
        return _Product.apply(states, self.weight, self.bias)


class FewRowsLinear(torch.nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        is_few = _suits(self.weight, states) and states.shape[:-1].numel() in _FEW_ROWS
        if not (is_few and torch.is_inference_mode_enabled()):  # a policy and its reference must round alike
            return super().forward(states)
        product = (self.weight @ states.flatten(0, -2).T).T.contiguous().view(*states.shape[:-1], -1)
        return product if self.bias is None else product.add_(self.bias)


def tune_linear_layers(model: torch.nn.Module) -> None:
    if not (capability := torch.backends.cpu.get_cpu_capability()).startswith("AVX"):
        return
    is_amd = "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    if torch.backends.mkldnn.is_available() if is_amd else capability.startswith(_WIDE):
        for layer in model.modules():
            if type(layer) is torch.nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
                layer.__class__ = Linear if is_amd else FewRowsLinear


def _suits(*tensors: Tensor) -> bool:
    is_plain = all(each.is_cpu and each.dtype == torch.float32 for each in tensors)
    return is_plain and not torch.is_autocast_enabled("cpu")


@contextmanager
def packed_weights(model: torch.nn.Module) -> Iterator[None]:
    """For many passes of a few tokens each, with no gradient and no change to the weights."""
    layers = [layer for layer in model.modules() if isinstance(layer, Linear) and _suits(layer.weight)]
    room = _MOST_PACKED_BYTES
    try:
        for layer in layers:
            if (room := room - layer.weight.nbytes) >= 0:
                layer.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
        yield
    finally:
        for layer in layers:
            layer.packed = None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(states if context.needs_input_grad[1] else None, weight)
        return _product(states, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (states, weight), wanted = context.saved_tensors, context.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(rows.T, states.reshape(len(rows), -1).T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


def _product(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
