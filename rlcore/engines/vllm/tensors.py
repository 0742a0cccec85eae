"""A model's weights under the names that vLLM loads, which are those of its checkpoint."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from rlcore.models.weights import Weights

_FILE_BYTES = 2 * 1024**3


def checkpoint_tensors(weights: Weights) -> Iterator[tuple[str, Tensor]]:
    """Each tensor by name. A tied output layer is included, or vLLM on a CPU would keep the old one."""
    # In memory, transformers renames tensors, and fuses or splits some of a layer's, such as its experts.
    for _, layer in groupby(weights.tensors(), key=lambda item: re.findall(r"^.*?\.\d+\.|^.*", item[0])):
        yield from revert_weight_conversion(weights.model, dict(layer)).items()


def write_tensors(weights: Weights, folder: Path, dtype: torch.dtype) -> None:
    """Write the weights as safetensors files, holding one file's worth at a time."""
    held: dict[str, Tensor] = {}
    size = 0
    for number, (name, tensor) in enumerate(checkpoint_tensors(weights)):
        if size >= _FILE_BYTES:
            save_file(held, folder / f"model-{number:06}.safetensors")
            held, size = {}, 0
        # vLLM keeps some vectors in float32 whatever its dtype, such as a router's bias.
        kind = dtype if tensor.is_floating_point() and tensor.ndim > 1 else tensor.dtype
        held[name] = tensor.to(kind).to("cpu", copy=True).contiguous()
        size += held[name].nbytes
    save_file(held, folder / "model.safetensors")
