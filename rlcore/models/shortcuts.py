"""Decides at start-up which of our shortcuts give the same numbers as the model's own forward pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from rlcore.errors import UserError
from rlcore.models.attention import IMPLEMENTATION
from rlcore.models.network import N
from rlcore.models.policy import Policy
from rlcore.types import Example

_TOLERANCE = 2e-3  # in log-prob, in float32
_EXAMPLES = [
    Example.completing((5, 6, 7), (8, 9, 10, 11)),
    Example.completing((5, 6, 7), (12, 13, 8, 9)),
    Example.completing((5, 14), (15, 16, 6)),
]


@torch.no_grad()
def fit_policy(model: Any, compute_dtype: torch.dtype, longest: int) -> Policy:
    """The fastest policy that is exact for sequences of up to `longest` tokens."""
    model.eval()  # with dropout, the trainer would score another policy than the one that sampled
    own = Policy(model, unshared_because="it computes its logits in a way of its own", separate_head=False)
    expected = torch.cat([own.logprobs([example], 1.0)[0] for example in _EXAMPLES])
    _require_causal(own, expected)
    policy = replace(own, separate_head=True)

    def agrees(tried: Policy) -> bool:
        return bool((tried.logprobs(_EXAMPLES, 1.0)[0] - expected).abs().max() <= _TOLERANCE)

    fitted = own if _mismatch(policy, agrees) else try_tree(policy, longest, agrees)
    return replace(fitted, compute_dtype=compute_dtype)


def try_tree(network: N, longest: int, agrees: Callable[[N], bool]) -> N:
    """On the prefix tree if it then `agrees` with the model's own forward pass; otherwise saying why not."""
    model = network.model
    reason = _misfit(model, longest)
    if reason is None:
        original = model.config._attn_implementation
        model.set_attn_implementation(IMPLEMENTATION)
        if reason := _mismatch(replace(network, unshared_because=None), agrees):
            model.set_attn_implementation(original)
    return replace(network, unshared_because=reason)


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
    window = getattr(config, "sliding_window", None)
    if layer_types - {"full_attention", "sliding_attention"}:
        return "it has layers other than full attention"
    if window and window < longest and layer_types != {"full_attention"}:
        return f"its sliding window of {window:,} tokens is shorter than the longest text allowed"
    if not model.is_backend_compatible():
        return "its attention cannot be replaced"
    return None


def _mismatch(network: N, agrees: Callable[[N], bool]) -> str | None:
    try:
        return None if agrees(network) else "it gives other numbers on a tree"
    except NotImplementedError as error:
        return str(error)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        return f"it does not run on a tree ({type(error).__name__}: {error})"
