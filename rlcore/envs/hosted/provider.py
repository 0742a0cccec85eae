"""The trainer's side: starts the host, and passes each episode's requests to it."""

import asyncio
import base64
import itertools
import json
import os
import pickle
import signal
import socket
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlcore.envs.base import Env, Offer, Outage, Outcome, Provider, Result, Row
from rlcore.envs.hosted.frames import CLOSE_SECONDS, HEADER, HOST, Named, frame
from rlcore.errors import UserError
from rlcore.plugins.loading import find
from rlcore.plugins.rows import IMPORT_SECONDS
from rlcore.system.children import explain_death
from rlcore.system.secrets import plugin_environment

_LOOPBACK = "127.0.0.1,localhost"


class Hosted(Provider):
    """A task's tools and environment, or its agent. Each is FILE.py:name, plugin:NAME or a Python object's.

    With `keeps_copy`, an episode's outcome has a copy of its environment for reward functions.
    """

    def __init__(
        self,
        tools: Sequence[str],
        environment: str | None = None,
        agent: str | None = None,
        *,
        keeps_copy: bool = False,
    ) -> None:
        self._tools, self._environment, self._agent = tuple(tools), environment, agent
        self.keeps_copy = keeps_copy
        self.offer = Offer()
        self._named = Named((), None, None)
        self._host: _Host | None = None

    @property
    def has_environment(self) -> bool:
        return self._environment is not None

    async def start(self) -> Offer:
        self._named = Named(
            tuple(find(name, "tool") for name in self._tools),
            find(self._environment, "environment") if self._environment else None,
            find(self._agent, "agent") if self._agent else None,
        )
        try:
            channel = _Channel(await self.host())
            try:
                offer = await asyncio.wait_for(channel.ask("offer"), IMPORT_SECONDS)
            finally:
                await channel.close()
        except Outage as outage:
            raise UserError(str(outage)) from None
        except TimeoutError:
            raise UserError(
                f"Making {self._environment} took over {IMPORT_SECONDS:g} seconds. "
                "Make it in Python to find the cause."
            ) from None
        self.offer = Offer(
            tuple(offer["tools"]), offer["has_reward"], offer["talks_back"], tuple(offer["hinted"])
        )
        return self.offer

    def episode(self, seed: int, result_characters: int) -> Env:
        return _HostedEnv(self, seed, result_characters)

    async def close(self) -> None:
        if self._host:
            await self._host.close()

    async def host(self) -> "_Host":
        """The running host, or a new one if it has died."""
        if self._host is None or self._host.has_ended:
            self._host = _Host(self._named, self._host)
        host = self._host
        await host.ready()
        return host


class _HostedEnv(Env):
    def __init__(self, provider: Hosted, seed: int, result_characters: int) -> None:
        self._provider, self._seed, self._characters = provider, seed, result_characters
        self._channel: _Channel | None = None
        self._reward: float | None = None  # an agent's

    async def open(self) -> None:
        await self._provider.host()

    async def reset(self, row: Row) -> str | None:
        return await self._ask("reset", dict(row)) if self._provider.has_environment else None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        text, error, cut, cause = await self._ask("call", name, dict(arguments), self._characters)
        return Result(text, error, cut, cause=cause)

    async def on_reply(self, text: str) -> str | None:
        return await self._ask("on_reply", text) if self._provider.offer.talks_back else None

    async def solve(self, row: Row, base_url: str, api_key: str) -> None:
        self._reward = await self._ask("solve", dict(row), base_url, api_key)

    async def outcome(self) -> Outcome:
        if not self._provider.has_environment:
            return Outcome(self._reward)
        reward, state, copy = await self._ask("outcome", self._provider.keeps_copy)
        return Outcome(reward, state, base64.b64decode(copy))

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _ask(self, method: str, *arguments: Any) -> Any:
        """The first request starts the process, so an episode that calls no plain tool never has one."""
        if self._channel is None:
            host = await self._provider.host()
            self._channel = self._channel or _Channel(host, self._seed)
        return await self._channel.ask(method, *arguments)


