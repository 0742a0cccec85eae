"""Servers on loopback for episodes: MCP's own, and one that speaks OpenEnv's protocol."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import tomli_w
import uvicorn
from websockets.asyncio.server import serve

from rlcore.system.home import SERVERS, private_home


def configure(**servers):
    (private_home() / SERVERS).write_text(tomli_w.dumps(servers))


@asynccontextmanager
async def started(provider):
    try:
        provider.offer = await provider.start()
        yield provider
    finally:
        await provider.close()


@asynccontextmanager
async def episode_of(provider, seed=0):
    episode = provider.episode(seed, 200)
    try:
        await episode.open()
        yield episode
    finally:
        await episode.close()


@asynccontextmanager
async def serving(app, port=0):
    """An ASGI application's port."""
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0, interface="asgi3")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        task = asyncio.create_task(server._serve([listener]))  # `serve` would take the test's signals
        while not server.started:
            await asyncio.sleep(0.01)
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await task


class Guessing:
    """A game as OpenEnv 0.10 serves one. `field` is its action's one field, or None for MCP tools."""

    def __init__(self, field="guess", capacity=1):
        self.field, self.capacity = field, capacity
        self.sessions, self.most_at_once, self.resets = set(), 0, []

    @asynccontextmanager
    async def serving(self, port=0):
        async with serve(self._session, "127.0.0.1", port, process_request=self._schema) as server:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def _schema(self, connection, request):
        if request.path == "/ws":
            return None
        fields = {self.field: {"title": "Guess", "type": "string"}}
        if not self.field:
            fields = {"type": {"const": "call_tool"}, "tool_name": {"type": "string"}}
        action = {"properties": {"metadata": {"type": "object"}} | fields, "required": list(fields)[-1:]}
        return connection.respond(200 if request.path == "/schema" else 404, json.dumps({"action": action}))

    async def _session(self, connection):
        if len(self.sessions) >= self.capacity:
            full = {"code": "CAPACITY_REACHED", "max_sessions": self.capacity}
            await connection.send(json.dumps({"type": "error", "data": full}))
            return
        self.sessions.add(connection)
        self.most_at_once = max(self.most_at_once, len(self.sessions))
        try:
            async for message in connection:
                if (request := json.loads(message))["type"] == "close":
                    return
                answer = await self._answer(request["type"], request.get("data"))
                kind = "error" if "code" in answer else "observation"
                await connection.send(json.dumps({"type": kind, "data": answer}))
        finally:
            self.sessions.discard(connection)

    async def _answer(self, kind, data):
        hidden = {"metadata": {"secret": "7", "task": "Find my number."}}
        task = {"prompt": "Guess my number."} if self.field else {}
        if kind == "state":
            return {"step_count": 0}
        if kind == "reset":
            self.resets.append(data)
            failure = {"code": "EXECUTION_ERROR", "message": "no such level"}
            return failure if "level" in data else {"observation": task | hidden, "done": False}
        if data.get("type") == "list_tools":
            schema = {"type": "object", "properties": {"number": {"type": "string"}}}
            return {"observation": {"tools": [{"name": "guess", "description": "", "input_schema": schema}]}}
        if (guess := data.get(self.field) if self.field else data["arguments"]["number"]) is None:
            return {"code": "VALIDATION_ERROR", "errors": [{"loc": [self.field], "msg": "Field required"}]}
        if guess == "vetoed":
            return {
                "code": "SESSION_ERROR",
                "message": "Unable to serialize unknown type: <class 'ValueError'>",
            }
        if not guess.isdigit():
            error = {"error_type": "execution_error", "message": "not a number"}
            called = {"observation": {"tool_name": "guess", "error": error}}
            return {"code": "EXECUTION_ERROR", "message": "not a number"} if self.field else called
        hint = "Right." if guess == "7" else "Wrong."
        called = {"tool_name": "guess", "result": {"content": [{"type": "text", "text": hint}]}}
        observation = (task | {"hint": hint} if self.field else called) | hidden
        return {"observation": observation, "reward": 1 if guess == "7" else -0.25, "done": guess == "7"}
