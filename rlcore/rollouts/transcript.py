"""One episode as it unfolds: its messages, its exact tokens, and what is left of its limits."""

import asyncio
import hashlib
import time
from array import array
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace

from rlcore.envs.base import Outage, Outcome
from rlcore.models.turns import Context, Turn, TurnEncoder
from rlcore.types import (
    Branch,
    Call,
    Completion,
    Ending,
    Episode,
    FinishReason,
    Message,
    Request,
    Segment,
    Tokens,
)

Sample = Callable[[Request], Awaitable[Completion]]


@dataclass(frozen=True)
class Limits:
    turns: int
    result_tokens: int
    seconds: float
    longest: int  # tokens in any one sequence


@dataclass(frozen=True)
class Reply:
    """A turn of the model's, with the tokens that it was given and those that it wrote."""

    context: Context
    completion: Completion
    turn: Turn
    place: int  # in the conversation


class LimitReached(Exception):
    """No further turn can be sampled. The transcript's `ending` says why."""


class Clock:
    """Counts an episode's time but for its sampling, which takes longer the more episodes there are."""

    def __init__(self, seconds: float) -> None:
        self.waited, self._seconds = 0.0, seconds
        self._since: float | None = None
        self._sampling = 0
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises `TimeoutError` when the time is up."""
        async with asyncio.timeout(None) as self._timeout:
            self._update()
            try:
                yield
            finally:
                self._timeout = None
                self._update()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._sampling += 1
        self._update()
        try:
            yield
        finally:
            self._sampling -= 1
            self._update()

    def _update(self) -> None:
        now = time.monotonic()
        self.waited += 0.0 if self._since is None else now - self._since
        self._since = now if self._timeout and not self._sampling else None
        if self._timeout and not self._timeout.expired():
            deadline = asyncio.get_running_loop().time() + self._seconds - self.waited
            self._timeout.reschedule(None if self._sampling else deadline)


@dataclass
class _Growing:
    """A branch, to which further turns may be added."""

    prompt_ids: Tokens
    tokens: Tokens  # the prompt's too
    segments: list[Segment] = field(default_factory=list)


class Transcript:
    """`request` has the episode's seed, how it is sampled, and its limit on tokens."""

    def __init__(self, encoder: TurnEncoder, sample: Sample, request: Request, limits: Limits) -> None:
        self.encoder, self.limits, self.clock = encoder, limits, Clock(limits.seconds)
        self._sample, self._request = sample, request
        self.conversation: list[Message] = []
        self.parents: list[int | None] = []  # of an agent's messages
        self.calls: list[Call] = []
        self.ending: Ending = "finished"
        self.forfeit = ""
        self._replies: list[int] = []
        self._cut_turns: list[int] = []
        self._branches: list[_Growing] = []
        self._asked: Counter[bytes] = Counter()  # how often each turn has been asked for
        self._spent = 0  # tokens
        self._first: Context | None = None
        self._text = ""  # of the latest turn

    def add(self, message: Message) -> int:
        """Returns its place in the conversation."""
        self.conversation.append(message)
        return len(self.conversation) - 1

    async def reply(
        self,
        context: Context,
        after: Reply | None = None,
        stop: tuple[str, ...] = (),
        most: int | None = None,
        sampled: Callable[[], None] = lambda: None,
    ) -> Reply:
        """Sample a turn. What its context adds to the reply that it comes `after` counts as spent.

        `sampled` is called just before the turn is added to the conversation.
        """
        tokens = context.token_ids
        if not self._asked:
            self._first = context
            self._require_room(len(tokens))
        if self._asked.total() >= self.limits.turns:
            raise self._reached("turn_limit")
        if after:
            self._spent += max(
                0, len(tokens) - len(after.context.token_ids) - len(after.completion.token_ids)
            )
        if (room := min(self._request.max_tokens - self._spent, self.limits.longest - len(tokens))) < 1:
            raise self._reached("token_limit")
        request = replace(
            self._request,
            prompt_ids=tokens,
            samples=1,
            max_tokens=min(room, most or room),
            stop=(*self._request.stop, *context.stop, *stop),
            stop_ids=context.stop_ids,
            seed=self._seed(tokens, stop, most),
            is_continued=True,
        )
        with self.clock.paused():
            completion = await self._sample(request)
        self._spent += len(completion.token_ids)
        # Concurrent turns each have the room that was left when they began, and may pass the limit together.
        if (completion.truncated and request.max_tokens == room) or self._spent > self._request.max_tokens:
            self._reached("token_limit")
        turn = self.encoder.parse(context, completion)
        sampled()
        if not self._branches:  # of concurrent turns, the one that ends first
            self._first = context
        self._replies.append(place := self.add(turn.message))
        if completion.truncated and request.max_tokens < room:
            self._cut_turns.append(place)
        self._keep(tokens, replace(completion.segments[0], message=place))
        self._text = turn.text
        return Reply(context, completion, turn, place)

    def completion(self, outcome: Outcome, failure: str = "") -> Completion:
        branches = tuple(Branch(each.prompt_ids, tuple(each.segments)) for each in self._branches)
        episode = Episode(
            tuple(self.conversation),
            tuple(self._replies),
            self.ending,
            tuple(self.calls),
            branches,
            prompt=self._first.text if self._first else "",
            tools=tuple(self._first.tools) if self._first else (),
            waiting_seconds=self.clock.waited,
            failure=failure,
            reward=outcome.reward,
            forfeit=self.forfeit,
            cut_turns=tuple(self._cut_turns),
            state=outcome.state,
            pickled=outcome.pickled,
            parents=tuple(self.parents),
        )
        finish: FinishReason = "length" if self.ending == "token_limit" else "stop"
        return Completion(branches[0].segments if branches else (), self._text, finish, episode)

    def _require_room(self, prompt_tokens: int) -> None:
        if prompt_tokens > (most := self.limits.longest - self._request.max_tokens):
            raise Outage(
                f"The episode's first prompt has {prompt_tokens:,} tokens, and there is room for {most:,}. "
                "Raise sampling.max_prompt_tokens as far as the model's context allows, or shorten it."
            )

    def _reached(self, limit: Ending) -> LimitReached:
        self.ending = limit if self.ending == "finished" else self.ending
        return LimitReached()

    def _seed(self, tokens: Tokens, stop: tuple[str, ...], most: int | None) -> int:
        """It follows from what is asked, and not from the order in which an agent's calls arrive."""
        options = repr((stop, most)).encode() if stop or most else b""
        asked = hashlib.blake2b(array("l", tokens).tobytes() + options, digest_size=16).digest()
        self._asked[asked] += 1
        own = f"{self._request.seed} {self._asked[asked]}".encode()
        return int.from_bytes(hashlib.blake2b(asked + own, digest_size=7).digest())

    def _keep(self, context: Tokens, sampled: Segment) -> None:
        """Add the turn to the branch that its context continues token for token, or else begin another."""
        continued = [each for each in self._branches if context[: len(each.tokens)] == each.tokens]
        if not (branch := max(continued, key=lambda each: len(each.tokens), default=None)):
            self._branches.append(branch := _Growing(context, context))
        if between := context[len(branch.tokens) :]:
            branch.segments.append(Segment(between, (0.0,) * len(between), False, sampled.policy_version))
        branch.segments.append(sampled)
        branch.tokens = context + sampled.token_ids
