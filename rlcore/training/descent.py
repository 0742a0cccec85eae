"""Gradient descent in micro-batches, on any number of ranks. What the loss is, the caller says."""

import gc
import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

import torch
from torch import Tensor

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import MicroBatchTooLarge
from rlcore.models.layers import checkpoint_layers
from rlcore.models.network import N
from rlcore.models.tree import pack
from rlcore.models.weights import shard, whole
from rlcore.system.memory import out_of_memory
from rlcore.types import Tokens

_ACTIVATION_BYTES = 1024**3  # where memory is shared with everything else on the machine
_KEPT = 24  # values of the model's width that a layer keeps for each token until the backward pass

T = TypeVar("T")
Work = Callable[[list[int]], tuple[Tensor | None, T]]  # a micro-batch's indices to its loss and its findings


class Descent(Generic[N]):
    def __init__(self, config: RunConfig, network: N, world: World) -> None:
        self._settings, self.network, self._team = config.optimizer, network, world
        wanted = self._settings.gradient_checkpointing
        self.checkpoints_layers = (
            wanted == "on" or (wanted == "auto" and network.device.type == "cuda")
        ) and checkpoint_layers(network.model)
        self.micro_batch_tokens = self._settings.micro_batch_tokens or min(
            world.gather(self._tokens_that_fit())
        )
        self.optimizer = torch.optim.AdamW(
            network.model.parameters(),
            lr=self._settings.learning_rate,
            betas=(self._settings.beta1, self._settings.beta2),
            weight_decay=self._settings.weight_decay,
            fused=True,
        )

    def over(self, sequences: Sequence[Tokens], work: Work[T]) -> list[T]:
        """Add up the gradient of the losses, and return every rank's findings.

        `work` must change nothing: when memory runs out, it is all done again in smaller micro-batches.
        """
        while True:
            try:
                return [found for own in self._team.gather(self._own_share(sequences, work)) for found in own]
            except (MemoryError, RuntimeError) as error:
                if not (out_of_memory(error) and self._halve(sequences)):
                    raise
                if self._team.size > 1:
                    raise MicroBatchTooLarge(self.micro_batch_tokens) from None
            # Only here has the error let go of the activations.
            self.optimizer.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()

    def step(self, learning_rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        gradients = [p.grad for p in self.network.model.parameters() if p.grad is not None]
        norm, most = whole(torch.nn.utils.get_total_norm(gradients)), self._settings.max_grad_norm
        if math.isfinite(norm):  # one such gradient would ruin the weights for good
            if 0 < most < norm:
                for gradient in gradients:
                    shard(gradient).mul_(most / (norm + 1e-6))
            self.optimizer.param_groups[0]["lr"] = learning_rate
            self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def _own_share(self, sequences: Sequence[Tokens], work: Work[T]) -> list[T]:
        shares, findings = self._shares(sequences), []
        own = shares[self._team.rank]
        # Every pass gathers weights from all ranks, so one with less to do makes passes that count for
        # nothing.
        idle = [[min(range(len(sequences)), key=lambda i: len(sequences[i]))]] * (
            max(map(len, shares)) - len(own)
        )
        for turn, micro in enumerate(own + idle):
            loss, found = work(micro)
            if loss is not None:
                (loss * (self._team.size if turn < len(own) else 0)).backward()  # FSDP takes the ranks' mean
            findings.append(found)
        return findings[: len(own)]

    def _shares(self, sequences: Sequence[Tokens]) -> list[list[list[int]]]:
        """Each rank's micro-batches: about as many tokens, with sequences that share kept together."""
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        ends = list(accumulate(len(sequences[index]) for index in order))
        shares: list[list[int]] = [[] for _ in range(self._team.size)]
        for index, end in zip(order, ends, strict=True):
            shares[int((end - len(sequences[index]) / 2) / ends[-1] * len(shares))].append(index)
        return [self._pack(sequences, sorted(share)) for share in shares]

    def _pack(self, sequences: Sequence[Tokens], indices: list[int]) -> list[list[int]]:
        batches = pack(
            [sequences[i] for i in indices], self.micro_batch_tokens, shared=self.network.shares_prefixes
        )
        return [[indices[i] for i in batch] for batch in batches]

    def _halve(self, sequences: Sequence[Tokens]) -> bool:
        """Until it makes a difference. False when every sequence is on its own already."""
        before = self._shares(sequences)[self._team.rank]
        while self.micro_batch_tokens > 1:
            self.micro_batch_tokens //= 2
            if self._shares(sequences)[self._team.rank] != before:
                return True
        return False

    def _tokens_that_fit(self) -> int:
        config, device = self.network.model.config.get_text_config(), self.network.device
        layers = config.num_hidden_layers
        # With checkpointing, each layer keeps its input, and the one being done again its values and
        # their gradients.
        per_token = (
            (layers + 2 * _KEPT if self.checkpoints_layers else layers * _KEPT) * config.hidden_size * 4
        )
        budget = _ACTIVATION_BYTES
        if device.type == "cuda":
            torch.cuda.empty_cache()
            # Gradients, two optimizer moments and a bfloat16 copy are still to come.
            to_come = 14 * sum(shard(p).numel() for p in self.network.model.parameters() if p.requires_grad)
            budget = max(budget, (torch.cuda.mem_get_info(device)[0] - to_come) // 2)
        return max(256, min(16_384, budget // per_token))
