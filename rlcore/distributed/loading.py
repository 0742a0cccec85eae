"""Loads a run's model on each of its ranks: whole on one, and as a shard on each of several."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil
import torch

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.models.commits import Commits, pinned
from rlcore.models.device import choose_device
from rlcore.models.hub import find_base, find_model
from rlcore.models.loading import load_frozen, load_policy, load_trainable, place
from rlcore.models.metadata import load_metadata
from rlcore.models.network import N
from rlcore.models.policy import Policy
from rlcore.models.reward.encoding import Encoder
from rlcore.models.reward.scorer import Scorer, load_scorer
from rlcore.models.weights import MergedWeights, Weights, shard
from rlcore.system.torchrun import place_on_machine

T = TypeVar("T")
_CPU = torch.device("cpu")
# Times a 16-bit model's files: a float32 model, and a copy to sample from or the files' pages.
_LOADING_FACTOR = 4


@dataclass(frozen=True)
class LoadedModel(Generic[N]):
    """A run's model, as one rank holds it."""

    folder: Path  # of the starting model
    tokenizer: Any
    network: N
    weights: Weights
    # Within it, the model as the run began with it, which a KL term pulls towards.
    reference: Callable[[], AbstractContextManager[N]] | None = None
    # A sharded policy cannot sample, since its ranks would finish at different times.
    whole_copy: N | None = None


def load_language_model(
    world: World, config: RunConfig, commits: Commits, copy_to_sample: bool = False
) -> LoadedModel[Policy]:
    """For `World.build`. `commits` are those that rank 0 found, which every rank must load."""

    def load() -> LoadedModel[Policy]:
        if not config.steps:
            return LoadedModel(folder, tokenizer, *load_frozen(folder, config))
        # What will take less room on the device than it does in float32 is prepared on the CPU.
        first = _CPU if world.size > 1 or config.lora.rank else device
        policy, weights = load_trainable(folder, config, first)
        copy = None
        if world.size > 1 and copy_to_sample:
            copy = place(replace(policy, model=deepcopy(policy.model).requires_grad_(False)), device)
        model = LoadedModel(folder, tokenizer, _settle(world, policy, device), weights, whole_copy=copy)
        if not config.algorithm.kl_weight:
            return model
        if weights.adapter:
            return replace(model, reference=_starting_adapter(model.network, weights))
        second = _settle(world, load_policy(folder, config, first), device)
        return replace(model, reference=lambda: nullcontext(second))

    device, _ = choose_device(config)
    with pinned(commits):
        folder = find_model(config.model.name, config.model.revision)
        tokenizer, _ = load_metadata(folder)
        return _in_turns(world, find_base(folder), load)


def load_classifier(world: World, config: RunConfig, commits: Commits) -> LoadedModel[Scorer]:
    """For `World.build`: a reward model to train, with a new head if it has none."""

    def load() -> LoadedModel[Scorer]:
        encoder, (device, dtype) = Encoder(folder), choose_device(config)
        encoder.tokenizer.pad_token_id = encoder.pad
        scorer, towers = load_scorer(folder, encoder, dtype, encoder.longest(config), config.seed)
        if config.lora.rank:
            from rlcore.models.lora import add_adapter

            add_adapter(
                scorer.model.base_model, config, task=None
            )  # the head is outside it, and trains in full
        weights = (MergedWeights if config.lora.rank else Weights)(scorer.model, folder, towers=towers)
        return LoadedModel(folder, encoder.tokenizer, _settle(world, scorer, device), weights)

    with pinned(commits):
        folder = find_model(config.model.name, config.model.revision)
    return _in_turns(world, folder, load)


def _in_turns(world: World, base: Path, load: Callable[[], T]) -> T:
    """Each rank loads the whole model before it keeps its shard, so as few do at once as memory demands."""
    if world.size == 1:
        return load()
    size = _LOADING_FACTOR * sum(file.stat().st_size for file in base.glob("*model*.*"))
    at_once = max(1, min(world.gather(psutil.virtual_memory().available // size)))
    turn = place_on_machine()[0] // at_once
    for current in range(max(world.gather(turn)) + 1):
        if current == turn:
            loaded = load()
        world.gather(None)
    return loaded


def _settle(world: World, network: N, device: torch.device) -> N:
    """The network on the device, or this rank's shard of it."""
    if world.size == 1:
        return place(network, device)
    from rlcore.distributed.sharding import shard_network  # FSDP is slow to import

    return shard_network(network, device)


def _starting_adapter(policy: Policy, weights: Weights) -> Callable[[], AbstractContextManager[Policy]]:
    """The policy itself, with its adapter as it is now put back for a while. A new one leaves the base."""
    values = list(weights.trained.values())
    others = [shard(value).clone() for value in values]

    def swap() -> None:
        for value, other in zip(values, others, strict=True):
            own = shard(value).clone()
            shard(value).copy_(other)
            other.copy_(own)

    @contextmanager
    def reference() -> Iterator[Policy]:
        swap()
        try:
            yield policy
        finally:
            swap()

    return reference
