"""A real MCP server. Run as a script, it speaks over stdio."""

import asyncio
import os
import signal
import subprocess
import sys
import time

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ListToolsResult


class Paged(MCPServer):
    """It lists two tools at a time."""

    async def _handle_list_tools(self, context, parameters):
        tools, start = await self.list_tools(), int((parameters and parameters.cursor) or 0)
        more = str(start + 2) if start + 2 < len(tools) else None
        return ListToolsResult(tools=tools[start : start + 2], next_cursor=more)


def make_server():
    server, notes = Paged("test", log_level="CRITICAL"), []

    @server.tool()
    def divide(a: int, b: int) -> float:
        """Divide a by b."""
        if not b:
            raise ToolError("b must not be 0")
        return a / b

    @server.tool()
    def note(title: str) -> str:
        notes.append(title)
        return " ".join(notes)

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers.get(name, "")

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def picture(size: int):
        return [Image(data=b"png", format="png"), "x" * size]

    @server.tool()
    async def wait() -> str:
        await asyncio.sleep(60)
        return "late"

    @server.tool()
    def die() -> str:
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(1)

    return server


if __name__ == "__main__":
    if is_stubborn := "stubborn" in sys.argv:  # it has a child, and ignores a closed input and SIGTERM
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    make_server().run()
    time.sleep(60 * is_stubborn)
