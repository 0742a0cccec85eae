"""How a run divides a device's memory. It needs no torch, so preflight estimates by the same rules."""

from dataclasses import dataclass

from rlcore.config.schema import OptimizerConfig

# For each trained parameter of a loaded model: its gradient, AdamW's two moments, and a cast to compute with.
BYTES_TO_COME = 14
# Of what those leave of a GPU: for a micro-batch, and for a cache that the engine holds on to meanwhile.
ACTIVATION_SHARE, KEPT_CACHE_SHARE = 0.5, 0.25
CACHE_SHARE = 0.8  # of a GPU's free memory while sampling. The rest is for a pass's activations and logits
MOST_ROWS = {"cuda": 512, "mps": 128, "cpu": 128}  # that the native engine samples at once
NF4_BLOCK = 64  # weights that share a scale
NF4_BYTES = 0.5 + 4 / NF4_BLOCK  # of each weight, with its share of that scale

_ACTIVATION_BYTES = 1024**3  # where memory is shared with everything else on the machine
_KEPT = 24  # values of the model's width that a layer keeps for each token until the backward pass
_FEWEST_UNCHECKPOINTED = 4096  # tokens in a GPU's micro-batch; smaller ones lose more than checkpointing does


@dataclass(frozen=True)
class Activations:
    """What a model's layers keep for the backward pass, and how many tokens of that a device has room for."""

    layers: int
    width: int
    spare: int | None = None  # bytes of a GPU, once the trainer has its state; None for another device

    def per_token(self, checkpointed: bool) -> int:
        # With checkpointing, each layer keeps its input, and the one being done again its values and
        # their gradients.
        return (self.layers + 2 * _KEPT if checkpointed else self.layers * _KEPT) * self.width * 4

    def tokens_that_fit(self, checkpointed: bool) -> int:
        budget = max(_ACTIVATION_BYTES, int(ACTIVATION_SHARE * (self.spare or 0)))
        return max(256, min(16_384, budget // self.per_token(checkpointed)))

    def need_checkpointing(self, settings: OptimizerConfig) -> bool:
        """Whether every micro-batch is to be checkpointed."""
        if settings.gradient_checkpointing != "auto":
            return settings.gradient_checkpointing == "on"
        wanted = settings.micro_batch_tokens or _FEWEST_UNCHECKPOINTED
        return self.spare is not None and self.tokens_that_fit(checkpointed=False) < wanted
