"""Loads a run's model on each of its ranks: whole on one, and as a shard on each of several."""

from collections.abc import Callable, Iterator, Mapping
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
from rlcore.models.fast_paths import with_fast_paths
from rlcore.models.hub import find_base, find_model
from rlcore.models.loading import load_frozen, load_policy, load_trainable, place
from rlcore.models.metadata import load_metadata
from rlcore.models.network import N
from rlcore.models.nf4 import nf4_layers
from rlcore.models.policy import Policy
from rlcore.models.qlora import holds_nf4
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
    # Given a folder that the run saved, the values of `weights.trained` then: whole, and on the CPU.
    read_saved: Callable[[Path], Mapping[str, torch.Tensor]]
    # Within it, the model as the run began with it, which a KL term or DPO pulls towards.
    reference: Callable[[], AbstractContextManager[N]] | None = None
    # What the native engine samples from, where the network itself will not do. A sharded one cannot sample,
    # since its ranks would finish at different times; a float32 one would be cast again for every token.
    sampling_copy: N | None = None


def load_language_model(
    world: World,
    config: RunConfig,
    commits: Commits,
    copy_to_sample: bool = False,
    with_reference: bool = False,
) -> LoadedModel[Policy]:
    """For `World.build`. `commits` are those that rank 0 found, which every rank must load."""

    def read_saved(saved: Path) -> Mapping[str, torch.Tensor]:
        return load_trainable(saved, config, _CPU)[1].trained

    def load() -> LoadedModel[Policy]:
        if not config.steps:
            return LoadedModel(folder, tokenizer, *load_frozen(folder, config), read_saved)
        # What will take less room on the device than it does in float32 is prepared on the CPU.
        first = _CPU if world.size > 1 or config.lora.rank else device
        policy, weights = load_trainable(folder, config, first)
        copy = None
        if world.size == 1:
            place(policy, device)  # so that the copy can share what is frozen
        if copy_to_sample and (world.size > 1 or policy.compute_dtype != torch.float32):
            copy = _cast_copy(policy, device, shares_frozen=world.size == 1)
        policy = _settle(world, policy, config)
        model = LoadedModel(folder, tokenizer, policy, weights, read_saved, sampling_copy=copy)
        if not (with_reference or config.algorithm.kl_weight):
            return model
        if weights.adapter:
            return replace(model, reference=_starting_adapter(model.network, weights))
        second = _settle(world, load_policy(folder, config, first), config)
        return replace(model, reference=lambda: nullcontext(second))

    device, _ = choose_device(config)
    with pinned(commits):
        folder = find_model(config.model.name, config.model.revision)
        tokenizer, _ = load_metadata(folder)
        return _in_turns(world, find_base(folder), load)


def load_teacher(world: World, config: RunConfig, commits: Commits) -> Policy:
    """For `World.build`: the model of a `teacher_config`, frozen, in the compute dtype and sharded."""

    def load() -> Policy:
        if world.size == 1:
            return _settle(world, load_frozen(folder, config)[0], config)
        policy = load_policy(folder, config, _CPU)
        policy.model.requires_grad_(False)
        return _settle(world, place(policy, _CPU), config)

    with pinned(commits):
        folder = find_model(config.model.name, config.model.revision)
        return _in_turns(world, find_base(folder), load)


def load_classifier(world: World, config: RunConfig, commits: Commits) -> LoadedModel[Scorer]:
    """For `World.build`: a reward model to train, with a new head if it has none."""

    def read(source: Path, in_nf4: bool = False) -> tuple[Encoder, Scorer, Weights]:
        encoder, (_, dtype) = Encoder(source), choose_device(config)
        encoder.tokenizer.pad_token_id = encoder.pad
        scorer, towers = load_scorer(source, encoder, dtype, encoder.longest(config), config.seed, in_nf4)
        if config.lora.rank:
            from rlcore.models.lora import add_adapter

            add_adapter(
                scorer.model.base_model, config, task=None
            )  # the head is outside it, and trains in full
        weights = (MergedWeights if config.lora.rank else Weights)(scorer.model, source, towers=towers)
        return encoder, scorer, weights

    def read_saved(saved: Path) -> Mapping[str, torch.Tensor]:
        _, _, then = read(saved)
        if not isinstance(then, MergedWeights):
            return then.trained
        _, scorer, start = read(folder, holds_nf4(config, folder))
        return then.unmerged(start, scorer.compute_dtype)

    def load() -> LoadedModel[Scorer]:
        encoder, scorer, weights = read(folder, holds_nf4(config, folder))
        return LoadedModel(folder, encoder.tokenizer, _settle(world, scorer, config), weights, read_saved)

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


def _settle(world: World, network: N, config: RunConfig) -> N:
    """The network on the device, or this rank's shard of it. On a GPU it takes the fast paths that work."""
    device, _ = choose_device(config)
    if world.size == 1:
        network = place(network, device)
    else:
        from rlcore.distributed.sharding import shard_network  # FSDP is slow to import

        network = shard_network(network, device)
    return with_fast_paths(network, config, is_sharded=world.size > 1) if device.type == "cuda" else network


def _cast_copy(policy: Policy, device: torch.device, shares_frozen: bool) -> Policy:
    """A copy in the compute dtype. An adapter stays apart from its base, in which it would round away."""
    copies: dict[int, Any] = {
        id(value): value
        if shares_frozen and not value.requires_grad
        else torch.nn.Parameter(
            value.detach().to(device, policy.compute_dtype, copy=True), requires_grad=False
        )
        for value in policy.model.parameters()
    }
    for _, layer in nf4_layers(policy.model):  # never sharded, so the two can share them on any rank
        layer.qweight, layer.scales = layer.qweight.to(device), layer.scales.to(device)
        copies |= {id(each): each for each in layer.buffers()}
    return replace(policy, model=deepcopy(policy.model, copies).to(device))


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
