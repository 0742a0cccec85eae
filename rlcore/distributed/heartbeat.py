"""Ends every rank when one fails, dies or falls silent.

torchrun ends the ranks of one machine only, and a rank that waits on a GPU for a dead one never
returns to Python. So a thread of each rank compares notes with the others every second.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist

from rlcore.rundir.ending import LOST_RANK, Ending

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
