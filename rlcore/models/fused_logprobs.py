"""A token's log-prob and the entropy from a row of logits, in one Triton kernel each way.

PyTorch would write several float32 copies of the logits, which take longer than the output layer itself.
A third kernel finds the cutoffs of top-k and top-p, as nucleus.py defines them, without sorting.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rlcore.types import ALL_TOKENS, Nucleus

BLOCK, WARPS = 4096, 8


@triton.jit
def _scaled(logits, scale, cap, temperature):
    """The logits that the softmax takes, and their derivative. A cap of 0 is none."""
    scaled = logits.to(tl.float32) * scale
    slope = scaled * 0 + scale
    if cap > 0:
        squashed = 2 * tl.sigmoid(2 * scaled / cap) - 1  # tanh
        scaled, slope = squashed * cap, scale * (1 - squashed * squashed)
    # The floor keeps a forbidden token, whose logit is minus infinity, from making NaN. It lets NaN pass.
    is_forbidden = scaled < -1e30
    return tl.where(is_forbidden, -1e30, scaled / temperature), tl.where(
        is_forbidden, 0.0, slope / temperature
    )


@triton.jit
def _split_at(logits, pivot, top, width, scale, cap, temperature, counts: tl.constexpr, block: tl.constexpr):
    """Of one row: the count or the mass from the pivot up, the lowest logit there, and the highest below."""
    weight = tl.zeros([block], tl.float32)
    above, below = tl.full([block], float("inf"), tl.float32), tl.full([block], -float("inf"), tl.float32)
    for start in range(0, width, block):
        at = start + tl.arange(0, block)
        own = tl.load(logits + at, mask=at < width, other=-float("inf")).to(tl.float32)
        if counts:
            weight += tl.where(own >= pivot, 1.0, 0.0)
        else:
            scaled, _ = _scaled(own, scale, cap, temperature)
            weight += tl.where(own >= pivot, tl.exp(scaled - top), 0.0)
        above = tl.where((own >= pivot) & (own < above), own, above)
        below = tl.where((own < pivot) & (own > below), own, below)
    return tl.sum(weight, 0), tl.min(above, 0), tl.max(below, 0)


@triton.jit
def _bisect(
    logits, low, high, target, top, width, scale, cap, temperature, counts: tl.constexpr, block: tl.constexpr
):
    """The highest logit from which on the count or the mass reaches the target.

    Each pass moves one bound onto a logit of the row, so the two meet exactly.
    """
    while low < high:
        middle = low / 2 + high / 2
        pivot = tl.where(middle > low, middle, high)
        weight, above, below = _split_at(logits, pivot, top, width, scale, cap, temperature, counts, block)
        low, high = tl.where(weight >= target, above, low), tl.where(weight >= target, high, below)
    return low


@triton.jit
def cutoff_kernel(logits, temperatures, top_ps, top_ks, cutoffs, width, scale, cap, block: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    own = logits + row * width
    temperature, top_p, top_k = tl.load(temperatures + row), tl.load(top_ps + row), tl.load(top_ks + row)
    cutoff = tl.full([], -float("inf"), tl.float32)
    if (temperature > 0) & ((top_p < 1) | (top_k > 0)):
        _, cutoff, _ = _split_at(own, -1e30, 0.0, width, scale, cap, temperature, True, block)
        _, _, high = _split_at(own, float("inf"), 0.0, width, scale, cap, temperature, True, block)
        top, _ = _scaled(high, scale, cap, temperature)
        if top_k > 0:
            cutoff = _bisect(own, cutoff, high, top_k, top, width, scale, cap, temperature, True, block)
        if top_p < 1:
            mass, _, _ = _split_at(own, cutoff, top, width, scale, cap, temperature, False, block)
            cutoff = _bisect(
                own, cutoff, high, top_p * mass, top, width, scale, cap, temperature, False, block
            )
    tl.store(cutoffs + row, cutoff)


def fused_cutoffs(
    logits: Tensor, temperatures: Tensor, top_ps: Tensor, top_ks: Tensor, scale: float = 1, cap: float = 0
) -> Tensor:
    """The lowest logit in each row's nucleus [rows, 1], before the scale and the cap. It never waits.

    The three settings are float32 [rows]. A row at temperature 0 keeps every token.
    """
    cutoffs = logits.new_empty(len(logits), 1, dtype=torch.float32)
    settings = (logits.shape[1], float(scale), float(cap), BLOCK)
    cutoff_kernel[(len(logits),)](
        logits.contiguous(), temperatures, top_ps, top_ks, cutoffs, *settings, num_warps=WARPS
    )
    return cutoffs


@triton.jit
def forward_kernel(
    logits, tokens, cutoffs, logprobs, entropies, totals, width, scale, cap, temperature, block: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    token = tl.load(tokens + row)
    # Each lane keeps its highest logit, its sum of exp(logit - top), and that sum weighted by logit - top.
    top = tl.full([block], -1e30, tl.float32)
    mass, moment, chosen = (
        tl.zeros([block], tl.float32),
        tl.zeros([block], tl.float32),
        tl.zeros([block], tl.float32),
    )
    for start in range(0, width, block):
        at = start + tl.arange(0, block)
        own = tl.load(logits + row * width + at, mask=at < width, other=0.0)
        scaled, _ = _scaled(own, scale, cap, temperature)
        if cutoffs is not None:
            scaled = tl.where((own.to(tl.float32) < tl.load(cutoffs + row)) & (at != token), -1e30, scaled)
        scaled = tl.where(at < width, scaled, -1e30)
        higher = tl.maximum(top, scaled)
        fade, weight = tl.exp(top - higher), tl.exp(scaled - higher)
        moment = fade * moment + fade * mass * (top - higher) + weight * (scaled - higher)
        mass, top = fade * mass + weight, higher
        chosen = tl.where(at == token, scaled, chosen)
    highest = tl.max(top, 0)
    fade = tl.exp(top - highest)
    total = tl.sum(fade * mass, 0)
    tl.store(totals + row, highest + tl.log(total))
    tl.store(logprobs + row, tl.sum(chosen, 0) - highest - tl.log(total))
    tl.store(
        entropies + row, tl.log(total) - tl.sum(fade * moment + fade * mass * (top - highest), 0) / total
    )


@triton.jit
def backward_kernel(
    logits,
    tokens,
    cutoffs,
    entropies,
    totals,
    by_logprob,
    by_entropy,
    gradient,
    width,
    scale,
    cap,
    temperature,
    block: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    at = tl.program_id(1) * block + tl.arange(0, block)
    own = tl.load(logits + row * width + at, mask=at < width, other=0.0)
    scaled, slope = _scaled(own, scale, cap, temperature)
    if cutoffs is not None:
        is_outside = (own.to(tl.float32) < tl.load(cutoffs + row)) & (at != tl.load(tokens + row))
        scaled = tl.where(is_outside, -1e30, scaled)
    logprob = tl.where(at < width, scaled, -1e30) - tl.load(totals + row)
    share = tl.exp(logprob)
    change = tl.load(by_logprob + row) * (tl.where(at == tl.load(tokens + row), 1.0, 0.0) - share)
    change -= tl.load(by_entropy + row) * share * (logprob + tl.load(entropies + row))
    tl.store(gradient + row * width + at, change * slope, mask=at < width)


class FusedLogprobs(torch.autograd.Function):
    """From logits [rows, vocabulary] and tokens [rows], under softmax(cap * tanh(scale * x / cap) / T).

    The softmax is over the row's nucleus and its token.
    """

    @staticmethod
    def forward(
        context: Any,
        logits: Tensor,
        tokens: Tensor,
        scale: float,
        cap: float,
        temperature: float,
        nucleus: Nucleus,
    ) -> tuple[Tensor, Tensor]:
        logits = logits.contiguous()
        logprobs, entropies, totals = (logits.new_empty(len(logits), dtype=torch.float32) for _ in range(3))
        context.settings = (logits.shape[1], float(scale), float(cap), float(temperature), BLOCK)
        cutoffs = None
        if nucleus != ALL_TOKENS:
            full = partial(torch.full_like, totals)
            cutoffs = fused_cutoffs(
                logits, full(temperature), full(nucleus.top_p), full(nucleus.top_k), scale, cap
            )
        forward_kernel[(len(logits),)](
            logits, tokens, cutoffs, logprobs, entropies, totals, *context.settings, num_warps=WARPS
        )
        context.save_for_backward(logits, tokens, cutoffs, entropies, totals)
        return logprobs, entropies

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        logits, *others = context.saved_tensors
        gradient = torch.empty_like(logits)
        backward_kernel[len(logits), triton.cdiv(logits.shape[1], BLOCK)](
            logits,
            *others,
            *(each.contiguous() for each in gradients),
            gradient,
            *context.settings,
            num_warps=WARPS,
        )
        return gradient, None, None, None, None, None
