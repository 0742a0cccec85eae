"""Writes and reads a checkpoint: the trained weights and the optimizer's state.

Sampling and the learning rate are functions of the seed and the step, so they have no state.
One process writes a file, several write a folder of shards, and any number can read either.
"""

import re
import shutil
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.models.towers import as_in_wrapper, decoder_prefix

_MOMENTS = ("exp_avg", "exp_avg_sq")


def write_checkpoint(
    stem: Path, trained: Mapping[str, Tensor], optimizer: Optimizer | None, world: World
) -> Path:
    weights = {name: value.detach() for name, value in trained.items()}
    state = {"model": weights, "optimizer": optimizer.state_dict() if optimizer else None}
    if world.size > 1:
        from torch.distributed import checkpoint

        try:
            checkpoint.save(_flat(state), checkpoint_id=stem, process_group=world.group)
        except checkpoint.CheckpointException as error:
            shutil.rmtree(stem, ignore_errors=True)
            raise _cause(error) from None
        return stem
    path = stem.with_suffix(".pt")
    try:
        with path.open("wb") as file:
            torch.save(state, file)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def read_checkpoint(path: Path, model: Module, optimizer: Optimizer, world: World) -> None:
    if path.is_dir():
        from torch.distributed import checkpoint

        from rlcore.training.shard_index import ShardReader

        reader = ShardReader(path)
        places = _places(model, optimizer, reader.index.state_dict_metadata)
        try:
            with warnings.catch_warnings(action="ignore"):  # that it loads in one process, as it is told to
                checkpoint.load(
                    places, storage_reader=reader, process_group=world.group, no_dist=world.size == 1
                )
        except checkpoint.CheckpointException as error:
            raise _cause(error) from None
        return
    stored = _flat(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    for key, place in _places(model, optimizer, stored).items():
        value = stored[key]
        if hasattr(place, "device_mesh"):
            from torch.distributed.tensor import distribute_tensor

            value = distribute_tensor(value, place.device_mesh, place.placements, src_data_rank=None)  # type: ignore[attr-defined]
        place.copy_(value)


def _flat(state: dict[str, Any]) -> dict[str, Tensor]:
    moments = state["optimizer"]["state"] if state["optimizer"] else {}
    return {f"model.{name}": value for name, value in state["model"].items()} | {
        f"optimizer.{index}.{name}": value for index, own in moments.items() for name, value in own.items()
    }


def _places(model: Module, optimizer: Optimizer, stored: Collection[str]) -> dict[str, Tensor]:
    """The tensors to read into, by their stored keys. A weight that has had no update has no optimizer state.

    0.1.0 held a wrapper either with its towers or as its text-only class, so its names and numbers differ.
    """
    keys = {
        as_in_wrapper(model, key.removeprefix("model.")): key for key in stored if key.startswith("model.")
    }
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    adapted = {name for name in keys if ".lora_" in name and name.startswith(decoder_prefix(model))}
    if odd := sorted((trained.keys() - keys.keys()) | (adapted - trained.keys())):
        raise UserError(
            f"Only one of the checkpoint and the model trains {odd[0]}, so the run cannot be resumed. Fork "
            "it from its latest snapshot."
        )
    places = {keys[name]: weight.detach() for name, weight in trained.items()}
    numbers = sorted(
        int(found[1]) for key in stored if (found := re.fullmatch(r"optimizer\.(\d+)\.step", key))
    )
    # When every weight has a state, their order is enough to pair them.
    weights = (
        dict(zip(numbers, trained.values(), strict=True))
        if len(numbers) == len(trained)
        else dict(enumerate(optimizer.param_groups[0]["params"]))
    )
    for number in numbers:
        weight = weights[number]
        own = {moment: torch.zeros_like(weight) for moment in _MOMENTS}
        optimizer.state[weight] = own = own | {"step": torch.zeros((), device=weight.device)}
        places |= {f"optimizer.{number}.{key}": value for key, value in own.items()}
    return places


def _cause(error: Any) -> BaseException:
    """torch reports any rank's failure as an exception that `except Exception` would miss."""
    return next(cause for cause, _ in error.failures.values())
