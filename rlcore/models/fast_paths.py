"""Tries the update's fast paths on a GPU, and takes each one that agrees with the plain path."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from rlcore.config import RunConfig
from rlcore.models import flash
from rlcore.models.attention import TreeLayout
from rlcore.models.layout import Attention, Heads, Layout
from rlcore.models.network import COMPILED, FLASH, FUSED_LOGPROBS, N, Network, compile_layers
from rlcore.models.nucleus import score_in_nucleus
from rlcore.models.policy import Policy
from rlcore.models.tree import PrefixTree
from rlcore.system.compiler import missing_compiler
from rlcore.types import ALL_TOKENS, Nucleus

TURNED_OFF = "hardware.fast_paths is off."
# Compiling takes a minute or two, and saves a few milliseconds on each token of a step's longest completion.
_TOKENS_THAT_REPAY_COMPILING = 50_000
# As a share of the result's size. Rounding in bfloat16 gives a tenth of the first; a fault gives about 1.
_ONE_OPERATION, _WHOLE_MODEL = 0.05, 0.25
_STEM = tuple(range(5, 45))
_TREE = PrefixTree.of([(*_STEM, *range(50, 90)), (*_STEM, *range(60, 83)), (*_STEM[:9], 7), (9, 8, 7)])


class Unfit(Exception):
    """A fast path cannot be taken, for the reason given."""


def why_not(trial: Callable[[], None]) -> str | None:
    """None if the trial passes. Whatever a compiler or a driver raises is a reason to take the plain path."""
    try:
        trial()
    except Unfit as reason:
        return str(reason)
    except Exception as error:
        said = next(filter(None, map(str.strip, str(error).splitlines())), "")[:200].rstrip(".")
        return f"It failed at start-up ({type(error).__name__}: {said})."
    return None


def require_triton() -> None:
    if missing := missing_compiler():
        raise Unfit(missing)


def require_compiling(config: RunConfig) -> None:
    wanted = config.hardware.fast_paths
    if wanted == "uncompiled":
        raise Unfit("hardware.fast_paths is uncompiled.")
    if wanted == "auto" and config.steps * config.sampling.max_tokens < _TOKENS_THAT_REPAY_COMPILING:
        raise Unfit("The run is too short to repay compiling.")


def compile_and_try(network: Network, trial: Callable[[], None]) -> None:
    """Compile the layers. The trial must succeed; if a later shape fails to compile, it runs uncompiled."""
    require_triton()
    if torch._dynamo.config.disable:
        raise Unfit("TORCH_COMPILE_DISABLE is set.")
    compile_layers(network.model)
    with torch._dynamo.config.patch(suppress_errors=False):
        trial()
    torch._dynamo.config.suppress_errors = True


def with_fast_paths(network: N, config: RunConfig, is_sharded: bool = False) -> N:
    """The network with the fast paths that pass. With several ranks, each may decide for itself."""

    def taking(name: str, reason: str | None = None) -> N:
        return replace(network, fast_paths={**network.fast_paths, name: reason})

    def compiled(fast: N) -> None:
        require_compiling(config)
        if is_sharded:
            raise Unfit("The model is sharded.")
        if not (network.takes(FLASH) and all(map(flash.takes, network.heads))):
            raise Unfit("They need flash attention in every layer.")
        compile_and_try(network, lambda: _try_layers(network, fast))

    trials: dict[str, Callable[[N], None]] = {FLASH: _try_flash}
    if isinstance(network, Policy):
        trials |= {FUSED_LOGPROBS: lambda fast: _try_fused_logprobs(fast, config.nuclei), COMPILED: compiled}
    for name, trial in trials.items():
        is_off = config.hardware.fast_paths == "off"
        network = taking(name, TURNED_OFF if is_off else why_not(lambda: trial(taking(name))))  # noqa: B023
    return network


def _try_flash(network: Network) -> None:
    if not network.shares_prefixes:
        raise Unfit("The model is not on the prefix tree.")
    if network.compute_dtype == torch.float32:
        raise Unfit("It does not compute in float32.")
    if not (shapes := set(filter(flash.takes, network.heads))):
        raise Unfit(
            "It takes none of this model's layers: it has no sinks, soft caps or heads wider than 256."
        )
    for heads in shapes:
        layouts = (kind(_TREE, network.device) for kind in (TreeLayout, flash.ChainLayout))
        plain, fast = (_attended(network, layout, heads) for layout in layouts)
        _require_close(plain, fast, _ONE_OPERATION)


def _attended(network: Network, layout: Layout, heads: Heads) -> list[Tensor]:
    counts = (heads.queries, heads.keys, heads.keys)
    inputs = [_random(network, count, len(_TREE), heads.key_dim, seed=i) for i, count in enumerate(counts)]
    attention = Attention(heads.key_dim**-0.5, 5 if heads.window else None)  # one that the tree reaches
    with torch.enable_grad(), network.autocast():
        output = layout.attend(inputs[0], inputs[1], inputs[2], attention)
    return [output, *torch.autograd.grad(output, inputs, _random(network, *output.shape, seed=3))]


def _try_fused_logprobs(policy: Network, nuclei: set[Nucleus]) -> None:
    assert isinstance(policy, Policy)
    require_triton()
    if not policy.separate_head:
        raise Unfit("The model computes its logits in a way of its own.")
    from rlcore.models.fused_logprobs import FusedLogprobs

    def results(score: Callable[[Tensor, Tensor], Sequence[Tensor]]) -> list[Tensor]:
        logits = _random(policy, 5, policy.model.config.get_text_config().vocab_size)
        with torch.enable_grad():
            logprobs, entropies = score(3 * logits, policy.tensor([0, 1, 2, 3, logits.shape[1] - 1]))
            return [logprobs, entropies, *torch.autograd.grad((logprobs + entropies).sum(), logits)]

    def plain(logits: Tensor, tokens: Tensor) -> Sequence[Tensor]:
        distribution = torch.distributions.Categorical(logits=policy.transformed(logits) / 0.7)
        return distribution.log_prob(tokens), distribution.entropy()

    def plain_within(nucleus: Nucleus, logits: Tensor, tokens: Tensor) -> Sequence[Tensor]:
        rows = policy.tensor(list(range(len(tokens))))
        return score_in_nucleus(policy.transformed(logits), rows, tokens, 0.7, nucleus, entropy_grad=True)

    def fused(nucleus: Nucleus, logits: Tensor, tokens: Tensor) -> Sequence[Tensor]:
        return FusedLogprobs.apply(logits, tokens, *policy.logit_transform, 0.7, nucleus)

    _require_close(results(plain), results(partial(fused, ALL_TOKENS)), _ONE_OPERATION)
    for each in nuclei:
        _require_close(results(partial(plain_within, each)), results(partial(fused, each)), _ONE_OPERATION)


def _try_layers(plain: Network, fast: Network) -> None:
    # The first layer's gradients have come through all the others.
    weights = [each for each in plain.model.parameters() if each.requires_grad and each.ndim == 2][:4]

    def results(network: Network) -> list[Tensor]:
        with torch.enable_grad(), network.autocast():
            states = network.tree_states(_TREE)
        if not weights:
            return [states]
        gradients = torch.autograd.grad(
            states, weights, _random(network, *states.shape), materialize_grads=True
        )
        return [states.detach(), torch.cat([each.flatten() for each in gradients])]

    _require_close(results(plain), results(fast), _WHOLE_MODEL)


def _random(network: Network, *shape: int, seed: int = 0) -> Tensor:
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(network.device, network.compute_dtype).requires_grad_()


def _require_close(plain: Sequence[Tensor], fast: Sequence[Tensor], tolerance: float) -> None:
    for expected, found in zip(plain, fast, strict=True):
        size = float(expected.detach().float().norm())
        gap = float((found.detach().float() - expected.detach().float()).norm())
        if not gap <= tolerance * size:
            raise Unfit(
                f"Its results differ from the plain path's by {gap / size if size else math.inf:.0%}."
            )
