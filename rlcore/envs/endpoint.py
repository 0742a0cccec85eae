"""OpenAI's chat completions on loopback, for outside agents. A key is good for one episode."""

import asyncio
import hashlib
import json
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import uvicorn
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from rlcore.envs.base import Schema
from rlcore.types import Message

MODEL = "policy"
_MOST_BYTES = 16 * 2**20


class Refusal(Exception):
    """A request that gets an error in place of a completion."""

    def __init__(self, message: str, code: str = "invalid_request", status: int = 400) -> None:
        super().__init__(message)
        self.code, self.status = code, status


@dataclass(frozen=True)
class ChatRequest:
    """What is heeded of a request. Its model and its sampling settings are the run's."""

    messages: tuple[Message, ...]  # as chat templates take them
    tools: tuple[Schema, ...] = ()
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None


@dataclass(frozen=True)
class ChatReply:
    message: Message
    is_cut: bool = False
    prompt_tokens: int = 0
    tokens: int = 0


Complete = Callable[[ChatRequest], Awaitable[ChatReply]]


class Endpoint:
    """One server for all of a run's episodes, started by the first."""

    def __init__(self) -> None:
        self._episodes: dict[bytes, tuple[Complete, set[asyncio.Future[Any]]]] = {}  # by the key's digest
        self._server: uvicorn.Server | None = None
        self._serving: asyncio.Task[None] | None = None
        self._url = ""

    @asynccontextmanager
    async def episode(self, complete: Complete) -> AsyncIterator[tuple[str, str]]:
        """The address and a new key. On leaving, the key dies, and so do the calls under way."""
        if not self._server:
            self._start()
        key = f"rollscope_{secrets.token_urlsafe(32)}"  # the form that `redact` hides
        calls: set[asyncio.Future[Any]] = set()
        self._episodes[_digest(key.encode())] = complete, calls
        try:
            yield self._url, key
        finally:
            del self._episodes[_digest(key.encode())]
            for call in calls:
                call.cancel()

    async def close(self) -> None:
        if self._server and self._serving:
            self._server.should_exit = self._server.force_exit = True
            await self._serving

    def _start(self) -> None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        settings = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            backlog=4096,
            timeout_keep_alive=3600,  # a client may reuse a connection just as it is being closed
        )
        self._server = uvicorn.Server(settings)
        self._serving = asyncio.create_task(self._server.serve([listener]))

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            status, (kind, body) = 200, await self._answer(scope, receive)
        except Refusal as refusal:
            error = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}
            status, (kind, body) = refusal.status, _as_json({"error": error})
        headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Any, receive: Any) -> tuple[bytes, bytes]:
        key = _digest(dict(scope["headers"]).get(b"authorization", b"").partition(b" ")[2].strip())
        ended = Refusal("This key is wrong, or its episode has ended.", "invalid_api_key", 401)
        if key not in self._episodes:
            raise ended
        route = scope["method"], "/" + "/".join(filter(None, scope["path"].split("/")))
        if route == ("GET", "/v1/models"):
            model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "rollscope"}
            return _as_json({"object": "list", "data": [model]})
        if route != ("POST", "/v1/chat/completions"):
            fix = "Set your framework to use chat completions."
            raise Refusal(f"Only POST /v1/chat/completions is served here. {fix}", "unknown_url", 404)
        body = _parsed(await _read(receive))
        if key not in self._episodes:
            raise ended
        (complete, calls), request = self._episodes[key], body.request()
        own = [asyncio.ensure_future(complete(request)) for _ in range(body.n or 1)]
        calls.update(own)
        replies = await asyncio.gather(*own, return_exceptions=True)
        calls.difference_update(own)
        for reply in replies:
            if isinstance(reply, BaseException):
                raise ended if isinstance(reply, asyncio.CancelledError) else reply
        return _response(body, [reply for reply in replies if isinstance(reply, ChatReply)])


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("only text can be sent, and no images, audio or files")
    return "\n".join(part["text"] for part in content)


