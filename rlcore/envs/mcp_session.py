"""One connection to an MCP server. This is the only module that needs the `mcp` extra."""

import asyncio
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from typing import IO, Any

import anyio
import httpx2
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, Tool

from rlcore.config.servers import Server
from rlcore.envs.base import Outage, Result, Schema
from rlcore.envs.remote import CONNECT_SECONDS, MESSAGE_BYTES, content_text, tool_schema
from rlcore.system import tether
from rlcore.system.home import home

_CLOSE_SECONDS = 5.0
_MOST_PAGES = 1000
_LOG_BYTES = 1024**2


class Session:
    """It connects at once. The client must be entered and left in one task, which is `holder`."""

    def __init__(self, name: str, server: Server, http_options: dict[str, Any]) -> None:
        self._name, self._server, self._http_options = name, server, http_options
        self._client: Client | None = None
        self._log: IO[Any] | None = None  # the standard error of a command
        self._status = 200  # of the last POST
        self._failure = "it is closed"
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        self.holder = asyncio.create_task(self._hold())

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    async def ready(self) -> None:
        await self._settled.wait()
        self._connected()

    async def tools(self) -> tuple[Schema, ...]:
        client, cursor = self._connected(), None
        tools: dict[str, Tool] = {}
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                for _ in range(_MOST_PAGES if client.server_capabilities.tools else 0):
                    page = await client.list_tools(cursor=cursor)
                    tools |= {tool.name: tool for tool in page.tools}
                    if not (cursor := page.next_cursor):
                        break
        except Exception as error:
            raise self._outage(error) from None
        # In order of name, so that a server that lists them in another order does not change the prompt.
        return tuple(
            tool_schema(name, tools[name].description, tools[name].input_schema) for name in sorted(tools)
        )

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        client = self._connected()
        if self._log and os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            if self._is_outage(error):
                raise self._outage(error) from None
            return Result(error.message, "arguments" if error.code == INVALID_PARAMS else "exception")
        except Exception as error:
            raise self._outage(error) from None
        content = [block.model_dump(mode="json") for block in result.content]
        return Result(
            content_text(content, result.structured_content), "exception" if result.is_error else None
        )

    async def close(self) -> None:
        self._begin_closing()
        await asyncio.wait([self.holder])  # which goes on if this is cancelled

    def _begin_closing(self) -> None:
        if not self.is_closing:
            self._closing.set()
            self._scope.deadline = anyio.current_time() + (_CLOSE_SECONDS if self._client else 0)

    def _connected(self) -> Client:
        if self._client is None or self.is_closing:
            raise Outage(f"The MCP server {self._name} failed: {self._failure}.")
        return self._client

    def _is_outage(self, error: MCPError) -> bool:
        """The client reports a refusal by HTTP, and an unreadable reply, as errors of the server's."""
        return (
            isinstance(error, ConnectionClosedError | SessionNotFoundError)
            or (self._status >= 300 and self._status not in (400, 413))
            or error.code == PARSE_ERROR
            or (
                error.code == INVALID_REQUEST and error.message.startswith(("Unexpected content", "server a"))
            )
            or (error.code == CONNECTION_CLOSED and error.message.startswith("SSE stream"))
        )

    def _outage(self, error: BaseException) -> Outage:
        self._failure = self._why(error)
        if not self._server.shared or isinstance(error, ConnectionClosedError):
            self._begin_closing()
        return Outage(f"The MCP server {self._name} failed: {self._failure}.")

    def _why(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._status >= 300:
            hint = ", so it needs a valid key among its headers in servers.toml" * (
                self._status in (401, 403)
            )
            return f"it answered with HTTP status {self._status}{hint}"
        if self._log and not self._log.closed:
            end = os.fstat(self._log.fileno()).st_size
            tail = os.pread(self._log.fileno(), 4000, max(0, end - 4000)).decode(errors="replace")
            if line := tail.strip().rpartition("\n")[2]:
                return self._server.explain(Exception(f"{error}. It last wrote: {line}"))
        return self._server.explain(error.__cause__ or error)

    async def _hold(self) -> None:
        if self._server.command:
            self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        try:
            if not self.is_closing:
                self._failure = f"it did not answer within {CONNECT_SECONDS:g} seconds"
                self._scope.deadline = anyio.current_time() + CONNECT_SECONDS
                with self._scope:
                    await self._connect_until_closed()
        except Exception as error:
            self._failure = self._why(error)
        finally:
            self._closing.set()
            self._settled.set()
            if self._log:
                self._log.close()

    async def _connect_until_closed(self) -> None:
        async with AsyncExitStack() as stack:
            client = Client(await self._transport(stack), validate_tool_results=False, cache=None)
            self._client = await stack.enter_async_context(client)
            self._failure = "it is closed"
            if not self.is_closing:
                self._scope.deadline = float("inf")
            self._settled.set()
            await self._closing.wait()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if self._log:
            arguments = ["-I", "-S", tether.__file__, str(os.getpid()), *server.command]
            folder = home() / os.path.expanduser(server.folder)  # noqa: PTH111
            command = StdioServerParameters(
                command=sys.executable, args=arguments, env=server.env, cwd=folder
            )
            return stdio_client(command, self._log)  # type: ignore[arg-type]
        http = httpx2.AsyncClient(
            headers=server.headers,
            timeout=httpx2.Timeout(30, read=None),  # the episode has its own limit
            event_hooks={"response": [self._note]},
            **self._http_options,
        )
        return streamable_http_client(
            server.address,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )

    async def _note(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code
