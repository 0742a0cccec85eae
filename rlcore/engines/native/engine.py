"""Continuous batching: each turn either reads new prompts or adds tokens to the running rows."""

from contextlib import ExitStack
from typing import Any

import torch

from rlcore.engines.base import RowEngine
from rlcore.engines.native.cache import Cache, page_bytes
from rlcore.engines.native.decode import Decoder
from rlcore.engines.native.draw import draw_next
from rlcore.engines.native.pages import pages_for
from rlcore.engines.native.prefill import prefill
from rlcore.engines.native.room import PROMPT_TOKENS, cache_bytes
from rlcore.engines.native.scheduler import Limits, Scheduler
from rlcore.engines.rows import Row
from rlcore.models.device import forget_shapes
from rlcore.models.linear import packed_weights
from rlcore.models.policy import Policy
from rlcore.models.sizing import MOST_ROWS

_PACKING_PAYS_FROM = 12  # new tokens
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
        self._policy, self._decoder, self._cache = policy, decoder or Decoder(policy), Cache(policy)
        self._state_bytes = sum(mixer.state_bytes for mixer in policy.mixers)
        self.keeps = self._turns = 0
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
        self._cache = Cache(self._policy)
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
        policy, scheduler = self._policy, self._scheduler
        assert scheduler
        with torch.no_grad(), policy.autocast():
            if admitted := scheduler.admit():
                branches = [branch for branch, _ in admitted]
                self._grow(scheduler)
                hidden = prefill(policy, self._cache, admitted, is_recurrent=self._state_bytes > 0)
                drawn = draw_next(policy.logits(hidden), [branch.rows for branch in branches])
            else:
                batch = scheduler.batch(self._decoder.most_steps)
                branches = batch.branches
                self._grow(scheduler)
                self._cache.copy(batch.page_copies, batch.state_copies)
                drawn = self._decoder.decode(self._cache, batch)
        for row, tokens in zip((row for branch in branches for row in branch.rows), drawn, strict=True):
            self._sampler.extend(row, tokens)
        self._turns += 1
        if not self._turns % _TURNS_OF_SHAPES:
            forget_shapes(policy.device)
        return scheduler.advance(branches)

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
        room = cache_bytes(policy, held=self._cache.nbytes)
        # States get at most half. Beside those that are stored, a step holds copies of one layer's.
        rows = max(1, min(MOST_ROWS[kind], room // (3 * self._state_bytes or 1)))
        pages = (room - 3 * rows * self._state_bytes // 2) // (page_bytes(policy) or 1)
        return Limits(pages, rows, PROMPT_TOKENS[kind], self._state_bytes > 0, self._decoder.merges_rows)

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
