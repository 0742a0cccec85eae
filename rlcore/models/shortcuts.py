"""Decides at start-up which of our shortcuts give the same numbers as the model's own forward pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlcore.errors import UserError
from rlcore.models.attention import IMPLEMENTATION, TreeLayout
from rlcore.models.layout import Attention, Heads
from rlcore.models.network import N
from rlcore.models.policy import Policy
from rlcore.models.recurrent import Mixer, install_mixers
from rlcore.models.tree import PrefixTree
from rlcore.types import Example

_TOLERANCE = 2e-3  # in log-prob, in float32
_ATTENDING = ("full_attention", "sliding_attention", "chunked_attention", "hybrid")
_LAYER_TYPES = (*_ATTENDING, "linear_attention", "conv", "mlp", "moe")
_EXAMPLES = [
    Example.completing((5, 6, 7), (8, 9, 10, 11)),
    Example.completing((5, 6, 7), (12, 13, 8, 9)),
    Example.completing((5, 14), (15, 16, 6)),
]


@torch.no_grad()
def fit_policy(model: Any, compute_dtype: torch.dtype, longest: int) -> Policy:
    """The fastest policy that is exact for sequences of up to `longest` tokens."""
    model.eval()  # with dropout, the trainer would score another policy than the one that sampled
    honour_softcap(model)
    own = Policy(model, unshared_because="it computes its logits in a way of its own", separate_head=False)
    expected = torch.cat([own.logprobs([example], 1.0)[0] for example in _EXAMPLES])
    _require_causal(own, expected)
    policy = replace(own, separate_head=True)

    def agrees(tried: Policy) -> bool:
        return bool((tried.logprobs(_EXAMPLES, 1.0)[0] - expected).abs().max() <= _TOLERANCE)

    fitted = own if _mismatch(policy, agrees) else try_tree(policy, longest, agrees)
    return replace(fitted, compute_dtype=compute_dtype)


def honour_softcap(model: Any) -> None:
    """Have the model's own forward pass cap its attention scores, which transformers' default leaves out."""
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")


def try_tree(network: N, longest: int, agrees: Callable[[N], bool]) -> N:
    """On the prefix tree if it then `agrees` with the model's own forward pass; otherwise saying why not."""
    model = network.model
    if reason := _misfit(model, longest):
        return replace(network, unshared_because=reason)
    original = model.config._attn_implementation
    model.set_attn_implementation(IMPLEMENTATION)
    install_mixers(model)
    survey = _Survey(network.device)

    def surveyed(tried: N) -> bool:
        tried.hidden(survey.tokens, range(len(survey.tokens)), survey)
        _require_windows(model.config.get_text_config(), survey.heads, longest)
        return agrees(tried)

    if reason := _mismatch(replace(network, unshared_because=None), surveyed):
        model.set_attn_implementation(original)
    return replace(network, unshared_because=reason, heads=() if reason else tuple(survey.heads))


class _Survey(TreeLayout):
    """A pass over one sequence, which notes each attention layer's shape and examines each mixer."""

    tokens = tuple(range(5, 13))

    def __init__(self, device: torch.device) -> None:
        super().__init__(PrefixTree.of([self.tokens]), device)
        self.heads: list[Heads] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        self.heads.append(Heads.of(query, key, value, attention))
        return super().attend(query, key, value, attention)

    def mix(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        mixer.examine(hidden)
        return mixer.run(hidden[None])[0][0]


def _require_causal(policy: Policy, expected: torch.Tensor) -> None:
    if not expected.isfinite().all():
        raise UserError(
            "The model's output is not finite, so its weights are damaged. Name another.", "model.name"
        )
    shorter, _ = policy.logprobs([Example.completing((5, 6, 7), (8,))], 1.0)
    if (shorter[0] - expected[0]).abs() > _TOLERANCE:
        raise UserError(
            "The model's tokens see the ones after them, so it is not a causal language model. "
            "Name one that continues text.",
            "model.name",
        )


def _misfit(model: Any, longest: int) -> str | None:
    """What a short probe could miss, or the model could not run at all."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if unknown := sorted(layer_types - set(_LAYER_TYPES)):
        return f"it has layers of the type {unknown[0]}"
    if "chunked_attention" in layer_types and config.attention_chunk_size < longest:
        return f"it attends in chunks of {config.attention_chunk_size:,} tokens, and texts may be longer"
    if not model._can_set_attn_implementation():
        return "its attention cannot be replaced"
    return None


def _require_windows(config: Any, heads: list[Heads], longest: int) -> None:
    """Some models keep their sliding window in the mask alone, and the probe is too short to reach it."""
    window = getattr(config, "sliding_window", None)
    types = [each for each in getattr(config, "layer_types", None) or () if each in _ATTENDING]
    expected = [window if each == "sliding_attention" else None for each in types] or [window] * len(heads)

    def reached(windows: list[int | None]) -> list[tuple[int, int]]:
        return [(layer, each) for layer, each in enumerate(windows) if each and each < longest]

    if reached(expected) != reached([each.window for each in heads]):
        raise NotImplementedError("its attention layers do not say which of them have a sliding window")


def _mismatch(network: N, agrees: Callable[[N], bool]) -> str | None:
    try:
        return None if agrees(network) else "it gives other numbers on a tree"
    except NotImplementedError as error:
        return str(error)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        return f"it does not run on a tree ({type(error).__name__}: {error})"
