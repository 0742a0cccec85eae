"""What a run needs of memory and disk, estimated from the model's config alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds import kind_of

WORKING_BYTES = 2 * 1024**3  # of each process: the libraries and a micro-batch's activations
_STATE_BYTES = 16  # for each trained parameter: the weight, its gradient and AdamW's two moments, in float32
_UNGATED = ("gelu", "gelu_new", "gelu_fast", "relu", "relu2")


@dataclass(frozen=True)
class Shape:
    """The size of a model, as far as memory and disk depend on it."""

    parameters: int
    per_rank: int = 0  # the parameters that each unit of LoRA rank adds, with every linear layer adapted
    cached: int = 0  # the keys' and values' numbers for one token

    def trained(self, config: RunConfig) -> int:
        return self.per_rank * config.lora.rank if config.lora.rank else self.parameters


@dataclass(frozen=True)
class Placement:
    """Where a run would compute, on how many ranks, and with which engine."""

    on_gpu: bool
    ranks: int = 1
    engine: str = "native"


def read_shape(folder: Path) -> Shape:
    """The model's size: near enough for a transformer, and for anything else that of its weights."""
    whole = json.loads((folder / "config.json").read_bytes())
    config = whole | whole.get("text_config", {})

    def first(*names: str) -> Any:
        return next((config[name] for name in names if isinstance(config.get(name), int | str)), None)

    width, layers = (
        first("hidden_size", "n_embd", "n_embed", "dim"),
        first("num_hidden_layers", "n_layer", "n_layers"),
    )
    heads = first("num_attention_heads", "n_head", "n_heads")
    if not (width and layers and heads):
        return Shape(sum(file.stat().st_size for file in folder.glob("model*.safetensors")) // 4)
    head = first("head_dim") or width // heads
    queries, keys = head * heads, head * (first("num_key_value_heads") or heads)
    inner = first("moe_intermediate_size", "intermediate_size", "ffn_dim", "n_inner") or 4 * width
    is_gated = first("hidden_activation", "hidden_act", "activation_function") not in (*_UNGATED, None)
    experts = first("num_experts", "num_local_experts", "n_routed_experts") or 1
    embeddings = (first("vocab_size") or 0) * width * (1 if config.get("tie_word_embeddings", True) else 2)
    sides = [queries, queries, keys, keys, *[inner] * (2 + is_gated) * experts]  # each one's other is `width`
    return Shape(
        parameters=embeddings + layers * width * sum(sides),
        per_rank=layers * sum(width + side for side in sides),
        cached=layers * 2 * keys,
    )


def compute_bytes(config: RunConfig, on_gpu: bool) -> int:
    """The bytes of one number, in the dtype that the run computes in."""
    return 2 if config.model.dtype == "bfloat16" or (config.model.dtype == "auto" and on_gpu) else 4


def weight_bytes(config: RunConfig, shape: Shape, placement: Placement) -> float:
    """What one rank holds of weights, gradients and optimizer state, at the fuller of its two phases."""
    size, ranks, half = shape.parameters, placement.ranks, compute_bytes(config, placement.on_gpu)
    if not config.steps:  # each rank has the whole model, in the dtype that it computes in
        return half * size * (1 + (placement.engine == "vllm"))
    trained = shape.trained(config)
    if config.lora.rank:  # the frozen base is also the reference
        held, cast = size * (half if ranks == 1 else 4) + trained * _STATE_BYTES, 0
    else:
        has_reference = config.algorithm.kl_weight > 0 and kind_of(config).uses("algorithm.kl_weight")
        held = trained * (_STATE_BYTES + 4 * has_reference)
        cast = 2 * size if half == 2 and ranks == 1 else 0  # for computing; shards are cast a layer at a time
    if placement.engine == "vllm" and placement.on_gpu:  # it sleeps while there are gradients
        return max(held / ranks + cast, (held - 4 * trained) / ranks + half * size)
    has_copy = placement.engine == "vllm" or (placement.engine == "native" and ranks > 1)
    return held / ranks + cast + has_copy * half * size


def memory_bytes(config: RunConfig, shape: Shape, placement: Placement) -> float:
    """The memory of one rank: its weights, and room to work and to sample a group at the token limit."""
    sampling = config.sampling
    tokens = sampling.max_prompt_tokens + sampling.group_size * sampling.max_tokens
    samples_here = placement.engine in ("native", "vllm")
    cache = samples_here * tokens * shape.cached * (2 if placement.on_gpu else 4)
    return weight_bytes(config, shape, placement) + WORKING_BYTES + cache


def saved_bytes(config: RunConfig, trained: int, whole: int = 0) -> int:
    """The most disk that checkpoints, snapshots and the final model take at once.

    `whole` is the model's size where an adapter is merged into all that is saved, as a reward model's is.
    """
    steps, checkpoint = config.steps, config.checkpoint
    # A checkpoint is 12 bytes a trained parameter, and the old one goes only once the new one is whole.
    checkpoints = min(2, (steps - 1) // checkpoint.every) if checkpoint.every else 0
    # A snapshot is 4. Beside those that are kept there are the best one and the one being written.
    most = checkpoint.snapshots + 2 if checkpoint.snapshots else 0
    periods = {checkpoint.every, config.eval.every, *(each.every or 0 for each in config.eval.sets)} - {0}
    snapshots = min(most, len({step for every in periods for step in range(every, steps, every)[:most]}))
    return trained * max(4, 12 * checkpoints) + 4 * (whole or trained) * (1 + snapshots)
