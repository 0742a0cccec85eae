"""An OpenEnv server as an environment. Its action becomes the tool `step`, unless it has MCP tools."""

import asyncio
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from rlcore.config.servers import resolve
from rlcore.envs.base import Env, Offer, Outage, Outcome, Provider, Result, Row, Schema, cut
from rlcore.envs.openenv_session import Refused, Session, Sessions, endpoint
from rlcore.envs.remote import CONNECT_SECONDS, as_text, content_text, tool_schema, unsendable
from rlcore.errors import UserError
from rlcore.system.connections import proxy_options
from rlcore.types import CallError

STEP = "step"
PATIENCE_SECONDS = 600.0
_START_PATIENCE_SECONDS = 30.0
_SPEECH = ("message", "text", "reply", "response", "answer", "utterance")  # actions that are plain talk
_TASK = ("prompt", "question", "task", "instruction", "instructions")  # which a game repeats at every step
_NOT_FOR_THE_MODEL = ("metadata", "info", "reward", "done")  # they may give the answer away
_CALL_ERRORS: dict[str, CallError] = {"invalid_args": "arguments", "tool_not_found": "unknown_tool"}


class OpenEnvServer(Provider):
    def __init__(self, name: str, patience: float = PATIENCE_SECONDS) -> None:
        """`name` is an address, or server:NAME. `patience` is how long others may hold all its sessions."""
        self.name, self.patience = name, patience
        self.has_tools = False  # whether its actions are calls of MCP tools
        self.speech: str | None = None  # the action's field that takes a reply with no call, if any
        self.sessions: Sessions | None = None

    async def start(self) -> Offer:
        self.server = resolve(self.name, "openenv")
        self.sessions = Sessions(self.name, self.server)
        try:
            action = await self._action_schema(self.sessions)
            fields = {name: each for name, each in action.get("properties", {}).items() if name != "metadata"}
            self.has_tools = not fields or fields.get("type", {}).get("const") in ("call_tool", "list_tools")
            if self.has_tools:
                return Offer(await self._tools(self.sessions), has_reward=True)
        except Outage as outage:
            raise UserError(f"{outage} Check that it is running, and its address.") from None
        match action.get("required") or list(fields):
            case [name] if name in _SPEECH and fields[name].get("type") == "string":
                self.speech = name
        description = action.pop("description", "") or "Act in the environment."
        action.pop("additionalProperties", None)
        tool = tool_schema(STEP, description, action | {"properties": fields})
        return Offer((tool,), has_reward=True, talks_back=bool(self.speech))

    def episode(self, seed: int, result_characters: int) -> Env:
        assert self.sessions
        return _Episode(self, self.sessions, seed, result_characters)

    async def close(self) -> None:
        if self.sessions:
            await self.sessions.close()

    async def _action_schema(self, sessions: Sessions) -> dict[str, Any]:
        address = endpoint(self.server.address, "http", "/schema")
        try:
            async with httpx2.AsyncClient(timeout=CONNECT_SECONDS, **proxy_options(address)) as http:
                response = await http.get(address, headers=self.server.headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise sessions.outage(error) from None
        if not response.is_success:
            raise sessions.outage(f"/schema answered with HTTP status {response.status_code}")
        with suppress(ValueError):
            match response.json():
                case {"action": dict(action)}:
                    return action
        raise sessions.outage("/schema does not describe an action")

    async def _tools(self, sessions: Sessions) -> tuple[Schema, ...]:
        session = await sessions.open(min(self.patience, _START_PATIENCE_SECONDS))
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                listed = await session.ask("step", {"type": "list_tools"})
            tools = listed["observation"]["tools"]
            schemas = [tool_schema(each["name"], each["description"], each["input_schema"]) for each in tools]
        except (Refused, TimeoutError, KeyError, TypeError) as error:
            raise sessions.outage(f"it did not list its tools ({error!r})") from None
        finally:
            await sessions.give_back(session)
        if not schemas:
            raise UserError(f"The OpenEnv server {self.name} has no tools, and its action has no fields.")
        return tuple(schemas)


class _Episode(Env):
    def __init__(
        self, provider: OpenEnvServer, sessions: Sessions, seed: int, result_characters: int
    ) -> None:
        self.provider, self.sessions = provider, sessions
        self.seed, self.result_characters = seed, result_characters
        self.session: Session | None = None
        self.turn = asyncio.Lock()
        self.rewards: list[float] = []
        self.observation: dict[str, Any] = {}
        self.is_done = False

    async def open(self) -> None:
        self.session = await self.sessions.open(self.provider.patience)

    async def reset(self, row: Row) -> str | None:
        """The server passes on only the columns that its environment's `reset` takes."""
        assert self.session
        columns = {
            name: value
            for name, value in row.items()
            if name != "prompt" and value is not None and not unsendable({name: value})
        }
        try:
            reply = await self.session.ask("reset", {"seed": self.seed % 2**31} | columns)
        except Refused as refusal:
            raise self.sessions.outage(f"its reset raised: {refusal}") from None
        if not (text := self._observe(reply)):  # one with MCP tools has only its metadata to set a task in
            metadata = reply.get("metadata") or self.observation.get("metadata") or {}
            text = _written({name: metadata[name] for name in _TASK if name in metadata})
        return self.provider.server.hide(text) or None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        if self.provider.has_tools:
            return await self._step({"type": "call_tool", "tool_name": name, "arguments": dict(arguments)})
        if "metadata" in arguments:  # every action has it, for the trainer's use and not the model's
            return cut(f"{STEP} takes no argument metadata.", self.result_characters, "arguments")
        return await self._step(dict(arguments))

    async def on_reply(self, text: str) -> str | None:
        if not self.provider.speech:
            return None
        result = await self._step({self.provider.speech: text})
        return None if result.ends else result.text

    async def outcome(self) -> Outcome:
        counted = self.rewards[-1:] if self.provider.server.reward == "last" else self.rewards
        return Outcome(math.fsum(counted), {"rewards": self.rewards, "done": self.is_done})

    async def close(self) -> None:
        if session := self.session:
            self.session = None
            await self.sessions.give_back(session)

    async def _step(self, action: dict[str, Any]) -> Result:
        async with self.turn:
            result = unsendable(action) or await self._take(action)
        short = cut(self.provider.server.hide(result.text), self.result_characters)
        return Result(short.text, result.error, short.cut, self.is_done)

    async def _take(self, action: dict[str, Any]) -> Result:
        assert self.session
        if self.is_done:  # a later call of the same turn must not earn the last reward again
            return Result("The episode is over.")
        try:
            reply = await self.session.ask("step", action)
        except Refused as refusal:
            self.is_done = refusal.ends
            return Result(str(refusal), "arguments" if refusal.is_invalid else "exception")
        if (reward := reply.get("reward")) is not None:
            if not isinstance(reward, int | float) or not math.isfinite(reward):
                raise self.sessions.outage(f"its reward {json.dumps(reward)[:50]} is not a number")
            self.rewards.append(float(reward))
        text = self._observe(reply)
        return self._called() if "tool_name" in self.observation and self.provider.has_tools else Result(text)

    def _observe(self, reply: dict[str, Any]) -> str:
        before, observation = self.observation, reply.get("observation")
        if not isinstance(observation, dict):
            raise self.sessions.outage("its reply has no observation")
        self.observation, self.is_done = observation, bool(reply.get("done"))
        shown = {name: value for name, value in observation.items() if name not in _NOT_FOR_THE_MODEL}
        new = {name: value for name, value in shown.items() if name not in _TASK or value != before.get(name)}
        return _written(new) or _written(shown)

    def _called(self) -> Result:
        match self.observation:
            case {"error": {"error_type": "transport_error"} as error}:
                raise self.sessions.outage(str(error.get("message")))
            case {"error": dict(error)}:
                kind = _CALL_ERRORS.get(str(error.get("error_type")), "exception")
                return Result(str(error.get("message")), kind)
            case {"result": {"content": list(content)} as result}:
                text = content_text(content, result.get("structured_content"))
                return Result(text, "exception" if result.get("is_error") else None)
        return Result(as_text(self.observation.get("result")))


def _written(fields: Mapping[str, Any]) -> str:
    """An observation as lines of names and values. A single text needs no name."""
    filled = {name: _spoken(value) for name, value in fields.items() if value not in (None, "", [], {})}
    if len(filled) == 1 and isinstance(only := next(iter(filled.values())), str):
        return only
    return "\n".join(f"{name}: {as_text(value)}" for name, value in filled.items())


def _spoken(value: Any) -> Any:
    """A text game's list of messages as their text."""
    if isinstance(value, list) and all(isinstance(each, dict) and "sender_id" in each for each in value):
        return "\n".join(str(each.get("content", "")) for each in value)
    return value
