"""Makes this process one of torchrun's ranks, and ends every rank when one fails, dies or falls silent.

torchrun ends the ranks of one machine only, and a rank that waits on a GPU for a dead one never returns to
Python. So a thread of each rank compares notes with the others every second.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import torch
import torch.distributed as dist

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.models.device import choose_device
from rlcore.rundir.ending import FINISHED, LOST_RANK, Ending, ending_of
from rlcore.system.torchrun import place_on_machine

_BEAT_SECONDS = 1.0
_SILENCE = timedelta(seconds=30)
_UNWIND_SECONDS = 2.0


class Heartbeat:
    def __init__(self) -> None:
        self.last_words: Callable[[Ending], None] = lambda ending: None  # when the main thread is stuck
        self._group = dist.new_group(backend="gloo", timeout=_SILENCE)
        self._own: Ending | None = None
        self._agreed = LOST_RANK
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def agree(self, own: Ending) -> Ending:
        """How the run ended, given how it did for this rank. Every rank gets the same answer."""
        self._own = own
        self._leaving.set()
        self._thread.join()
        return self._agreed

    def _watch(self) -> None:
        with suppress(RuntimeError):  # gloo's word for a closed connection, or for silence
            while not (agreed := self._compare_notes()):
                self._leaving.wait(_BEAT_SECONDS)
            self._agreed = agreed
        if dist.get_rank() and self._agreed.status != "finished":
            # torchrun ends rank 0 when another exits, and it has yet to record the cause. It never
            # comes here.
            with suppress(RuntimeError):
                dist.barrier(self._group)
            os._exit(1)
        if not self._leaving.wait(_UNWIND_SECONDS):
            try:
                self.last_words(self._agreed)
            finally:
                os._exit(1)

    def _compare_notes(self) -> Ending | None:
        notes: list[Ending | None] = [None] * dist.get_world_size()
        dist.all_gather_object(notes, self._own, self._group)
        failures = (note for note in notes if note and note.status != "finished")
        return next(failures, notes[0] if all(notes) else None)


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
    """The life of a rank other than 0. Unless the run finishes, the heartbeat ends the process."""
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
