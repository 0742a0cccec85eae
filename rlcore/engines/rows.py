"""The bookkeeping of sampling: keeps each row's tokens, and decides when the row has finished."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from random import Random
from typing import Any

from rlcore.errors import UserError
from rlcore.formats.thinking import MARKERS
from rlcore.types import Completion, FinishReason, Request, Segment


@dataclass
class Row:
    """One completion in the making. It has its own random numbers, so batching cannot change it."""

    request: Request
    random: Random
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    uniforms: list[float] = field(default_factory=list)  # the native engine's draws, by position
    ticket: int = 0  # its request's


def rows_of(request: Request, ticket: int = 0) -> list[Row]:
    return [Row(request, Random(f"{request.seed} {each}"), ticket=ticket) for each in range(request.samples)]


@dataclass(frozen=True)
class Sampler:
    tokenizer: Any
    eos_ids: frozenset[int]
    _pieces: dict[int, str] = field(default_factory=dict)  # decoding is slow beside a GPU's pace

    def extend(self, row: Row, drawn: Iterable[tuple[int, float]]) -> None:
        """Add tokens with their log-probs until the row finishes. Any after that are dropped."""
        for token, logprob in drawn:
            self.append(row, token, logprob)
            if row.finish_reason:
                return

    def append(self, row: Row, token: int, logprob: float) -> None:
        """Every engine's tokens pass through here, so all end a completion at the same one."""
        if math.isnan(logprob):
            raise UserError(
                "The model's output is no longer finite, so training has diverged. Lower the rate.",
                "optimizer.learning_rate",
            )
        row.tokens.append(token)
        row.logprobs.append(logprob)
        if self._wrote_end_token(row) or self._wrote_stop_string(row) or self._wrote_last_line(row):
            row.finish_reason = "stop"
        elif len(row.tokens) >= row.request.max_tokens:
            row.finish_reason = "length"

    def completion(self, row: Row, policy_version: int) -> Completion:
        assert row.finish_reason
        text = self._decode(row.tokens[:-1] if self._wrote_end_token(row) else row.tokens)
        end = min((text.index(stop) for stop in row.request.stop if stop in text), default=len(text))
        segment = Segment(tuple(row.tokens), tuple(row.logprobs), policy_version=policy_version)
        return Completion((segment,), text[:end], row.finish_reason)

    def _wrote_end_token(self, row: Row) -> bool:
        return row.tokens[-1] in self.eos_ids or row.tokens[-1] in row.request.stop_ids

    def _wrote_stop_string(self, row: Row) -> bool:
        # Decoded alone, a token may lose a space or hold part of a character, but it keeps the rest.
        if not any(stop[-1:] in self._piece(row) or not "!" <= stop[-1] <= "~" for stop in row.request.stop):
            return False
        # A token is at least a byte. One more, because decoding may drop the first one's space.
        tail = self._decode(row.tokens[-1 - max(len(stop.encode()) for stop in row.request.stop) :])
        return any(stop in tail for stop in row.request.stop)

    def _wrote_last_line(self, row: Row) -> bool:
        pattern = row.request.last_line
        if not pattern or "\n" not in self._piece(row):
            return False
        return bool(re.search(pattern, self._decode(row.tokens), re.MULTILINE))

    def _piece(self, row: Row) -> str:
        if (token := row.tokens[-1]) not in self._pieces:
            self._pieces[token] = self._decode([token])
        return self._pieces[token]

    def _decode(self, tokens: list[int]) -> str:
        """Without special tokens, except those that tell thinking from the reply."""
        return "".join(
            "".join(self._markers[token] for token in run) if is_marker else self._words(list(run))
            for is_marker, run in groupby(tokens, self._markers.__contains__)
        )

    def _words(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    @cached_property
    def _markers(self) -> dict[int, str]:
        """The markers of thinking that are special tokens of this model, by id."""
        ids = {marker: self.tokenizer.convert_tokens_to_ids(marker) for marker in MARKERS}
        return {
            token: marker
            for marker, token in ids.items()
            if token not in (None, self.tokenizer.unk_token_id) and not self._words([token])
        }
