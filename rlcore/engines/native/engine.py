"""Continuous batching: each turn either reads new prompts or adds tokens to the running rows."""

import gc
from contextlib import ExitStack
from typing import Any

import torch

from rlcore.engines.base import RowEngine
from rlcore.engines.native.cache import Cache
from rlcore.engines.native.decode import Decoder
from rlcore.engines.native.draw import Drawn, draw_next
from rlcore.engines.native.pages import pages_for
from rlcore.engines.native.prefill import prefill
from rlcore.engines.native.room import PROMPT_TOKENS, cache_bytes
from rlcore.engines.native.scheduler import Branch, Limits, Scheduler
from rlcore.engines.rows import Row
from rlcore.models.device import forget_shapes
from rlcore.models.linear import packed_weights
from rlcore.models.policy import Policy
from rlcore.models.sizing import MOST_ROWS
from rlcore.system.memory import out_of_memory

_PACKING_PAYS_FROM = 12  # new tokens
_MOST_RETREATS = 8  # when memory runs out. Each halves the batches, and takes a quarter off the cache
_TURNS_OF_SHAPES = 64  # each turn has shapes of its own


class NativeEngine(RowEngine):
    """Samples from a policy on the prefix tree.

    `keeps` is how many bytes of cache it may hold while the trainer works, which saves capturing its CUDA
    graphs again. It may be set at any time.
    """

    def __init__(
        self, policy: Policy, tokenizer: Any, eos_ids: frozenset[int], decoder: Decoder | None = None
    ) -> None:
        super().__init__(tokenizer, eos_ids)
        self._policy, self._decoder = policy, decoder or Decoder(policy)
        self._cache = Cache(policy, self._decoder.key_dtype)
        self._state_bytes = sum(mixer.state_bytes for mixer in policy.mixers)
        self.keeps = self._turns = self._retreats = 0
        self._scheduler: Scheduler | None = None
        self._most_pages = self._rows = 0  # that the requests so far could come to
        self._pages_before = 0  # that earlier requests came to
        self._packing: ExitStack | None = None

    def weights_updated(self, version: int) -> None:
        self.reset()
        self._version = version

    def sleep(self) -> None:
        if self._cache.nbytes > self.keeps:
            self.close()

    def close(self) -> None:
        self._cache = Cache(self._policy, self._decoder.key_dtype)
        self._decoder.cache_moved()

    def _start(self, rows: list[Row]) -> None:
        request = rows[0].request
        self._scheduler = self._scheduler or Scheduler(self._limits())
        self._scheduler.add(rows)
        self._most_pages += pages_for(len(request.prompt_ids)) + len(rows) * (
            pages_for(request.max_tokens) + 1
        )
        self._rows += len(rows)
        if not self._packing and request.max_tokens >= _PACKING_PAYS_FROM:
            self._packing = ExitStack()
            with self._policy.autocast():
                self._packing.enter_context(packed_weights(self._policy.model))

    def _work(self) -> list[Row]:
        assert self._scheduler
        try:
            with (
                torch.inference_mode(self._policy.device.type == "cpu"),
                torch.no_grad(),
                self._policy.autocast(),
            ):
                branches, drawn = self._turn(self._scheduler)
        except (MemoryError, RuntimeError) as error:
            if not out_of_memory(error) or self._retreats == _MOST_RETREATS:
                raise
            branches, drawn = [], []
        if not branches:  # only here has the error let go of the turn's tensors
            self._retreat(self._scheduler)
        for row, tokens in zip((row for branch in branches for row in branch.rows), drawn, strict=True):
            self._sampler.extend(row, tokens)
        self._turns += 1
        if not self._turns % _TURNS_OF_SHAPES:
            forget_shapes(self._policy.device)
        return self._scheduler.advance(branches)

    def _turn(self, scheduler: Scheduler) -> tuple[list[Branch], Drawn]:
        if (admitted := scheduler.admit()).branches:
            branches = [branch for branch, _ in admitted.branches]
            self._grow(scheduler)
            self._cache.copy(admitted.page_copies, ())
            hidden = prefill(self._policy, self._cache, admitted.branches, is_recurrent=self._state_bytes > 0)
            return branches, draw_next(self._policy.logits(hidden), [branch.rows for branch in branches])
        batch = scheduler.batch(self._decoder.most_steps)
        self._grow(scheduler)
        self._cache.copy(batch.page_copies, batch.state_copies)
        return batch.branches, self._decoder.decode(self._cache, batch)

    def _retreat(self, scheduler: Scheduler) -> None:
        """Start again within smaller limits. The rows keep their tokens, which are read again."""
        self._retreats += 1
        self.close()
        gc.collect()
        torch.cuda.empty_cache()
        self._scheduler = Scheduler(self._limits())
        for rows in scheduler.unfinished():
            self._scheduler.add(rows)

    def _drop(self) -> None:
        if self._scheduler:
            self._pages_before = max(self._pages_before, self._scheduler.pages.highest)
        if self._packing:
            self._packing.close()
        self._scheduler, self._packing, self._most_pages, self._rows = None, None, 0, 0
        if self._policy.device.type != "cuda":  # where the memory is the whole machine's
            self.close()

    def _limits(self) -> Limits:
        policy, kind = self._policy, self._policy.device.type
        room = int(cache_bytes(policy, held=self._cache.nbytes) * 0.75**self._retreats)
        # States get at most half. Beside those that are stored, a step holds copies of one layer's.
        rows = max(1, min(MOST_ROWS[kind] >> self._retreats, room // (3 * self._state_bytes or 1)))
        pages = (room - 3 * rows * self._state_bytes // 2) // (self._cache.page_bytes or 1)
        prompt_tokens = PROMPT_TOKENS[kind] >> self._retreats
        return Limits(pages, rows, prompt_tokens, self._state_bytes > 0, self._decoder.merges_rows)

    def _grow(self, scheduler: Scheduler) -> None:
        """Make room for what the scheduler has handed out, and for more, since growing copies the cache."""
        cache, pages, states = self._cache, scheduler.pages, scheduler.states
        if pages.highest <= cache.page_room and states.highest <= cache.state_room:
            return
        # A CPU gives memory only as it is written to, so there all that could be needed is asked for at once.
        ahead = (
            pages.limit if self._policy.device.type == "cpu" else max(2 * pages.highest, self._pages_before)
        )
        self._decoder.cache_moved()
        cache.grow(
            max(pages.highest, min(ahead, self._most_pages, pages.limit)) * (pages.highest > cache.page_room),
            min(self._rows, states.limit),
        )
