"""What a run needs of memory and disk, estimated from the model's config alone."""

from dataclasses import dataclass, replace

from rlcore.config import RunConfig
from rlcore.kinds import kind_of
from rlcore.models.sizing import (
    BYTES_TO_COME,
    CACHE_SHARE,
    KEPT_CACHE_SHARE,
    MOST_ROWS,
    NF4_BYTES,
    Activations,
)

WORKING_BYTES = 2 * 1024**3  # of each process: the libraries and a micro-batch's activations
_LIBRARY_BYTES = _LOGIT_BYTES = 1024**3  # of a GPU: CUDA itself, and a chunk of logits with its gradient
_KEPT_SHARE = 0.85  # of the activations that a micro-batch is allowed
_BYTES_A_LOGIT = 16  # in the copies that drawing a token makes
_STATE_BYTES = 16  # for each trained parameter: the weight, its gradient and AdamW's two moments, in float32


@dataclass(frozen=True)
class Shape:
    """The size of a model, as far as memory and disk depend on it."""

    parameters: int
    per_rank: int = 0  # the parameters that each unit of LoRA rank adds, with every linear layer adapted
    cached: int = 0  # the keys' and values' numbers for one token
    layers: int = 1
    width: int = 1
    vocabulary: int = 0
    linear: int = 0  # the parameters that NF4 takes: not the embeddings, the output layer or routed experts

    def trained(self, config: RunConfig) -> int:
        return self.per_rank * config.lora.rank if config.lora.rank else self.parameters


@dataclass(frozen=True)
class Placement:
    """Where a run would compute, on how many ranks, and with which engine."""

    on_gpu: bool
    ranks: int = 1
    engine: str = "native"


def compute_bytes(config: RunConfig, on_gpu: bool) -> int:
    """The bytes of one number, in the dtype that the run computes in."""
    return 2 if config.model.dtype == "bfloat16" or (config.model.dtype == "auto" and on_gpu) else 4


def weight_bytes(config: RunConfig, shape: Shape, placement: Placement) -> float:
    """What one rank holds of weights, gradients and optimizer state, at the fuller of its two phases."""
    if config.model.quantize != "nf4":
        return _unquantised_bytes(config, shape, placement)
    # Each rank holds the NF4 layers whole and once, since its sampler shares them. A pass dequantises one
    # layer at a time, which is less than its block.
    in_use = compute_bytes(config, placement.on_gpu) * shape.linear / shape.layers
    rest = replace(shape, parameters=shape.parameters - shape.linear)
    return NF4_BYTES * shape.linear + in_use + _unquantised_bytes(config, rest, placement)


def _unquantised_bytes(config: RunConfig, shape: Shape, placement: Placement) -> float:
    size, ranks, half = shape.parameters, placement.ranks, compute_bytes(config, placement.on_gpu)
    if not config.steps:  # each rank has the whole model, in the dtype that it computes in
        return half * size * (1 + (placement.engine == "vllm"))
    trained = shape.trained(config)
    if config.lora.rank:  # the frozen base is also the reference
        held, cast = size * (half if ranks == 1 else 4) + trained * _STATE_BYTES, 0
    else:
        kind = kind_of(config)
        has_kl = config.algorithm.kl_weight > 0 and kind.uses("algorithm.kl_weight")
        has_reference = has_kl or bool(kind.training and kind.training.needs_reference)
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


def peak_bytes(config: RunConfig, shape: Shape, gpu_memory: int, prompt_tokens: int) -> float:
    """The most that training with the native engine takes of one GPU, if completions reach the token limit.

    That is more than it needs: it uses the room that it finds for more rows and larger micro-batches.
    """
    sampling, trained, half = config.sampling, shape.trained(config), compute_bytes(config, on_gpu=True)
    weights = weight_bytes(config, shape, Placement(on_gpu=True)) + _LIBRARY_BYTES
    without_gradients = weights - 4 * trained
    rows = min(MOST_ROWS["cuda"], sampling.prompts_per_step * sampling.group_size)
    tokens = rows * (sampling.max_tokens + prompt_tokens / sampling.group_size)
    cache = min(tokens * shape.cached * half, CACHE_SHARE * (gpu_memory - without_gradients))
    while_sampling = without_gradients + cache + _BYTES_A_LOGIT * rows * shape.vocabulary

    spare = int(gpu_memory - (weights - 12 * trained) - BYTES_TO_COME * trained)
    activations, longest = Activations(shape.layers, shape.width, spare), prompt_tokens + sampling.max_tokens
    is_checkpointed = activations.need_checkpointing(config.optimizer)
    fit = config.optimizer.micro_batch_tokens or activations.tokens_that_fit(is_checkpointed)
    if config.optimizer.gradient_checkpointing == "auto":
        is_checkpointed |= longest > activations.tokens_that_fit(checkpointed=False)
    micro_batch = min(tokens, max(longest, fit - (fit - prompt_tokens) % sampling.max_tokens))
    casts = 0 if is_checkpointed or half == 4 else 2 * trained
    kept = cache if cache <= KEPT_CACHE_SHARE * spare else 0
    saved = _KEPT_SHARE * micro_batch * activations.per_token(is_checkpointed)
    while_updating = weights + casts + kept + saved + _LOGIT_BYTES
    return max(while_sampling, while_updating)


def saved_bytes(config: RunConfig, trained: int, whole: int = 0) -> int:
    """The most disk that checkpoints, snapshots and the final model take at once.

    `whole` is the model's size where an adapter is merged into all that is saved, as a reward model's is.
    """
    steps, checkpoint = config.steps, config.checkpoint
    # A checkpoint is 12 bytes a trained parameter, and the old one goes only once the new one is whole. The
    # last step's has its optimizer only where there is room to spare.
    checkpoints = min(2, (steps - 1) // checkpoint.every) if checkpoint.every else 0
    # A snapshot is 4. Beside those that are kept there are the best one and the one being written.
    most = checkpoint.snapshots + 2 if checkpoint.snapshots else 0
    periods = {checkpoint.every, config.eval.every, *(each.every or 0 for each in config.eval.sets)} - {0}
    snapshots = min(most, len({step for every in periods for step in range(every, steps, every)[:most]}))
    return trained * max(4, 12 * checkpoints) + 4 * (whole or trained) * (1 + snapshots)
