"""A token's log-prob and the entropy from a row of logits, in one Triton kernel each way.

PyTorch would write several float32 copies of the logits, which take longer than the output layer itself.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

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
def forward_kernel(
    logits, tokens, logprobs, entropies, totals, width, scale, cap, temperature, block: tl.constexpr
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
        scaled, _ = _scaled(
            tl.load(logits + row * width + at, mask=at < width, other=0.0), scale, cap, temperature
        )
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
    scaled, slope = _scaled(
        tl.load(logits + row * width + at, mask=at < width, other=0.0), scale, cap, temperature
    )
    logprob = tl.where(at < width, scaled, -1e30) - tl.load(totals + row)
    share = tl.exp(logprob)
    change = tl.load(by_logprob + row) * (tl.where(at == tl.load(tokens + row), 1.0, 0.0) - share)
    change -= tl.load(by_entropy + row) * share * (logprob + tl.load(entropies + row))
    tl.store(gradient + row * width + at, change * slope, mask=at < width)


class FusedLogprobs(torch.autograd.Function):
    """From logits [rows, vocabulary] and tokens [rows], under softmax(cap * tanh(scale * x / cap) / T)."""

    @staticmethod
    def forward(
        context: Any, logits: Tensor, tokens: Tensor, scale: float, cap: float, temperature: float
    ) -> tuple[Tensor, Tensor]:
        logits = logits.contiguous()
        logprobs, entropies, totals = (logits.new_empty(len(logits), dtype=torch.float32) for _ in range(3))
        context.settings = (logits.shape[1], float(scale), float(cap), float(temperature), BLOCK)
        forward_kernel[(len(logits),)](
            logits, tokens, logprobs, entropies, totals, *context.settings, num_warps=WARPS
        )
        context.save_for_backward(logits, tokens, entropies, totals)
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
        return gradient, None, None, None, None
