"""Asks an OpenAI-compatible endpoint, a few requests at a time, and bears with its failures."""

import json
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import httpx2

from rlcore.system.connections import affordable_connections, proxy_options
from rlcore.verifiers.judge.responses import (
    TRIES,
    BadRequest,
    EndpointError,
    JudgeError,
    RateLimited,
    read_verdict,
    retry_after,
)
from rlcore.verifiers.judge.settings import Settings
from rlcore.verifiers.judge.throttle import Throttle

FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0
_CONNECT_SECONDS = 10.0
_MAX_BYTES = 4 * 1024**2
_DOWN_AFTER = 3  # requests in a row that failed for good
_REST = 4  # how many times as long as a failed probe took the endpoint is then left alone
Messages = list[dict[str, str]]


class Endpoint:
    def __init__(self, settings: Settings, seconds: float) -> None:
        self._settings, self._seconds = settings, seconds
        headers = {"Authorization": settings.authorization} if settings.authorization else {}
        concurrency = affordable_connections(settings.concurrency)
        self._client = httpx2.Client(
            headers={**headers, "Content-Type": "application/json"},
            timeout=httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            limits=httpx2.Limits(max_connections=concurrency),
            **proxy_options(settings.url),
        )
        self._options: dict[str, Any] = {"temperature": 0}
        if settings.model:
            self._options["model"] = settings.model
        self._threads = ThreadPoolExecutor(concurrency)
        self._throttle = Throttle()
        self._cancelled = threading.Event()  # of the latest batch
        self._failures: list[JudgeError] = []  # since the endpoint last worked
        self._rest_until = 0.0

    def ask(self, conversations: Sequence[Messages]) -> list[str | JudgeError]:
        """While the endpoint is down, a batch costs one try at most, to see whether it is back."""
        cancelled = self._cancelled = threading.Event()
        probed = []
        if not self._down:
            self._throttle.renew_patience()
        elif conversations and (began := time.monotonic()) >= self._rest_until:
            probed = [self._persist(conversations[0], 1, cancelled)]
            self._rest_until = time.monotonic() + _REST * (time.monotonic() - began) if self._down else 0.0
        try:
            rest = conversations[len(probed) :]
            return [*probed, *self._threads.map(self._unless_down, rest, repeat(cancelled))]
        finally:
            cancelled.set()  # after Ctrl-C, a waiting thread would keep the process alive

    def close(self) -> None:
        self._cancelled.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._client.close()

    @property
    def _down(self) -> bool:
        return len(self._failures) >= _DOWN_AFTER

    def _unless_down(self, messages: Messages, cancelled: threading.Event) -> str | JudgeError:
        if last := self._failures[_DOWN_AFTER - 1 :]:
            return JudgeError(f"not asked, because earlier requests failed: {last[-1]}")
        return self._persist(messages, TRIES, cancelled)

    def _persist(self, messages: Messages, tries: int, cancelled: threading.Event) -> str | JudgeError:
        made = 0
        while True:
            made += 1
            result: str | JudgeError
            try:
                result = self._throttled(messages, cancelled)
            except EndpointError as error:
                # With jitter, so that requests refused together do not return together.
                backoff = FIRST_WAIT * 2 ** (made - 1) * random.SystemRandom().uniform(0.75, 1.25)
                wait = backoff if error.wait is None else min(error.wait, LONGEST_WAIT)
                if made < min(tries, error.tries) and not self._down and not cancelled.wait(wait):
                    continue
                self._failures.append(error)
                return JudgeError(f"{error}, after {made} tries" if made > 1 else str(error))
            except JudgeError as error:
                result = error
            self._failures.clear()
            return result

    def _throttled(self, messages: Messages, cancelled: threading.Event) -> str:
        """One try, however often a rate limit puts it off."""
        while self._throttle.wait_turn(cancelled):
            sent_at = time.monotonic()
            try:
                verdict = self._request(messages)
            except RateLimited as error:
                if self._throttle.slow_down(sent_at, error.wait):
                    continue
                raise EndpointError(f"its rate limit lasts too long to wait for: {error}", tries=1) from None
            except EndpointError:
                raise
            except JudgeError:  # it was let in, all the same
                self._throttle.speed_up()
                raise
            self._throttle.speed_up()
            return verdict
        raise JudgeError("scoring was interrupted")

    def _request(self, messages: Messages) -> str:
        options = self._options
        response, body = self._post({**options, "messages": messages})
        wait = retry_after(response.headers.get("Retry-After", ""))
        try:
            return read_verdict(response.status_code, body, wait, self._settings.redact)
        except BadRequest as error:
            if "temperature" in options and "temperature" in body:  # as reasoning models say
                self._options = {key: value for key, value in options.items() if key != "temperature"}
                return self._request(messages)
            if self._settings.model:
                raise
            raise JudgeError(f"{error} (ROLLSCOPE_JUDGE_MODEL is not set)") from None

    def _post(self, request: dict[str, Any]) -> tuple[httpx2.Response, str]:
        content = json.dumps(request, ensure_ascii=False).encode(errors="replace")  # lone surrogates
        deadline, body = time.monotonic() + self._seconds, bytearray()
        try:
            with self._client.stream("POST", self._settings.url, content=content) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if time.monotonic() > deadline:  # the client's own limit starts again at every byte
                        raise httpx2.ReadTimeout("too slow")
                    if len(body) > _MAX_BYTES:
                        raise JudgeError(f"its answer is over {_MAX_BYTES // 1024**2} MB")
        except httpx2.TimeoutException:
            raise EndpointError(f"it timed out (the limit is {self._seconds:g} seconds)", tries=2) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            cause = self._settings.redact(str(error)) or type(error).__name__
            raise EndpointError(f"it cannot be reached: {cause} (check ROLLSCOPE_JUDGE_URL)") from None
        return response, body.decode(errors="replace")
