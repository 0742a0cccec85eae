"""What every engine does: it takes requests at any time, and hands each back when it has finished."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import count
from typing import Any

from rlcore.engines.rows import Row, Sampler, rows_of
from rlcore.types import Completion, Request

Finished = tuple[int, list[Completion]]  # a request's ticket, and its completions


class Engine(ABC):
    @abstractmethod
    def submit(self, request: Request) -> int:
        """Queue a request, and return its ticket."""

    @abstractmethod
    def poll(self) -> list[Finished]:
        """Sample for a moment, and return the requests that have finished since the last call, if any."""

    @abstractmethod
    def reset(self) -> None:
        """Drop every unfinished request, and forget the finished ones. It must come before an update."""

    @abstractmethod
    def weights_updated(self, version: int) -> None:
        """Sample from the trainer's current weights from now on."""

    def stage_weights(self, version: int) -> Callable[[], None]:
        """`weights_updated` in two parts: copy the weights now, and sample from them after the later call."""
        raise NotImplementedError("only a server samples while the trainer's weights change")

    def sleep(self) -> None:  # noqa: B027 - not every engine holds any
        """Leave the device's memory to the trainer, until the next `weights_updated`."""

    def close(self) -> None:  # noqa: B027
        """Give up whatever the engine holds."""

    def generate(self, requests: Sequence[Request]) -> Generator[tuple[int, list[Completion]], None, None]:
        """Yield each request's index and completions as they finish.

        Nothing is carried over to the next call, whose rounding would then differ after a resume.
        """
        try:
            indices = {self.submit(request): index for index, request in enumerate(requests)}
            while indices:
                for ticket, completions in self.poll():
                    yield indices.pop(ticket), completions
        finally:
            self.reset()


class RowEngine(Engine):
    """An engine that completes rows, one for each sample of a request."""

    def __init__(self, tokenizer: Any, eos_ids: frozenset[int]) -> None:
        self._sampler = Sampler(tokenizer, eos_ids)
        self._version = 0
        self._tickets = count()
        self._groups: dict[int, list[Row]] = {}  # by ticket
        self._unfinished: dict[int, int] = {}

    @abstractmethod
    def _start(self, rows: list[Row]) -> None:
        """Take on the rows of one request."""

    @abstractmethod
    def _work(self) -> Iterable[Row]:
        """Sample for a moment. Returns each row once, when it has finished."""

    @abstractmethod
    def _drop(self) -> None:
        """Let go of every row."""

    def submit(self, request: Request) -> int:
        ticket = next(self._tickets)
        self._groups[ticket], self._unfinished[ticket] = rows_of(request, ticket), request.samples
        self._start(self._groups[ticket])
        return ticket

    def poll(self) -> list[Finished]:
        finished = []
        for row in self._work() if self._groups else ():
            self._unfinished[row.ticket] -= 1
            if not self._unfinished[row.ticket]:
                del self._unfinished[row.ticket]
                rows = self._groups.pop(row.ticket)
                finished.append(
                    (row.ticket, [self._sampler.completion(each, self._version) for each in rows])
                )
        return finished

    def reset(self) -> None:
        self._groups, self._unfinished = {}, {}
        self._drop()
