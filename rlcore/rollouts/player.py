"""Plays many episodes at once, none waiting for another.

The episodes run on an event loop of their own, where they wait for their tools. The calling thread does
nothing but keep the engine sampling whichever turns are ready.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from queue import Empty, SimpleQueue
from random import Random

from rlcore.config.episodes import is_server
from rlcore.config.verifiers import ENVIRONMENT
from rlcore.engines.base import Engine
from rlcore.envs.base import Env
from rlcore.envs.endpoint import Endpoint
from rlcore.envs.opening import Providers
from rlcore.errors import UserError
from rlcore.models.turns import TurnEncoder
from rlcore.rollouts.agent import AgentEpisode, with_forfeits_paid
from rlcore.rollouts.episode import converse, play
from rlcore.rollouts.episode_records import is_valid
from rlcore.rollouts.transcript import Limits, Transcript
from rlcore.system.connections import affordable_connections
from rlcore.system.event_loop import EventLoop
from rlcore.system.stopping import raise_if_cancelled
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.episodes import episode_messages, episode_row
from rlcore.types import Completion, Group, Prompt, Request

_MOST_EPISODES = 512  # at once. Each may have a process
_CHARACTERS_A_TOKEN = 32  # more than any text has, so that a result is cut by its tokens
# Turns that are ready together are read in one pass, and computed once for as long as they are alike. So the
# engine waits this long for the next one or, when it has other work, at most a share of its last step.
_PATIENCE_SECONDS, _PATIENCE_SHARE, _MOST_PATIENCE = 0.02, 0.25, 10


@dataclass(frozen=True)
class _Wanted:
    request: Request
    answer: asyncio.Future[Completion]


@dataclass(frozen=True)
class _Ended:
    index: int
    sample: int
    completion: Completion


_Inbox = SimpleQueue[_Wanted | _Ended | Exception]


@contextmanager
def open_player(assignments: Sequence[Assignment], encoder: TurnEncoder, longest: int) -> Iterator["Player"]:
    """Starts the tools, environments and agents of the sources, which must all have some."""
    with EventLoop() as loop:
        player = Player(loop, {each.index: each for each in assignments}, encoder, longest)
        try:
            loop.run(player.start())
            yield player
        finally:
            loop.run(player.close())


class Player:
    def __init__(
        self, loop: EventLoop, assignments: Mapping[int, Assignment], encoder: TurnEncoder, longest: int
    ) -> None:
        self._loop, self._assignments, self._encoder, self._longest = loop, assignments, encoder, longest
        self._providers: dict[int, Providers] = {}  # by task. Those that name the same share them
        self._endpoint = Endpoint()
        self._places = asyncio.Semaphore(affordable_connections(4 * _MOST_EPISODES) // 4 or 1)
        self._episodes: set[asyncio.Task[None]] = set()
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        started: dict[object, Providers] = {}
        for index, each in self._assignments.items():
            key = (*each.config.episode_parts.items(), *(v.name for v in each.verifiers))
            try:
                is_new = key not in started
                self._providers[index] = started[key] = Providers(each.config) if is_new else started[key]
                if is_new:
                    await started[key].start()
            except UserError as error:
                raise UserError(error.message, f"{each.key}.{error.key}") from None

    async def close(self) -> None:
        await self._end_episodes()
        await asyncio.gather(
            self._endpoint.close(), *(each.close() for each in set(self._providers.values()))
        )

    def plays(self, prompt: Prompt) -> bool:
        return prompt.task in self._assignments

    def is_outage(self, groups: Sequence[Group]) -> bool:
        """Whether, in some task, most of the episodes that needed its MCP or OpenEnv server have crashed."""
        excess: Counter[int] = Counter()  # of crashes, by task
        for group in groups:
            source = self._assignments[group.prompt.task].config if self.plays(group.prompt) else None
            if not (source and any(map(is_server, source.episode_parts.values()))):
                continue
            for episode in filter(None, (rollout.completion.episode for rollout in group.rollouts)):
                if episode.ending == "crash":
                    excess[group.prompt.task] += 1
                elif is_server(source.environment or "") or any(map(is_valid, episode.calls)):
                    excess[group.prompt.task] -= 1
        return any(count > 0 for count in excess.values())

    def generate(
        self, engine: Engine, prompts: Sequence[Prompt], requests: Sequence[Request]
    ) -> Generator[tuple[int, list[Completion]], None, None]:
        """As `Engine.generate`, but a request's samples are episodes wherever its prompt's task has them."""
        inbox: _Inbox = SimpleQueue()
        singles: dict[int, int] = {}  # the indices of the requests that are one answer, by ticket
        turns: dict[int, asyncio.Future[Completion]] = {}  # by ticket
        groups: dict[int, dict[int, Completion]] = {i: {} for i, p in enumerate(prompts) if self.plays(p)}
        played: dict[int, list[Completion]] = {}
        held: list[int] = []  # groups whose rewards depend on the rest of the batch
        patience = 0.0
        try:
            self._loop.run(self._begin(inbox, [(i, prompts[i], requests[i]) for i in groups]))
            singles = {
                engine.submit(each): index for index, each in enumerate(requests) if index not in groups
            }
            while groups or singles or turns:
                for event in _arrivals(inbox, patience if singles or turns else None):
                    if isinstance(event, Exception):
                        raise event
                    if isinstance(event, _Wanted):
                        turns[engine.submit(event.request)] = event.answer
                        continue
                    (group := groups[event.index])[event.sample] = event.completion
                    if len(group) == requests[event.index].samples:
                        del groups[event.index]
                        played[event.index] = [group[sample] for sample in sorted(group)]
                        if self._has_forfeit(prompts[event.index], played[event.index]):
                            held.append(event.index)
                        else:
                            yield event.index, played[event.index]
                started = time.perf_counter()
                finished = engine.poll() if singles or turns else []
                patience = bool(finished) * _PATIENCE_SHARE * (time.perf_counter() - started)
                answers = [(turns.pop(ticket), each[0]) for ticket, each in finished if ticket in turns]
                if answers:
                    self._loop.loop.call_soon_threadsafe(_deliver, answers)
                yield from ((singles.pop(ticket), each) for ticket, each in finished if ticket in singles)
            for index in held:
                own = (group for i, group in played.items() if prompts[i].task == prompts[index].task)
                verifiers = self._assignments[prompts[index].task].verifiers
                mark = next((each.threshold for each in verifiers if each.name == ENVIRONMENT), None)
                yield index, with_forfeits_paid(played[index], chain.from_iterable(own), mark)
        finally:
            try:
                self._loop.run(self._end_episodes())
            finally:
                engine.reset()

    def _has_forfeit(self, prompt: Prompt, group: Sequence[Completion]) -> bool:
        offer = self._assignments[prompt.task].offer
        return bool(offer and offer.has_reward) and any(c.episode and c.episode.forfeit for c in group)

    async def _begin(self, inbox: _Inbox, wanted: Sequence[tuple[int, Prompt, Request]]) -> None:
        for index, prompt, request in wanted:
            for sample in range(request.samples):
                own = replace(
                    request, seed=Random(f"{request.seed} {sample}").getrandbits(31), affinity=index
                )
                self._episodes.add(asyncio.create_task(self._play(inbox, index, sample, prompt, own)))

    async def _play(self, inbox: _Inbox, index: int, sample: int, prompt: Prompt, request: Request) -> None:
        async def next_turn(wanted: Request) -> Completion:
            inbox.put(_Wanted(wanted, answer := asyncio.get_running_loop().create_future()))
            return await answer

        assignment = self._assignments[prompt.task]
        source, template = assignment.config, assignment.template(prompt.problem)
        result_tokens = source.max_result_tokens or max(1, request.max_tokens // 2)
        limits = Limits(source.turn_limit, result_tokens, source.time_limit, self._longest)
        await self._places.acquire()
        env = Env()
        try:
            env = self._providers[prompt.task].episode(request.seed, _CHARACTERS_A_TOKEN * result_tokens)
            transcript = Transcript(self._encoder, next_turn, request, limits)
            messages = episode_messages(template, prompt.problem)
            row = episode_row(prompt.problem, messages)
            if source.agent:
                turns = partial(AgentEpisode(transcript).run, env, row, self._endpoint)
            else:
                turns = partial(converse, transcript, env, row, messages, assignment.tools, template)
            inbox.put(_Ended(index, sample, await play(transcript, env, turns)))
        except Exception as error:
            inbox.put(error)
        finally:
            # A task of its own, which cancelling the episode does not reach.
            self._closing.add(closing := asyncio.create_task(env.close()))
            closing.add_done_callback(lambda _: self._places.release())

    async def _end_episodes(self) -> None:
        """Cancel those that have not ended, and wait until every one is closed."""
        for episode in self._episodes:
            episode.cancel()
        for tasks in (self._episodes, self._closing):
            await asyncio.gather(*tasks, return_exceptions=True)
            tasks.clear()


def _arrivals(inbox: _Inbox, patience: float | None) -> Iterator[_Wanted | _Ended | Exception]:
    """What has come, and what follows it closely. With None there is nothing else to do but wait for it."""
    if patience is None:
        yield _next(inbox)
    patience = _PATIENCE_SECONDS if patience is None else min(patience, _PATIENCE_SECONDS)
    until = time.monotonic() + _MOST_PATIENCE * patience
    with suppress(Empty):
        while True:
            yield inbox.get(timeout=max(0, min(patience, until - time.monotonic())))


def _next(inbox: _Inbox) -> _Wanted | _Ended | Exception:
    while True:
        raise_if_cancelled()  # no signal reaches a thread that samples ahead
        with suppress(Empty):
            return inbox.get(timeout=0.1)


def _deliver(answers: Sequence[tuple[asyncio.Future[Completion], Completion]]) -> None:
    for answer, completion in answers:
        if not answer.done():  # its agent has ended without it
            answer.set_result(completion)