def _arguments(given: Any) -> Any:
    return json.loads(given or "{}") if isinstance(given, str) else given


class _Function(BaseModel):
    name: str
    arguments: Annotated[dict[str, Any], BeforeValidator(_arguments)] = {}


class _Call(BaseModel):
    id: str = ""
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Definition(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    returns: Any = Field(None, alias="return")  # transformers' schemas have it


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Definition


class _Body(BaseModel):
    messages: list[_Message] = Field(min_length=1)
    model: str | None = None
    tools: list[_Tool] | None = None
    tool_choice: Any = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: int | None = Field(None, ge=1, le=128)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    def request(self) -> ChatRequest:
        messages: list[Message] = []
        names: dict[str, str] = {}  # of the tools, by their calls' ids
        for given in self.messages:
            message: Message = {"role": given.role.replace("developer", "system"), "content": given.content}
            if thought := given.reasoning_content or given.reasoning:
                message["reasoning_content"] = thought
            if given.tool_calls:
                message["tool_calls"] = [{"type": "function", **c.model_dump()} for c in given.tool_calls]
                names |= {call.id: call.function.name for call in given.tool_calls}
            if given.role == "tool" and given.tool_call_id in names:
                message |= {"name": names[given.tool_call_id], "tool_call_id": given.tool_call_id}
            messages.append(message)
        tools = tuple(
            {
                "type": "function",
                "function": {
                    "name": each.name,
                    "description": each.description or "",
                    "parameters": {"type": "object", "properties": {}} | (each.parameters or {}),
                    **({"return": each.returns} if each.returns else {}),
                },
            }
            for each in (tool.function for tool in self.tools or () if self.tool_choice != "none")
        )
        stop = tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))
        return ChatRequest(tuple(messages), tools, stop, self.max_completion_tokens or self.max_tokens)


async def _read(receive: Any) -> bytes:
    body = bytearray()
    while True:
        event = await receive()
        body += event.get("body", b"")
        if len(body) > _MOST_BYTES:
            raise Refusal(f"The request is over {_MOST_BYTES >> 20} MB. Send less.", "too_large", 413)
        if not event.get("more_body"):
            return bytes(body)


def _parsed(body: bytes) -> _Body:
    try:
        return _Body.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.") from None


def _response(body: _Body, replies: Sequence[ChatReply]) -> tuple[bytes, bytes]:
    head = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": body.model or MODEL,
    }
    given, written = replies[0].prompt_tokens, sum(reply.tokens for reply in replies)
    usage = {"prompt_tokens": given, "completion_tokens": written, "total_tokens": given + written}
    choices = [_choice(index, reply) for index, reply in enumerate(replies)]
    if not body.stream:
        return _as_json({**head, "object": "chat.completion", "choices": choices, "usage": usage})
    # A turn is streamed once it is whole: only then is it known which of its text is a call.
    chunks: list[dict[str, Any]] = [{"choices": [delta]} for choice in choices for delta in _deltas(choice)]
    chunks += [{"choices": [], "usage": usage}] if (body.stream_options or {}).get("include_usage") else []
    events = [*(json.dumps({**head, "object": "chat.completion.chunk", **each}) for each in chunks), "[DONE]"]
    return b"text/event-stream", "".join(f"data: {event}\n\n" for event in events).encode()


def _choice(index: int, reply: ChatReply) -> dict[str, Any]:
    message = dict(reply.message)
    if calls := message.get("tool_calls"):
        message["content"] = message["content"] or None
        message["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
            for call in calls
        ]
    reason = "length" if reply.is_cut else "tool_calls" if calls else "stop"
    return {"index": index, "message": message, "finish_reason": reason, "logprobs": None}


def _deltas(choice: dict[str, Any]) -> Iterator[dict[str, Any]]:
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    yield {"index": choice["index"], "delta": delta, "finish_reason": None}
    yield {"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}


def _as_json(value: Any) -> tuple[bytes, bytes]:
    return b"application/json", json.dumps(value).encode()


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
