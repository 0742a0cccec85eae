"""What a policy and a reward model have in common: a transformers model, and its repeated layers."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import torch
import torch._functorch.config
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from rlcore.models import flash
from rlcore.models.attention import TreeLayout
from rlcore.models.layout import CURRENT, Heads, Layout
from rlcore.models.patches import patch_transformers
from rlcore.models.recurrent import Mixer
from rlcore.models.tree import PrefixTree
from rlcore.models.trunk import Trunk

FLASH, FUSED_LOGPROBS, COMPILED = "flash attention", "fused log-probs", "compiled layers"

patch_transformers()


@dataclass(frozen=True)
class Network:
    model: Any
    compute_dtype: torch.dtype = torch.float32
    unshared_because: str | None = None  # why the prefix tree does not fit this model
    # Calls a function that uses the model's parts, not its forward pass. A sharded model gathers them first.
    inside: Callable[[Callable[[], Any]], Any] = operator.call
    heads: tuple[Heads, ...] = ()  # of each attention layer, in order, on the prefix tree
    # Each fast path that was considered: None if it is taken, and otherwise why not.
    fast_paths: Mapping[str, str | None] = field(default_factory=dict)
    trunk: Trunk | None = None  # while the trainer has one

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def shares_prefixes(self) -> bool:
        return self.unshared_because is None

    @property
    def mixers(self) -> list[Mixer]:
        """Its recurrent layers."""
        return [module.forward for module in self.model.modules() if isinstance(module.forward, Mixer)]

    @property
    def computes_tokens_once(self) -> bool:
        """Whether every layer does. A mixer that cannot go on from a state reads each sequence whole."""
        return self.shares_prefixes and all(mixer.continues for mixer in self.mixers)

    def takes(self, fast_path: str) -> bool:
        return self.fast_paths.get(fast_path, "") is None

    def autocast(self) -> AbstractContextManager[Any]:
        if self.compute_dtype == torch.float32:
            return nullcontext()
        # A pass uses a weight once, so the cache would only hold a second copy of the model.
        return torch.autocast(self.device.type, self.compute_dtype, cache_enabled=False)

    def tensor(self, values: Sequence[Any] | Tensor) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def hidden(
        self, tokens: Sequence[int] | Tensor, positions: Sequence[int] | Tensor, layout: Layout
    ) -> Tensor:
        """The last hidden states [tokens, width] of tokens that see each other as `layout` says."""
        before = CURRENT.set(layout)
        try:
            return self.model.base_model(
                input_ids=self.tensor(tokens)[None],
                position_ids=self.tensor(positions)[None],
                use_cache=False,
                tree_layout=layout,
            )[0][0]
        finally:
            CURRENT.reset(before)

    def with_trunk(self) -> Self:
        """The same network with a `Trunk`, if its layers can go on from one."""
        if not self.shares_prefixes or self.mixers or self.takes(FLASH):
            return self

        def hidden(tokens: Sequence[int], positions: Sequence[int], layout: Layout) -> Tensor:
            with self.autocast():
                return self.hidden(tokens, positions, layout)

        return replace(self, trunk=Trunk(hidden, self.device))

    def tree_states(self, tree: PrefixTree) -> Tensor:
        """The last hidden states [nodes, width]."""
        if self.trunk:
            return self.trunk.states(tree)
        if self.takes(FLASH) and flash.suits(tree):
            layout: Layout = flash.ChainLayout(tree, self.device, self.takes(COMPILED))
        else:
            layout = TreeLayout(tree, self.device)
        return self.hidden(tree.tokens, tree.depths, layout)


N = TypeVar("N", bound=Network)


def layers_of(model: Any) -> list[torch.nn.Module]:
    named = model._no_split_modules or ()
    blocks = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, GradientCheckpointingLayer) or type(module).__name__ in named
    }
    return [
        block for name, block in blocks.items() if not any(name.startswith(f"{outer}.") for outer in blocks)
    ]


class Checkpointing:
    """Gradient checkpointing of a model's layers, while `on`. transformers' switch would add dropout."""

    def __init__(self, model: Any) -> None:
        self.on, layers = False, layers_of(model)
        self.is_possible = bool(layers)
        for layer in layers:
            layer.forward = partial(self._forward, layer.forward)

    def _forward(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (self.on and torch.is_grad_enabled()):
            return forward(*args, **kwargs)
        # The pass's layout must be current again when the layer is recomputed.
        in_context = partial(copy_context().run, forward, **kwargs)
        return checkpoint(in_context, *args, use_reentrant=False, preserve_rng_state=False)


def compile_layers(model: Any) -> None:
    """Have passes whose layout asks for it go through compiled layers. Those of a class share their code."""
    torch._dynamo.config.specialize_float = True  # scales and epsilons never change
    # A class is compiled for sampling and for training, with and without a window or a gradient.
    torch._dynamo.config.recompile_limit = 32
    # A backward pass that cannot be compiled then fails with its forward pass, which can still fall back.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    layers = layers_of(model)
    compiled = {type(layer): torch.compile(type(layer).forward, dynamic=True) for layer in layers}
    for layer in layers:
        layer.forward = partial(_eager_or_compiled, layer.forward, partial(compiled[type(layer)], layer))


def _eager_or_compiled(
    eager: Callable[..., Any], compiled: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    layout = CURRENT.get()
    return (compiled if layout and layout.compiled else eager)(*args, **kwargs)
