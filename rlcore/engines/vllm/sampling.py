"""What both forms ask of vLLM, and how they read its answer.

Each row is a request of its own, so that it can be ended alone. vLLM only draws tokens: the `Sampler`
decides where a completion ends, as it does for the native engine.
"""

from collections.abc import Iterable
from typing import Any

from rlcore.engines.rows import Row, Sampler
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.errors import UserError

LOGPROBS_MODE = "processed_logprobs"


def context_needed(setup: VllmSetup) -> int:
    config = setup.weights.model.config.get_text_config()
    return min(setup.longest, getattr(config, "max_position_embeddings", None) or setup.longest)


def sampling_settings(row: Row, sampler: Sampler) -> dict[str, Any]:
    """A row's sampling parameters. All are stated, as a server fills gaps from the checkpoint's config."""
    return {
        "temperature": row.request.temperature,
        "max_tokens": row.request.max_tokens,
        "seed": row.random.getrandbits(62),
        "top_p": row.request.nucleus.top_p,
        "top_k": row.request.nucleus.top_k,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "ignore_eos": True,  # its own idea of them
        "stop_token_ids": sorted(sampler.eos_ids.union(row.request.stop_ids)),
        "logprobs": 0,  # the drawn token's alone
    }


def follow(row: Row, sampler: Sampler, drawn: Iterable[tuple[int, float]], ended: str | None) -> None:
    """Add tokens until the row finishes. `ended` is vLLM's finish reason, once it has one."""
    sampler.extend(row, drawn)
    if row.finish_reason:
        return
    if ended == "length":
        raise UserError(
            f"vLLM cut a completion at {len(row.tokens):,} of {row.request.max_tokens:,} tokens, after a "
            f"prompt of {len(row.request.prompt_ids):,}. Start a server with a larger --max-model-len and "
            "with --generation-config vllm, or lower this.",
            "sampling.max_tokens",
        )
    if ended:
        raise UserError(f"vLLM gave up on a completion ({ended}). Its log says why. Then resume the run.")


def first_line(text: object) -> str:
    return str(text).strip().partition("\n")[0][:300].rstrip(".")
