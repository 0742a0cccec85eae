"""Talks to one stock `vllm serve`. Messages name it by its place in the list, never by its address."""

import json
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal

from rlcore.engines.rows import Row, Sampler
from rlcore.engines.vllm.sampling import first_line, follow, sampling_settings
from rlcore.engines.vllm.settings import KEY, SERVERS
from rlcore.errors import UserError
from rlcore.system.connections import affordable_connections, proxy_options

SILENCE_SECONDS = 180.0  # a server that says nothing for this long has hung
_CONNECT_SECONDS = 10.0
_STREAMS = 512
_TOKENS_PER_MESSAGE = 16


class Lost(UserError):
    """The server is dead, hung or out of reach."""


class Refused(UserError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(f"{message}. Its log says more. Put that right, then resume the run.")
        self.cause, self.status = message, status


class Client:
    def __init__(self, url: str, key: str, number: int) -> None:
        self.name = f"vLLM server {number}"
        self._key = key
        self._options: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            # The server closes a connection after an error or a pause, so none is used twice.
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            **proxy_options(url),
        }

    def get(self, path: str) -> Any:
        response = self._send("GET", path, None, SILENCE_SECONDS)
        with self._explained():
            return response.json()

    def post(self, path: str, body: dict[str, Any] | None = None, seconds: float = 0) -> httpx2.Response:
        return self._send("POST", path, body, seconds or SILENCE_SECONDS)

    def connect(self) -> httpx2.AsyncClient:
        """For streams, which have no time limit of their own."""
        return httpx2.AsyncClient(**self._options, timeout=httpx2.Timeout(None))

    async def stream(
        self, http: httpx2.AsyncClient, model: str, row: Row, sampler: Sampler, hear: Callable[[], None]
    ) -> None:
        """Hanging up ends the request, which is how a stop string or a last line saves the rest."""
        body = {
            "model": model,
            "prompt": row.request.prompt_ids,
            **sampling_settings(row, sampler),
            "stream": True,
            "stream_interval": _TOKENS_PER_MESSAGE,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }
        with self._explained():
            async with http.stream("POST", "/v1/completions", json=body) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response.status_code, response.text)
                # Not `aiter_lines`, which also breaks at the U+2028 that a model may write.
                async for event in httpx2.EventSource(response, max_event_size=None):
                    if not event.data.startswith("{"):
                        continue
                    hear()
                    message = json.loads(event.data)
                    if "error" in message:
                        raise self._refusal(500, json.dumps(message))
                    for new in message["choices"]:
                        logprobs = [math.nan if p is None else p for p in new["logprobs"]["token_logprobs"]]
                        follow(
                            row, sampler, zip(new["token_ids"], logprobs, strict=True), new["finish_reason"]
                        )
                    if row.finish_reason:
                        return
        raise Lost(f"{self.name} stopped in the middle of a completion. Start it again, then resume the run.")

    def _send(self, method: str, path: str, body: dict[str, Any] | None, seconds: float) -> httpx2.Response:
        timeout = httpx2.Timeout(seconds, connect=_CONNECT_SECONDS)
        with self._explained(), httpx2.Client(**self._options, timeout=timeout) as http:
            response = http.request(method, path, json=body)
        if not response.is_success:
            raise self._refusal(response.status_code, response.text)
        return response

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except httpx2.ReadTimeout:
            raise self.hung() from None
        except httpx2.RequestError as error:
            raise Lost(
                f"{self.name} is down or cannot be reached ({type(error).__name__}). Start it, or correct "
                f"its entry in {SERVERS}; then resume the run."
            ) from None
        except (KeyError, TypeError, ValueError):
            raise self.stranger() from None

    def stranger(self) -> UserError:
        return UserError(
            f"{self.name} does not answer as vLLM 0.32 or later does. Correct its entry in {SERVERS}."
        )

    def hung(self) -> Lost:
        return Lost(f"{self.name} has stopped answering. Restart it, then resume the run.")

    def _refusal(self, status: int, text: str) -> UserError:
        if status in (401, 403):
            return UserError(f"{self.name} refuses the key. Set {KEY} to the one that it was started with.")
        try:
            text = str(json.loads(text)["error"]["message"])
        except (KeyError, TypeError, ValueError):
            text = "no reason given"
        reason = first_line(text.replace(self._key, "[hidden]") if self._key else text)
        return Refused(f"{self.name} answered with error {status} ({reason})", status)


class Streams:
    """Rows that a server is completing, each on a connection of its own."""

    def __init__(self, client: Client, model: str, sampler: Sampler) -> None:
        self._client, self._model, self._sampler = client, model, sampler
        self._places = anyio.Semaphore(affordable_connections(_STREAMS))
        self._pending: set[Future[Row]] = set()
        self._heard = time.monotonic()
        self._open = ExitStack()
        self._portal = self._open.enter_context(start_blocking_portal())
        self._http = self._open.enter_context(self._portal.wrap_async_context_manager(client.connect()))

    def add(self, row: Row) -> None:
        if not self._pending:
            self._hear()
        self._pending.add(self._portal.start_task_soon(self._complete, row))

    def finished(self) -> list[Row]:
        """Wait a moment for rows to finish. An episode's next turn may be waiting to be added."""
        done, self._pending = wait(self._pending, timeout=0.02, return_when=FIRST_COMPLETED)
        # One stream may be silent for long, queued behind the others, so they are watched together.
        if not done and time.monotonic() - self._heard > SILENCE_SECONDS:
            raise self._client.hung()
        return [future.result() for future in done]

    def close(self) -> None:
        for future in self._pending:
            future.cancel()
        self._open.close()

    async def _complete(self, row: Row) -> Row:
        async with self._places:
            await self._client.stream(self._http, self._model, row, self._sampler, self._hear)
        return row

    def _hear(self) -> None:
        self._heard = time.monotonic()
