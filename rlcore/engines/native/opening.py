"""Opens the native engine. On a GPU it takes the fastest decoder that agrees with the plain one."""

import sys
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from rlcore.config import RunConfig
from rlcore.engines.base import Engine
from rlcore.engines.native.decode import Decoder
from rlcore.engines.native.engine import NativeEngine
from rlcore.engines.native.room import free_bytes
from rlcore.engines.native.unshared import UnsharedEngine
from rlcore.models.fast_paths import (
    TURNED_OFF,
    Unfit,
    compile_and_try,
    require_compiling,
    require_triton,
    why_not,
)
from rlcore.models.policy import Policy
from rlcore.models.sizing import KEPT_CACHE_SHARE
from rlcore.types import Example, Nucleus, Request

KERNEL, GRAPHS, COMPILED = "paged attention kernel", "CUDA graphs", "compiled decoding"

_TEMPERATURE = 1.5
_REQUESTS = [
    Request(tuple(5 + i * i % 59 for i in range(250)), 120, _TEMPERATURE, 3),  # a large batch over many pages
    Request(
        tuple(range(5, 65)), 5, _TEMPERATURE, 20, seed=1
    ),  # into a new page, and past a look at the tokens
]
# For a run with top-p or top-k. It is wide, so that rounding moves only unlikely tokens across its edge.
_IN_A_NUCLEUS = Request(tuple(range(5, 25)), 10, _TEMPERATURE, 6, seed=2, nucleus=Nucleus(0.8, 100))
_SCORED = 20  # of a request's completions
_ROUNDING = {torch.float32: 1e-3, torch.bfloat16: 0.05}  # in mean log-prob; up to this, any gap passes
_TIMES_THE_PLAIN_GAP = 3


def open_native(
    policy: Policy, tokenizer: Any, eos_ids: frozenset[int], config: RunConfig | None = None, to_come: int = 0
) -> tuple[Engine, dict[str, str | None]]:
    """The engine, and for each fast path None or why it is not taken. Without a config, none is tried.

    `to_come` is the bytes that the trainer is still to take for its gradients and optimizer.
    """
    if not policy.shares_prefixes:
        return UnsharedEngine(policy, tokenizer, eos_ids), {}
    if not (config and policy.device.type == "cuda"):
        return NativeEngine(policy, tokenizer, eos_ids), {}
    decoder, fast_paths = fastest_decoder(policy, tokenizer, config)
    engine = NativeEngine(policy, tokenizer, eos_ids, decoder)
    engine.keeps = int(KEPT_CACHE_SHARE * (free_bytes(policy.device) - to_come))
    return engine, fast_paths


def fastest_decoder(
    policy: Policy, tokenizer: Any, config: RunConfig
) -> tuple[Decoder, dict[str, str | None]]:
    """Each path builds on the kernel, and is tried together with those that have passed."""
    best = Decoder(policy)
    if config.hardware.fast_paths == "off":
        return best, dict.fromkeys((KERNEL, GRAPHS, COMPILED), TURNED_OFF)
    requests = [*_REQUESTS, *[_IN_A_NUCLEUS] * bool(config.nuclei)]
    limit = max(
        _ROUNDING[policy.compute_dtype], _TIMES_THE_PLAIN_GAP * _gap(policy, tokenizer, best, requests)
    )

    def attempt(**options: bool) -> None:
        nonlocal best
        require_triton()
        from rlcore.engines.native.graphs import FixedDecoder  # Triton comes only with a GPU's PyTorch

        decoder = FixedDecoder(policy, **options)
        if not (gap := _gap(policy, tokenizer, decoder, requests)) <= limit:
            raise Unfit(
                f"Its log-probs are off by {gap:.2g} on average, where rounding explains {limit:.2g}."
            )
        best = decoder

    def compiled() -> None:
        require_compiling(config)
        compile_and_try(policy, lambda: attempt(captures=paths[GRAPHS] is None, compiled=True))

    paths = {KERNEL: why_not(lambda: attempt(captures=False))}
    if paths[KERNEL]:
        return best, paths | dict.fromkeys((GRAPHS, COMPILED), f"It needs the {KERNEL}.")
    paths[GRAPHS] = why_not(lambda: attempt(captures=True))
    paths[COMPILED] = why_not(compiled)
    return best, paths


def _gap(policy: Policy, tokenizer: Any, decoder: Decoder, requests: list[Request]) -> float:
    """How far the decoder's log-probs are from those of one plain pass: the worse of the requests' means."""
    engine = NativeEngine(policy, tokenizer, frozenset(), decoder)
    context = getattr(policy.model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
    requests = [replace(each, prompt_ids=each.prompt_ids[: context - each.max_tokens]) for each in requests]
    try:
        groups = list(engine.generate(requests))
    finally:
        engine.close()
    gaps = []
    for index, group in groups:
        group = group[:: -(-len(group) // _SCORED)]
        examples = [Example.completing(requests[index].prompt_ids, each.token_ids) for each in group]
        with torch.no_grad():
            expected, _ = policy.logprobs(examples, _TEMPERATURE, requests[index].nucleus)
        reported = [logprob for each in group for logprob in each.logprobs]
        gaps.append(fmean(abs(a - b) for a, b in zip(reported, expected.tolist(), strict=True)))
    return max(gaps)
