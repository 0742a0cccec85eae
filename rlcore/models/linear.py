"""Linear layers that multiply through oneDNN on an AMD CPU, where PyTorch's default, MKL, is slower."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# On Intel's, MKL is the faster. The maker decides, not a timing, so that a machine always rounds one way.
_MAKER = "AMD"
_WIDE = "AVX512"  # without it, oneDNN is the faster only with packed weights
_FEWEST_WEIGHTS = 2**16  # below this, the call costs more than it saves
_MOST_PACKED_BYTES = 2 * 1024**3  # the copy is held beside the weights
_USUAL_ROWS = 32


class Linear(torch.nn.Linear):
    packed: Tensor | None = None  # the weight, in the blocks that oneDNN reads fastest

    def forward(self, states: Tensor) -> Tensor:
        if not (self.suits() and states.dtype == torch.float32):
            return super().forward(states)
        if self.packed is not None and not torch.is_grad_enabled():
            return _product(states, self.packed, self.bias)
        if not torch.backends.cpu.get_cpu_capability().startswith(_WIDE):
            return super().forward(states)
        return _Product.apply(states, self.weight, self.bias)

    def suits(self) -> bool:
        weight = self.weight
        return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def use_onednn(model: torch.nn.Module) -> None:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if is_x86 and torch.backends.mkldnn.is_available() and _MAKER in torch.cpu.get_capabilities()["cpu_name"]:
        for layer in model.modules():
            if type(layer) is torch.nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
                layer.__class__ = Linear


@contextmanager
def packed_weights(model: torch.nn.Module) -> Iterator[None]:
    """For many passes of a few tokens each, with no gradient and no change to the weights."""
    layers = [layer for layer in model.modules() if isinstance(layer, Linear) and layer.suits()]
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
