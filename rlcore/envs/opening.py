"""Starts whatever a source names as its tools, environment or agent, and joins them into one `Env`."""

import asyncio
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from rlcore.config.episodes import BUILT_IN_TOOLS, is_server
from rlcore.config.sources import Source
from rlcore.envs.base import Env, Offer, Outcome, Provider, Result, Row
from rlcore.errors import UserError
from rlcore.plugins import is_python, keywords_taken
from rlcore.system.event_loop import EventLoop

_BUILT_IN = {
    "calculator": "calculator:Calculator",
    "python": "interpreter:Interpreter",
    "price": "price:PriceList",
}
assert set(_BUILT_IN) == set(BUILT_IN_TOOLS)


def reads_environments(verifier: str) -> bool:
    """Whether it is a reward function that may look at `environments`."""
    return is_python(verifier) and "environments" in keywords_taken(verifier, offered=True)


def describe(source: Source) -> Offer:
    """What the source's episodes get. Its providers are started to be asked, and closed again."""

    async def ask() -> Offer:
        providers = Providers(source, makes_calls=False)
        try:
            return await providers.start()
        finally:
            await providers.close()

    with EventLoop() as loop:
        return loop.run(ask())


class Providers(Provider):
    """All of one source's. A `UserError` of theirs has the key of the setting within the source's table."""

    def __init__(self, source: Source, makes_calls: bool = True) -> None:
        """With no calls to make it needs no sandbox, which a dashboard may lack and its workers have."""
        self._parts: list[tuple[str, Provider]] = []  # the last has the environment or the agent, if any
        self._owners: dict[str, int] = {}  # by the tool's name
        tools = [name for key, name in source.episode_parts.items() if key.startswith("tools")]
        for name in tools:
            if name in _BUILT_IN:
                self._add(
                    "tools", _BUILT_IN[name], **({"tries_sandbox": makes_calls} if name == "python" else {})
                )
            elif is_server(name):
                self._add("tools", "mcp:McpServer", name)
        functions = [name for name in tools if name not in _BUILT_IN and not is_server(name)]
        own = None if is_server(source.environment or "") else source.environment
        if functions or own or source.agent:
            keeps_copy = bool(own) and any(reads_environments(each.name) for each in source.all_verifiers)
            key = "agent" if source.agent else "environment" if own else "tools"
            self._add(key, "hosted:Hosted", functions, own, source.agent, keeps_copy=keeps_copy)
        if source.environment and not own:
            self._add("environment", "openenv:OpenEnvServer", source.environment)

    async def start(self) -> Offer:
        offers = []
        for place, (key, provider) in enumerate(self._parts):
            try:
                offers.append(offer := await provider.start())
            except UserError as error:
                raise UserError(error.message, key) from None
            for name in (tool["function"]["name"] for tool in offer.tools):
                if self._owners.setdefault(name, place) != place:
                    raise UserError(f"Two tools are called {name}. Rename one, or leave it out.", key)
        return Offer(
            tuple(tool for offer in offers for tool in offer.tools),
            offers[-1].has_reward,
            offers[-1].talks_back,
            offers[-1].hinted,
        )

    def episode(self, seed: int, result_characters: int) -> Env:
        return _Joined([each.episode(seed, result_characters) for _, each in self._parts], self._owners)

    async def close(self) -> None:
        await asyncio.gather(*(provider.close() for _, provider in self._parts))

    def _add(self, key: str, path: str, *arguments: Any, **options: Any) -> None:
        try:
            self._parts.append((key, resolve_name(f"rlcore.envs.{path}")(*arguments, **options)))
        except UserError as error:
            raise UserError(error.message, key) from None


class _Joined(Env):
    """A call goes to the part that has the tool, and all else to the last."""

    def __init__(self, parts: Sequence[Env], owners: Mapping[str, int]) -> None:
        self._parts, self._owners = parts, owners

    async def open(self) -> None:
        for (
            part
        ) in self._parts:  # always in this order, so that no two episodes hold what the other waits for
            await part.open()

    async def reset(self, row: Row) -> str | None:
        return [await part.reset(row) for part in self._parts][-1]

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        return await self._parts[self._owners[name]].call(name, arguments)

    async def on_reply(self, text: str) -> str | None:
        return await self._parts[-1].on_reply(text)

    async def solve(self, row: Row, base_url: str, api_key: str) -> None:
        await self._parts[-1].solve(row, base_url, api_key)

    async def outcome(self) -> Outcome:
        return await self._parts[-1].outcome()

    async def close(self) -> None:
        await asyncio.gather(*(part.close() for part in self._parts))
