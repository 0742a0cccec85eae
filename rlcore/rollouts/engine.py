"""A run's engine on all of its ranks, which rank 0 uses as one."""

import sys
import time
from collections.abc import Callable
from itertools import count

import torch

from rlcore.config import RunConfig
from rlcore.distributed.loading import LoadedModel
from rlcore.distributed.world import World, collective
from rlcore.engines.base import Engine, Finished
from rlcore.engines.choice import Choice, open_vllm
from rlcore.engines.native.opening import open_native
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.models.device import choose_device
from rlcore.models.loading import eos_ids, longest_sequence
from rlcore.models.policy import Policy
from rlcore.models.sizing import BYTES_TO_COME
from rlcore.models.weights import shard, whole
from rlcore.system.stopping import raise_if_cancelled
from rlcore.types import Request

_SECONDS_APART = 0.5  # that each rank samples by itself, before they compare notes
_SECONDS_APART_IN_EPISODES = 0.05  # where a finished turn's tools cannot start until they do


class RolloutEngine(Engine):
    """Each rank has one, made by `World.build`. Requests are dealt out, unless one server takes them all."""

    def __init__(
        self, world: World, config: RunConfig, model: LoadedModel[Policy], choice: Choice, context: int | None
    ) -> None:
        self.world, self._config, self._model, self.choice = world, config, model, choice
        self.longest = min(longest_sequence(config), context or sys.maxsize)
        self.exact = model.network.compute_dtype == torch.float32
        # In float32 the native engine is the trainer's own model, and there is no gap to correct.
        self.importance_cap = 0.0 if self.exact and choice.name == "native" else config.importance_cap
        self._is_single = world.size == 1 or choice.name == "vllm-server"
        self._notify: Callable[[str], None] = lambda message: None
        self._engine: Engine
        self.fast_paths: dict[str, str | None] = {}
        self._tickets = count()
        self._unsent: list[tuple[int, Request]] = []
        self._apart = _SECONDS_APART
        self._unfinished = 0  # of all the ranks' requests
        self._own: dict[int, int] = {}  # the tickets of this rank's requests, by its engine's tickets

    def start(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._start()

    def submit(self, request: Request) -> int:
        if self._is_single:
            return self._engine.submit(request)
        self._unsent.append((ticket := next(self._tickets), request))
        self._unfinished += 1
        return ticket

    def poll(self) -> list[Finished]:
        raise_if_cancelled()
        if self._is_single:
            return self._engine.poll()
        unsent, self._unsent = self._unsent, []
        finished = self._poll_all(unsent)
        self._unfinished -= len(finished)
        return finished

    def reset(self) -> None:
        if self._is_single:
            self._engine.reset()
        elif not self._unfinished:  # otherwise the run is failing, and the other ranks may be in mid-call
            self._reset_all()

    @collective
    def weights_updated(self, version: int) -> None:
        if self._model.sampling_copy:
            copies = dict(self._model.sampling_copy.model.named_parameters())
            for name, value in self._model.weights.trained.items():
                copies[name].copy_(whole(value.detach()))  # in place, where CUDA graphs read it
        self._engine.weights_updated(version)

    @collective
    def stage_weights(self, version: int) -> Callable[[], None]:
        return self._engine.stage_weights(version)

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
    def _poll_all(self, new: list[tuple[int, Request]]) -> list[Finished]:
        for ticket, request in new:
            self._apart = _SECONDS_APART_IN_EPISODES if request.is_continued else self._apart
            if (
                ticket if request.affinity is None else request.affinity
            ) % self.world.size == self.world.rank:
                self._own[self._engine.submit(request)] = ticket
        finished, until = [], time.monotonic() + self._apart
        while self._own and time.monotonic() < until:
            finished += [(self._own.pop(own), completions) for own, completions in self._engine.poll()]
        return [each for share in self.world.gather(finished) for each in share]

    @collective
    def _reset_all(self) -> None:
        self._tickets = count()  # so that requests are dealt out alike after a resume
        self._engine.reset()

    @collective
    def _start(self) -> None:
        model = self._model
        ends = eos_ids(model.network.model, model.tokenizer)
        trained = sum(shard(value).numel() for value in model.weights.trained.values())
        trained *= self._config.steps > 0
        if self.choice.name == "native":
            policy = model.sampling_copy or model.network
            self._engine, self.fast_paths = open_native(
                policy, model.tokenizer, ends, self._config, to_come=BYTES_TO_COME * trained
            )
            return
        setup = VllmSetup(
            self._config,
            model.weights,
            model.tokenizer,
            ends,
            *choose_device(self._config),
            self.longest,
            reserved=8 * trained,  # AdamW's moments
            rank=self.world.rank,
            ranks=self.world.size,
            notify=self._notify,
        )
        self._engine = open_vllm(self.choice, setup)
        self.exact &= getattr(self._engine, "dtype", "float32") == "float32"  # a server has its own
