"""What every kind of trainer does with the model that it holds: checkpoint it, restore it and save it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from rlcore.distributed.world import World, collective
from rlcore.errors import UserError
from rlcore.models.loading import place
from rlcore.models.network import N
from rlcore.models.weights import Weights, shard
from rlcore.rundir import Cursor, checkpoint_path, read_events
from rlcore.rundir.checkpoints import latest_sound
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder
from rlcore.system.disk import publish, remove
from rlcore.training.checkpoint import read_checkpoint, write_checkpoint
from rlcore.training.descent import Descent

_GENERATION_CONFIG = "generation_config.json"

T = TypeVar("T")


class Holder:
    """One on each rank. Rank 0 alone calls its methods."""

    world: World
    folder: Path  # of the starting model
    tokenizer: Any
    weights: Weights
    descent: Descent

    def resume(self, recorder: Recorder) -> Event | None:
        """From the latest sound checkpoint, if there is one. Returns its event."""
        checkpoint = latest_sound(recorder.run, recorder.notice)
        path = checkpoint_path(recorder.run, checkpoint) if checkpoint else None
        self._resume(recorder.path, path, _halved_to(recorder.run, self.world.size))
        return checkpoint

    @collective
    def checkpoint(self, stem: Path, *, with_optimizer: bool) -> Path:
        return write_checkpoint(stem, self.descent, self.world, with_optimizer=with_optimizer)

    def save(self, destination: Path, draft: Path) -> None:
        """Write a folder that `from_pretrained` loads. It appears whole or not at all."""
        self.require_finite()
        try:
            self._save_weights(draft)
            self.tokenizer.save_pretrained(draft)
            original = self.weights.base / _GENERATION_CONFIG
            if original.exists() and self.weights.model.can_generate():
                shutil.copyfile(original, draft / _GENERATION_CONFIG)
            publish(draft, destination)
        finally:
            remove(draft)

    def require_finite(self) -> None:
        if name := self._not_finite():
            raise UserError(
                f"Training has diverged: {name} is no longer finite, so the weights are not saved. Fork from "
                "an earlier step with a lower rate.",
                "optimizer.learning_rate",
            )

    @collective
    def _not_finite(self) -> str | None:
        trained = self.weights.trained.items()
        own = next((name for name, value in trained if not shard(value).isfinite().all()), None)
        return next(filter(None, self.world.gather(own)), None)

    @collective
    def _save_weights(self, folder: Path) -> None:
        self.weights.save(folder if self.world.is_main else None)

    @collective
    def _resume(self, attempt: Path, checkpoint: Path | None, micro_batch_tokens: int | None) -> None:
        if not attempt.parent.is_dir():
            raise UserError(
                f"This machine cannot see {attempt.parents[1]}, where each rank keeps its part of a "
                "checkpoint. Train in a folder that all the machines share."
            )
        if micro_batch_tokens:  # an earlier attempt ran out of memory
            self.descent.micro_batch_tokens = min(self.descent.micro_batch_tokens, micro_batch_tokens)
        if checkpoint:
            read_checkpoint(checkpoint, self.descent, self.world)

    def _in_turn(self, base: Path, load: Callable[[], T]) -> T:
        if self.world.size == 1:
            return load()
        from rlcore.distributed.sharding import take_turns

        return take_turns(self.world, base, load)

    def _settle(self, network: N, device: torch.device) -> N:
        """The network on the device, or this rank's shard of it."""
        if self.world.size == 1:
            return place(network, device)
        from rlcore.distributed.sharding import shard_network

        return shard_network(network, device)


def _halved_to(run: Path, ranks: int) -> int | None:
    """What the latest attempt that ran out of memory on as many ranks left for the next to try."""
    then, tokens = ranks, None
    for event, _ in read_events(run, Cursor()):
        if event.kind == "ready":
            then = event.data.get("ranks", 1)
        elif event.kind == "end" and then == ranks:
            tokens = event.data.get("micro_batch_tokens", tokens)
    return tokens
