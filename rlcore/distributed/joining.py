"""Makes this process one of torchrun's ranks."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import torch
import torch.distributed as dist

from rlcore.config import RunConfig
from rlcore.distributed.heartbeat import Heartbeat
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.models.loading import choose_device
from rlcore.rundir.ending import FINISHED, ending_of
from rlcore.system.torchrun import place_on_machine

_PATIENCE = timedelta(hours=1)  # for the slowest rank to start, or to load its model


@contextmanager
def join(config: RunConfig) -> Iterator[tuple[World, Heartbeat]]:
    on_gpus = choose_device(config)[0].type == "cuda"
    if on_gpus:
        index, count = place_on_machine()
        if count > (visible := torch.cuda.device_count()):
            raise UserError(
                f"The run has {count} processes on this machine, which shows {visible} GPUs. "
                "Ask for fewer, or check CUDA_VISIBLE_DEVICES.",
                "hardware.gpus",
            )
        torch.cuda.set_device(index)
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo", timeout=_PATIENCE)
    yield World(joined=True), Heartbeat()
    # Not after a failure, when it could wait for a rank that is gone.
    if dist.is_initialized():
        dist.destroy_process_group()


def follow(config: RunConfig) -> None:
    """The life of a rank other than 0. Unless the run finishes, the watch ends the process."""
    # torchrun signals every rank. Rank 0 stops the run, and would take this one's going for a death.
    with join(config) as (world, heartbeat), stops_ignored():
        try:
            world.follow()
        except Exception as error:
            ending = ending_of(error, config)
            heartbeat.agree(replace(ending, reason=f"Rank {world.rank}: {ending.reason}"))
        heartbeat.agree(FINISHED)


@contextmanager
def stops_ignored() -> Iterator[None]:
    handlers = {stop: signal.signal(stop, signal.SIG_IGN) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
