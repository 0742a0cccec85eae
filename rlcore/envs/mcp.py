"""An MCP server's tools. Each episode has its own session and, over stdio, its own process."""

import asyncio
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rlcore.config.servers import resolve
from rlcore.envs.base import Env, Offer, Outage, Provider, Result, cut
from rlcore.envs.remote import unsendable
from rlcore.errors import UserError
from rlcore.system.connections import affordable_connections, proxy_options, raise_file_limit

if TYPE_CHECKING:
    from rlcore.envs.mcp_session import Session

_MOST_PROCESSES = 16
_MOST_SESSIONS = 1024
_FILES_EACH = 3
_INSTALL = "In a clone, run `scripts/setup --mcp`. Elsewhere, run `pip install 'mcp>=2.4,<3'`."


class McpServer(Provider):
    def __init__(self, name: str) -> None:
        """`name` is an address, or server:NAME."""
        self.name = name
        self._sessions: set[Session] = set()
        self._shared: Session | None = None

    async def start(self) -> Offer:
        self.server = resolve(self.name, "mcp")
        try:  # in a thread, since it takes a second
            self._module = await asyncio.to_thread(import_module, "rlcore.envs.mcp_session")
        except ImportError:
            lack = "is another version" if find_spec("mcp") else "is not installed"
            raise UserError(f"An MCP server needs the mcp package, which {lack}. {_INSTALL}") from None
        self._options = proxy_options(self.server.address) if self.server.address else {}
        raise_file_limit()
        most = _MOST_PROCESSES if self.server.command and not self.server.shared else _MOST_SESSIONS
        files = affordable_connections((self.server.sessions or most) * _FILES_EACH)
        self.places = asyncio.Semaphore(max(1, files // _FILES_EACH))
        session = self.take()
        try:
            await session.ready()
            tools = await session.tools()
        except Outage as outage:
            check = "its command" if self.server.command else "that it is running, and its address"
            raise UserError(f"{outage} Check {check}.") from None
        finally:
            await self.give_back(session)
        if not tools:
            raise UserError(f"The MCP server {self.name} has no tools. Remove it, or name another.")
        return Offer(tools=tools)

    def episode(self, seed: int, result_characters: int) -> Env:
        return _Episode(self, result_characters)

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in list(self._sessions)))

    def take(self) -> "Session":
        """A session that may still be connecting."""
        if self._shared and not self._shared.is_closing:
            return self._shared
        session: Session = self._module.Session(self.name, self.server, self._options)
        self._sessions.add(session)
        session.holder.add_done_callback(lambda _: self._sessions.discard(session))
        self._shared = session if self.server.shared else None
        return session

    async def give_back(self, session: "Session") -> None:
        if not self.server.shared:
            await session.close()


class _Episode(Env):
    def __init__(self, provider: McpServer, result_characters: int) -> None:
        self.provider, self.result_characters = provider, result_characters
        self.session: Session | None = None

    async def open(self) -> None:
        await self.provider.places.acquire()
        self.session = self.provider.take()
        await self.session.ready()

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        assert self.session
        result = unsendable(arguments) or await self.session.call(name, dict(arguments))
        return cut(self.provider.server.hide(result.text), self.result_characters, result.error)

    async def close(self) -> None:
        if session := self.session:
            self.session = None
            try:
                await self.provider.give_back(session)
            finally:
                self.provider.places.release()
