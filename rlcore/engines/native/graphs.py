"""Decoding at a GPU's pace: a step has fixed shapes and never waits for the host, so a CUDA graph replays it.

The host fills a few tensors, replays the step several times, and only then looks at the tokens. What a row
draws past its end is dropped.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from rlcore.engines.native.cache import Cache
from rlcore.engines.native.decode import Decoder
from rlcore.engines.native.draw import Drawn, draw, uniforms
from rlcore.engines.native.kernels import paged_attention
from rlcore.engines.native.scheduler import Batch
from rlcore.models.fused_logprobs import fused_cutoffs
from rlcore.models.layout import CURRENT, Attention, Layout
from rlcore.models.policy import Policy
from rlcore.models.recurrent import Mixer

SIZES = (8, 16, 32, 64, 128, 192, 256, 384, 512)  # a batch is padded to the next of these


class FixedDecoder(Decoder):
    """Without `captures`, it issues the same step's operations one by one."""

    most_steps = 16
    merges_rows = False

    def __init__(self, policy: Policy, captures: bool = True, compiled: bool = False) -> None:
        super().__init__(policy)
        self.key_dtype = policy.compute_dtype
        self._captures, self._compiled = captures, compiled
        self._draw = torch.compile(draw) if compiled else draw
        self._width = 16  # pages in a row's table
        self._steps: dict[tuple[int, bool], tuple[Inputs, Callable[[], None]]] = {}  # by size and nucleus
        self._pool: tuple[int, int] | None = None  # the graphs take turns, so they share their memory
        self._stream = torch.cuda.Stream(policy.device) if captures else None

    def decode(self, cache: Cache, batch: Batch) -> Drawn:
        branches, count = batch.branches, len(batch.branches)
        if (pages := max(len(branch.pages) for branch in branches)) > self._width:
            self.cache_moved()
            self._width = 4 * pages
        size = next(size for size in SIZES if size >= count)
        has_nucleus = any(branch.rows[0].request.has_nucleus for branch in branches)
        if (size, has_nucleus) not in self._steps:
            inputs = Inputs(size, self._width, self.most_steps, self.policy.device, has_nucleus)
            step = partial(self.step, cache, inputs)
            self._steps[size, has_nucleus] = inputs, self._captured(step) if self._captures else step
        inputs, replay = self._steps[size, has_nucleus]
        inputs.load(batch)
        for _ in range(batch.steps):
            replay()
        tokens, logprobs = (each[:count, : batch.steps].tolist() for each in (inputs.drawn, inputs.logprobs))
        return [list(zip(*row, strict=True)) for row in zip(tokens, logprobs, strict=True)]

    def cache_moved(self) -> None:
        self._steps, self._pool = {}, None

    def step(self, cache: Cache, inputs: "Inputs") -> None:
        """Draw a token for every row, and make it the next step's input."""
        hidden = self.policy.hidden(
            inputs.tokens, inputs.positions, _FixedStep(cache, inputs, self._compiled)
        )
        randoms = inputs.randoms.index_select(1, inputs.step)
        logits = self.policy.logits(hidden)
        if inputs.has_nucleus:
            lowest = fused_cutoffs(logits, inputs.temperatures, inputs.top_ps, inputs.top_ks)
            logits.masked_fill_(logits < lowest, -torch.inf)
        tokens, logprobs = self._draw(logits, inputs.temperatures, randoms)
        inputs.drawn.index_copy_(1, inputs.step, tokens)
        inputs.logprobs.index_copy_(1, inputs.step, logprobs)
        inputs.tokens.copy_(tokens[:, 0])
        inputs.positions += 1
        inputs.step += 1

    def _captured(self, step: Callable[[], None]) -> Callable[[], None]:
        """The inputs are still all padding, so these trial steps touch no row's cache."""
        assert self._stream
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                step()  # compiles
                # A wait for the host would break the capture half-way, which PyTorch does not always survive.
                torch.cuda.set_sync_debug_mode("error")
                step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, go on using CUDA meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            step()
        self._pool = graph.pool()
        return graph.replay


class Inputs:
    """All that a step reads and writes, apart from the weights and the cache. Padding is all zeros."""

    def __init__(self, rows: int, width: int, steps: int, device: torch.device, has_nucleus: bool) -> None:
        zeros = partial(torch.zeros, device=device)
        self.tokens, self.positions, self.states = (zeros(rows, dtype=torch.long) for _ in range(3))
        self.tables = zeros(rows, width, dtype=torch.int32)
        self.temperatures, self.randoms = zeros(rows), zeros(rows, steps)
        self.has_nucleus, self.top_ps, self.top_ks = has_nucleus, zeros(rows), zeros(rows)
        self.step = zeros(1, dtype=torch.long)
        self.drawn, self.logprobs = zeros(rows, steps, dtype=torch.long), zeros(rows, steps)

    def load(self, batch: Batch) -> None:
        branches = batch.branches
        width = max(len(branch.pages) for branch in branches)
        for tensor, values in (
            (self.tokens, [branch.tokens[-1] for branch in branches]),
            (self.positions, [len(branch.tokens) - 1 for branch in branches]),
            (self.states, [branch.state for branch in branches]),
            (self.tables, [branch.pages + [0] * (width - len(branch.pages)) for branch in branches]),
            (self.temperatures, [branch.rows[0].request.temperature for branch in branches]),
            (self.top_ps, [branch.rows[0].request.nucleus.top_p for branch in branches]),
            (self.top_ks, [branch.rows[0].request.nucleus.top_k for branch in branches]),
            (self.randoms, [uniforms(branch.rows[0], batch.steps) for branch in branches]),
            (self.step, [0]),
        ):
            given = torch.tensor(values, dtype=tensor.dtype)
            tensor.zero_()[tuple(map(slice, given.shape))].copy_(given)


class _FixedStep(Layout):
    def __init__(self, cache: Cache, inputs: Inputs, compiled: bool) -> None:
        self.layers, self.inputs, self.compiled = iter(cache.layers), inputs, compiled
        self._cache, self._dtype = cache, cache.dtype

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        query, key, value = (
            each.transpose(0, 1).to(self._dtype).contiguous() for each in (query, key, value)
        )
        output = _attend(
            query, key, value, attention.sinks, attention.scale, attention.window, attention.softcap
        )
        return output.transpose(0, 1)

    def mix(self, mixer: Mixer, hidden: Tensor) -> Tensor:
        return self._cache.step(mixer, self.inputs.states, hidden)


@torch.library.custom_op("rollscope::paged_attention", mutates_args=())
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sinks: Tensor | None,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    """It finds its layer's pages where the compiler does not look, so one compiled layer serves them all."""
    step = CURRENT.get()
    assert isinstance(step, _FixedStep)
    attention = Attention(scale, window, softcap, sinks)
    return paged_attention(
        query, key, value, next(step.layers), step.inputs.tables, step.inputs.positions, attention
    )


_attend.register_fake(lambda query, key, value, *_: query.new_empty(*query.shape[:2], value.shape[2]))
