"""A run's engine on all of its ranks, which rank 0 uses as one."""

import sys
from collections.abc import Callable, Iterator, Sequence

import torch

from rlcore.config import RunConfig
from rlcore.distributed.loading import LoadedModel
from rlcore.distributed.world import World, collective
from rlcore.engines.choice import Choice, open_vllm
from rlcore.engines.native import NativeEngine
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.models.device import choose_device
from rlcore.models.loading import eos_ids, longest_sequence
from rlcore.models.policy import Policy
from rlcore.models.weights import shard, whole
from rlcore.types import Completion, Engine, Request


class RolloutEngine:
    """Each rank has one, made by `World.build`. Requests are dealt out, unless one server takes them all."""

    def __init__(
        self, world: World, config: RunConfig, model: LoadedModel[Policy], choice: Choice, context: int | None
    ) -> None:
        self.world, self._config, self._model, self.choice = world, config, model, choice
        self.longest = min(longest_sequence(config), context or sys.maxsize)
        self.exact = model.network.compute_dtype == torch.float32
        # In float32 the native engine is the trainer's own model, and there is no gap to correct.
        self.importance_cap = (
            0.0 if self.exact and choice.name == "native" else config.algorithm.importance_cap
        )
        self._is_single = world.size == 1 or choice.name == "vllm-server"
        self._notify: Callable[[str], None] = lambda message: None

    def start(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._start()

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        return self._engine.generate(requests) if self._is_single else iter(self._generate_shares(requests))

    @collective
    def weights_updated(self, version: int) -> None:
        if self._model.whole_copy:
            copies = dict(self._model.whole_copy.model.named_parameters())
            for name, value in self._model.weights.trained.items():
                copies[name].copy_(whole(value.detach()))
        self._engine.weights_updated(version)

    @collective
    def sleep(self) -> None:
        self._engine.sleep()

    @collective
    def close(self) -> None:
        self._engine.close()

    def abandon(self) -> None:
        """Close what can be closed after a failure, when the other ranks may be gone or in mid-call."""
        if self._is_single:
            self._engine.close()

    @collective
    def _generate_shares(self, requests: Sequence[Request]) -> list[tuple[int, list[Completion]]]:
        indices = range(self.world.rank, len(requests), self.world.size)
        own = [(indices[i], done) for i, done in self._engine.generate([requests[i] for i in indices])]
        return [result for share in self.world.gather(own) for result in share]

    @collective
    def _start(self) -> None:
        model = self._model
        ends = eos_ids(model.network.model, model.tokenizer)
        if self.choice.name == "native":
            self._engine: Engine = NativeEngine(model.whole_copy or model.network, model.tokenizer, ends)
            return
        trained = sum(shard(value).numel() for value in model.weights.trained.values())
        setup = VllmSetup(
            self._config,
            model.weights,
            model.tokenizer,
            ends,
            *choose_device(self._config),
            self.longest,
            reserved=8 * trained if self._config.steps else 0,  # AdamW's moments
            rank=self.world.rank,
            ranks=self.world.size,
            notify=self._notify,
        )
        self._engine = open_vllm(self.choice, setup)
        self.exact &= getattr(self._engine, "dtype", "float32") == "float32"  # a server has its own