class _Channel:
    """The requests of one episode, which its process answers in order."""

    def __init__(self, host: "_Host", seed: int = 0) -> None:
        self._host, self._number = host, next(host.numbers)
        self._waiting: deque[asyncio.Future[tuple[str, Any]]] = deque()
        self._ended = asyncio.Event()
        self._cause = ""
        host.channels[self._number] = self
        host.send(self._number, pickle.dumps(seed))

    async def ask(self, method: str, *arguments: Any) -> Any:
        if self._ended.is_set():
            raise Outage(self._cause)
        self._host.send(self._number, pickle.dumps((method, arguments)))
        self._waiting.append(answer := asyncio.get_running_loop().create_future())
        status, value = await answer
        if status != "ok":
            raise Outage(value)
        return value

    def receive(self, status: str, value: Any) -> None:
        if not (answer := self._waiting.popleft()).cancelled():
            answer.set_result((status, value))

    def end(self, cause: str) -> None:
        self._cause = cause
        self._ended.set()
        while self._waiting:
            self.receive("failed", cause)

    async def close(self) -> None:
        if self._ended.is_set():
            return
        self._host.send(self._number)
        try:
            await asyncio.wait_for(self._ended.wait(), CLOSE_SECONDS + 2)
        except TimeoutError:  # the host itself does not answer
            self._host.forget(self._number, "was ended", is_stuck=True)


class _Host:
    """One host process, from its start to its death."""

    def __init__(self, named: Named, earlier: "_Host | None") -> None:
        self.channels: dict[int, _Channel] = {}
        self.numbers = itertools.count(HOST + 1)
        self.has_ended = False
        self._named = named
        self._names = ", ".join(each.attribute for each in named.all)
        self._writer: asyncio.StreamWriter | None = None
        self._is_stuck = False
        self._failure = ""
        self._settled = asyncio.Event()  # the import has worked or failed
        self._ending = asyncio.Event()
        self._life = asyncio.create_task(self._live(earlier))

    async def ready(self) -> None:
        await self._settled.wait()
        if self.has_ended:
            raise Outage(self._failure or f"The process of {self._names} has ended.")

    def send(self, number: int, content: bytes = b"") -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(number, content))

    def forget(self, number: int, how: str, is_stuck: bool = False) -> None:
        if channel := self.channels.pop(number, None):
            channel.end(f"The process of {self._names} {how}.")
        self._is_stuck |= is_stuck
        if self._is_stuck and not self.channels:  # only a new host is rid of a thread that hangs
            self._end()

    async def close(self) -> None:
        self._end()
        await asyncio.wait([self._life])

    def _end(self) -> None:
        self.has_ended = True
        self._ending.set()

    async def _live(self, earlier: "_Host | None") -> None:
        how = "was ended"
        try:
            if earlier:  # it may hold a port or a GPU's memory
                await earlier.close()
            how = explain_death(code) if (code := await self._run()) else how
        except OSError as error:
            how = f"could not start: {error.strerror}"
        finally:
            self.has_ended = True
            if not self._settled.is_set():
                self._failure = self._failure or (
                    f"The process that imports {self._names} {how}. Run it with Python to find the cause."
                )
                self._settled.set()
            for number in list(self.channels):
                self.forget(number, how)

    async def _run(self) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            reader, self._writer = await asyncio.open_connection(sock=ours)
            process = await asyncio.create_subprocess_exec(
                *[sys.executable, "-P", "-m", "rlcore.envs.hosted.host"],
                stdin=theirs.fileno(),
                stdout=2,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the trainer, which then closes each episode
            )
        self.send(HOST, pickle.dumps(self._named))
        timer = asyncio.get_running_loop().call_later(IMPORT_SECONDS, self._give_up)
        tasks = [
            asyncio.create_task(each) for each in (self._read(reader), self._ending.wait(), process.wait())
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self.has_ended = True
            with suppress(OSError):
                ours.shutdown(socket.SHUT_WR)  # the host closes its episodes and ends, as when we die
            await asyncio.wait(tasks[-1:], timeout=CLOSE_SECONDS + 3)
            await asyncio.wait(tasks[:1], timeout=0.5)  # for its last words
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()
            self._writer.transport.abort()
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
        return await process.wait()

    def _give_up(self) -> None:
        if not self._settled.is_set():
            self._failure = (
                f"Importing {self._names} took over {IMPORT_SECONDS:g} seconds. "
                "Run the file with Python to find the cause."
            )
            self._end()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                number, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                status, value = json.loads(await reader.readexactly(size))
                if number == HOST and status == "ok":
                    self._settled.set()
                elif number == HOST:
                    self._failure = value
                elif status in ("ended", "stuck"):
                    self.forget(number, value, is_stuck=status == "stuck")
                elif channel := self.channels.get(number):
                    channel.receive(status, value)


def _environment() -> dict[str, str]:
    variables = plugin_environment()
    direct = variables.get("no_proxy") or variables.get("NO_PROXY", "")
    direct = direct if direct == "*" else f"{direct},{_LOOPBACK}".lstrip(",")
    return variables | {
        "no_proxy": direct,
        "NO_PROXY": direct,
        # Episodes already run side by side, and a fork would wait for ever for these libraries' threads.
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "PYTHONHASHSEED": "0",  # the order of sets
        "PYTHONUNBUFFERED": "1",
    }
