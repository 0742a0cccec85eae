"""What each rank of a GRPO run holds: the policy or its shard of it, an engine and the optimizer."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace

import torch

from rlcore.config import RunConfig
from rlcore.distributed.world import World, collective
from rlcore.engines.choice import Choice, open_vllm
from rlcore.engines.native import NativeEngine
from rlcore.engines.setup import Setup
from rlcore.models.commits import Commits, pinned
from rlcore.models.hub import find_base, find_model
from rlcore.models.loading import (
    choose_device,
    eos_ids,
    load_frozen,
    load_policy,
    load_trainable,
    longest_sequence,
    place,
)
from rlcore.models.metadata import load_metadata
from rlcore.models.perturbing import Perturbation
from rlcore.models.policy import Pair, Policy
from rlcore.models.weights import shard, whole
from rlcore.tasks.mix import Notify
from rlcore.training.descent import Descent
from rlcore.training.holder import Holder
from rlcore.training.learner import Learner
from rlcore.training.reference import Reference, starting_adapter
from rlcore.training.scoring import logprobs_of
from rlcore.types import Completion, Engine, Group, Request, Update

_CPU = torch.device("cpu")


class Trainer(Holder):
    """To the loop on rank 0, it is one engine and one learner, however many ranks there are."""

    def __init__(
        self, world: World, config: RunConfig, choice: Choice, commits: Commits | None = None
    ) -> None:
        """`commits` are those that rank 0 found, which every rank must load."""
        self.world, self._config, self.choice = world, config, choice
        self._device, dtype = choose_device(config)
        # A sharded policy cannot sample: its ranks would finish at different times.
        self._copy: Policy | None = None
        with pinned(commits or {}):
            self.folder = find_model(config.model.name, config.model.revision)
            self.tokenizer, context = load_metadata(self.folder)
            self.longest = min(longest_sequence(config), context or sys.maxsize)
            self._reference = self._in_turn(find_base(self.folder), self._load)
        self._perturbation = Perturbation(self.weights)
        # In float32 the native engine is the trainer itself, and there is no gap to correct.
        self.exact = dtype == torch.float32
        self.importance_cap = (
            0.0 if self.exact and choice.name == "native" else config.algorithm.importance_cap
        )

    def start(self, notify: Notify) -> None:
        self._notify = notify
        self._start()

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        if self.world.size == 1 or self.choice.name == "vllm-server":
            return self._engine.generate(requests)
        return iter(self._generate_in_shares(requests))

    @collective
    def weights_updated(self, version: int) -> None:
        if self._copy:
            copies = dict(self._copy.model.named_parameters())
            for name, value in self.weights.trained.items():
                copies[name].copy_(whole(value.detach()))
        self._engine.weights_updated(version)

    @collective
    def sleep(self) -> None:
        self._engine.sleep()

    @collective
    def close(self) -> None:
        self._engine.close()

    def abandon(self) -> None:
        """After a failure, when the other ranks may be gone or in the middle of something."""
        if self.world.size == 1 or self.choice.name == "vllm-server":
            self._engine.close()

    @collective
    def update(self, groups: Sequence[Group], step: int) -> Update:
        return Learner(self._config, self.descent, self._reference, self.importance_cap).update(groups, step)

    @collective
    def logprobs(self, pairs: Sequence[Pair], temperature: float) -> list[list[float]]:
        return logprobs_of(self.descent, self.policy, pairs, temperature)

    @collective
    def perturb(self, on: bool) -> None:
        self._perturbation.set(on)

    @collective
    def _generate_in_shares(self, requests: Sequence[Request]) -> list[tuple[int, list[Completion]]]:
        indices = range(self.world.rank, len(requests), self.world.size)
        own = [(indices[i], done) for i, done in self._engine.generate([requests[i] for i in indices])]
        return [result for share in self.world.gather(own) for result in share]

    @collective
    def _start(self) -> None:
        # Micro-batches are sized from the free memory, and so before vLLM takes it.
        self.descent = Descent(self._config, self.policy, self.world)
        ends = eos_ids(self.policy.model, self.tokenizer)
        if self.choice.name == "native":
            self._engine: Engine = NativeEngine(self._copy or self.policy, self.tokenizer, ends)
            return
        trained = sum(shard(value).numel() for value in self.weights.trained.values())
        setup = Setup(
            self._config,
            self.weights,
            self.tokenizer,
            ends,
            self._device,
            self.policy.compute_dtype,
            self.longest,
            reserved=8 * trained if self._config.trains else 0,  # AdamW's moments
            rank=self.world.rank,
            ranks=self.world.size,
            notify=self._notify if self.world.is_main else lambda message: None,
        )
        self._engine = open_vllm(self.choice, setup)
        self.exact &= getattr(self._engine, "dtype", "float32") == "float32"  # a server has its own

    def _load(self) -> Reference | None:
        config, sharded = self._config, self.world.size > 1
        if not config.trains:
            self.policy, self.weights = load_frozen(self.folder, config)
            return None
        # What will take less room on the device than it does in float32 is prepared on the CPU.
        first = _CPU if sharded or config.lora.rank else self._device
        policy, self.weights = load_trainable(self.folder, config, first)
        if sharded and self.choice.name == "native":
            self._copy = place(
                replace(policy, model=deepcopy(policy.model).requires_grad_(False)), self._device
            )
        self.policy = self._settle(policy, self._device)
        if not config.algorithm.kl_weight:
            return None
        if self.weights.adapter:
            return starting_adapter(self.policy, self.weights)
        second = self._settle(load_policy(self.folder, config, first), self._device)
        return lambda: nullcontext(second)
