"""The least time that a step could take: its necessary operations, at the machine's best matrix rate."""

import time
from collections.abc import Iterable

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rlcore.config import RunConfig
from rlcore.models.device import choose_device
from rlcore.models.hub import find_model
from rlcore.models.linear import tune_linear_layers
from rlcore.models.tree import PrefixTree
from speed.trial import Sampled, Step


def matrix_rate(config: RunConfig) -> float:
    """Operations a second, at best, in a large linear layer: PyTorch's own or ours, whichever is faster."""
    device, dtype = choose_device(config)
    rows, width = (8192, 8192) if device.type == "cuda" else (2048, 1536)
    states = torch.randn(rows, width, device=device, dtype=dtype)
    layers = [torch.nn.Linear(width, width, bias=False, device=device, dtype=dtype) for _ in range(2)]
    tune_linear_layers(layers[1])

    @torch.no_grad()
    def seconds(layer: torch.nn.Module) -> float:
        began = time.perf_counter()
        layer(states)[0, 0].item()
        return time.perf_counter() - began

    return 2 * rows * width**2 / min(map(seconds, layers * 20))


class Operations:
    """A forward pass over each distinct token; then one forward and backward, unless its group is tied."""

    def __init__(self, config: RunConfig) -> None:
        shape = AutoConfig.from_pretrained(find_model(config.model.name))
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(shape)
        linear = [layer for layer in model.base_model.modules() if isinstance(layer, torch.nn.Linear)]
        self._per_token = 2 * sum(layer.weight.numel() for layer in linear)
        self._per_key = 4 * shape.num_hidden_layers * shape.num_attention_heads * shape.head_dim
        self._per_draw = 2 * model.get_output_embeddings().weight.numel()

    def __call__(self, step: Step) -> int:
        return self._forward(step.groups) + 3 * self._forward(step.untied)

    def _forward(self, groups: Iterable[list[Sampled]]) -> int:
        pairs = [(each.prompt, each.completion) for group in groups for each in group]
        tree = PrefixTree.of([prompt + completion[:-1] for prompt, completion in pairs])
        draws = {
            node
            for (prompt, _), path in zip(pairs, tree.paths, strict=True)
            for node in path[len(prompt) - 1 :]
        }
        keys = sum(tree.depths) + len(tree)
        return self._per_token * len(tree) + self._per_key * keys + self._per_draw * len(draws)
