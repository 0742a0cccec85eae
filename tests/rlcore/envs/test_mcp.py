import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from rlcore.envs.base import Outage, Result
from rlcore.envs.mcp import McpServer
from rlcore.envs.remote import tool_schema
from rlcore.errors import UserError
from tests.support import mcp_server
from tests.support.servers import configure, episode_of, serving, started
from tests.support.system import running, wait_for

KEY = "a-key-for-this-test"
COMMAND = [sys.executable, mcp_server.__file__]


class Front:
    """What stands before a server: it can refuse, and can hide the protocol that has no sessions."""

    def __init__(self, has_sessions=False):
        self.app, self.has_sessions = mcp_server.make_server().streamable_http_app(), has_sessions
        self.status, self.deleted = None, 0

    async def __call__(self, scope, receive, send):
        is_probe = self.has_sessions and (b"mcp-method", b"server/discover") in scope.get("headers", ())
        self.deleted += scope.get("method") == "DELETE"
        if scope["type"] == "http" and (self.status or is_probe):
            await send({"type": "http.response.start", "status": self.status or 400})
            await send({"type": "http.response.body"})
        else:
            await self.app(scope, receive, send)


@pytest.mark.parametrize("has_sessions", [False, True])
def test_tools_over_http(has_sessions, monkeypatch):
    async def main():
        async with serving(front := Front(has_sessions)) as port:
            address, headers = f"http://127.0.0.1:{port}/mcp", {"Authorization": "Bearer ${NOTES}"}
            configure(notes={"kind": "mcp", "address": address, "headers": headers})
            async with started(McpServer("server:notes")) as provider:
                assert len(provider.offer.tools) == 7  # on four pages
                async with episode_of(provider) as first, episode_of(provider) as second:
                    await check(first)
                    ids = [await each.call("header", {"name": "mcp-session-id"}) for each in (first, second)]
                    assert (ids[0] != ids[1]) == has_sessions
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(second.call("wait", {}), 0.05)
                assert front.deleted == 3 * has_sessions

    async def check(episode):
        assert await episode.call("divide", {"a": 1, "b": 4}) == Result("0.25")
        failed = await episode.call("divide", {"a": 1, "b": 0})
        assert (failed.error, "b must not be 0" in failed.text) == ("exception", True)
        assert (await episode.call("divide", {"a": "one"})).error
        assert (await episode.call("note", json.loads('{"title": "\\ud800"}'))).error == "arguments"
        assert await episode.call("header", {"name": "authorization"}) == Result("Bearer [hidden]")
        huge = await episode.call("picture", {"size": 2_000_000})
        assert (huge.text[:10], len(huge.text) + huge.cut) == ("[image]\nxx", 2_000_008)

    monkeypatch.setenv("NOTES", KEY)
    asyncio.run(main())


def test_a_server_that_fails_is_an_outage_until_it_is_back():
    async def divide(provider):
        async with episode_of(provider) as episode:
            return await episode.call("divide", {"a": 1, "b": 1})

    async def main():
        async with serving(front := Front()) as port:
            await (provider := McpServer(f"http://127.0.0.1:{port}/mcp")).start()
            for status in (401, 429, 502):
                async with episode_of(provider) as episode:
                    front.status = status
                    with pytest.raises(Outage, match=f"status {status}"):
                        await episode.call("divide", {"a": 1, "b": 1})
                    front.status = None
            await (episode := provider.episode(0, 10)).open()
        with pytest.raises(Outage):
            await episode.call("divide", {"a": 1, "b": 1})
        await episode.close()
        with pytest.raises(Outage):
            await divide(provider)
        with pytest.raises(UserError, match="Check that it is running"):
            await McpServer(provider.name).start()
        async with serving(Front(), port):
            assert await divide(provider) == Result("1.0")

    asyncio.run(main())


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_over_stdio_each_episode_has_its_own_process_unless_it_is_shared(shared, monkeypatch):
    async def main():
        async with started(McpServer("server:notes")) as provider:
            async with episode_of(provider) as episode:
                assert await episode.call("note", {"title": "a"}) == Result("a")
                assert await episode.call("variable", {"name": "GIVEN"}) == Result("[hidden]")
                assert await episode.call("variable", {"name": "NOTES"}) == Result("unset")
            async with episode_of(provider) as episode:
                assert await episode.call("note", {"title": "b"}) == Result("a b" if shared else "b")
                with pytest.raises(Outage, match="out of luck"):
                    await episode.call("die", {})
            async with episode_of(provider) as episode:
                assert await episode.call("note", {"title": "c"}) == Result("c")
            with pytest.raises(TimeoutError):  # while it starts, and its episode is never closed
                await asyncio.wait_for(provider.episode(0, 10).open(), 0 if shared else 0.05)

    monkeypatch.setenv("NOTES", KEY)
    configure(notes={"kind": "mcp", "command": COMMAND, "env": {"GIVEN": "${NOTES}"}, "shared": shared})
    before = set(psutil.Process().children(recursive=True))
    asyncio.run(main())
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.slow
def test_no_process_outlives_a_run_that_is_killed():
    configure(notes={"kind": "mcp", "command": [*COMMAND, "stubborn"], "shared": True})
    script = """import asyncio, rlcore.envs.mcp
async def main():
    await rlcore.envs.mcp.McpServer("server:notes").start()
    print(flush=True)
    await asyncio.sleep(60)
asyncio.run(main())"""
    with running([sys.executable, "-c", script], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        processes = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(processes) == 3
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), 30)


def test_a_command_that_cannot_run_says_why(tmp_path):
    configure(notes={"kind": "mcp", "command": [str(tmp_path / "missing")]})
    with pytest.raises(UserError, match=r"cannot be run: No such file.*Check its command"):
        asyncio.run(McpServer("server:notes").start())


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "rlcore.envs.mcp_session", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    configure(notes={"kind": "mcp", "command": COMMAND})
    with pytest.raises(UserError, match="scripts/setup --mcp"):
        asyncio.run(McpServer("server:notes").start())


def test_a_schemas_definitions_are_written_in_place():
    node = {"title": "Node", "properties": {"title": {"type": "string"}, "next": {"$ref": "#/$defs/Node"}}}
    schema = {"$defs": {"Node": node}, "properties": {"head": {"$ref": "#/$defs/Node"}}}
    assert tool_schema("f", None, schema)["function"]["parameters"] == {
        "type": "object",
        "properties": {"head": {"properties": {"title": {"type": "string"}, "next": {"type": "object"}}}},
    }
