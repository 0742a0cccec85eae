"""Asks an OpenAI-compatible endpoint for verdicts, with retries, throttling and a cause for each failure."""

import json
import logging
import random
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2

from rlcore.system.connections import affordable_connections, proxy_options
from rlcore.verifiers.judge.settings import Settings

TRIES = 5
_SETTING_AT_FAULT = {
    401: "ROLLSCOPE_JUDGE_API_KEY",
    403: "ROLLSCOPE_JUDGE_API_KEY",
    404: "ROLLSCOPE_JUDGE_URL and ROLLSCOPE_JUDGE_MODEL",
}
# Providers use one status for several things, which only the body tells apart.
_FILTERED = re.compile(r'"content_(filter|policy_violation)"|"flagged_input"|Request blocked:')
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credit|balance)|credit balance|billing_hard_limit|exceeded_current_quota", re.I
)
_LONG_QUOTA = re.compile(r"per[-_ ]?(day|month)|daily|monthly", re.I)
_QUOTA = re.compile(r"exceeded your current quota", re.I)
_SHORT_QUOTA = re.compile(r"per[-_ ]?min|retry ?(in|delay)", re.I)  # Gemini says both of a minute's limit
_RATE_LIMIT = re.compile(r"rate[-_ ]?limit", re.I)
_TOO_LARGE = "Request too large"  # OpenAI's 429 for one request over a whole minute's tokens
_BLOCKED = "its content filter blocked this request"
Redact = Callable[[str], str]
PATIENCE = 600.0  # the seconds without one accepted request after which waiting ends
FIRST_GAP, LONGEST_GAP = 0.25, 15.0
_RECOVERY = 0.7  # the share of the gap that is left after each accepted request
logger = logging.getLogger(__name__)
FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0
_CONNECT_SECONDS = 10.0
_MAX_BYTES = 4 * 1024**2
_DOWN_AFTER = 3  # requests in a row that failed for good
_COOLDOWN = 4  # how many times as long as a failed probe took the endpoint is then left alone
Messages = list[dict[str, str]]


class JudgeError(Exception):
    """A failure of one request to the judge."""


class EndpointError(JudgeError):
    """A failure that any request would have met. `tries` is how many are worth making in all."""

    def __init__(self, cause: str, tries: int = TRIES, wait: float | None = None) -> None:
        super().__init__(cause)
        self.tries, self.wait = tries, wait


class RateLimited(EndpointError):
    """The judge works, and wants fewer requests."""


class BadRequest(JudgeError):
    """The judge does not accept this request."""


def read_verdict(status: int, body: str, wait: float | None, redact: Redact) -> str:
    """What the judge wrote. Raises a JudgeError if it gave no whole verdict."""
    if not 200 <= status < 300:
        raise _failure(status, f"HTTP {status}", body, wait, redact)
    try:
        answer = json.loads(body)
        # A gateway sends its 200 before the model behind it has answered.
        if error := answer.get("error") or answer["choices"][0].get("error"):
            said = json.dumps(error, ensure_ascii=False)
            raise _failure(_status_of(error), "it answered HTTP 200 with an error:", said, wait, redact)
        return _content(answer["choices"][0], redact)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise JudgeError("its answer is not a chat completion (check ROLLSCOPE_JUDGE_URL)") from None


def retry_after(header: str) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or a date."""
    with suppress(ValueError, OverflowError):
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        date = parsedate_to_datetime(header)
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0.0)
    return None


def _content(choice: dict[str, Any], redact: Redact) -> str:
    # After any of these ends, a grade so far may be a draft, or the 1 of a 10.
    ended = choice.get("finish_reason")
    if ended == "content_filter":
        raise JudgeError("its content filter withheld the verdict")
    if ended == "length":
        raise JudgeError("it was cut off at its token limit (raise the limit on its server)")
    if ended == "error":
        raise EndpointError("its model failed in the middle of the verdict")
    content, refusal = choice["message"].get("content") or "", choice["message"].get("refusal")
    if not isinstance(content, str):
        refusal = refusal or "".join(part.get("refusal") or "" for part in content)
        content = "".join(part.get("text", "") for part in content)
    if refusal or ended == "refusal":
        raise JudgeError(f"it refused to grade this reply: {_brief(redact(refusal or content))}".strip(": "))
    return content


def _status_of(error: Any) -> int:
    """The HTTP status that an error inside a 200 stands for."""
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return 429 if _RATE_LIMIT.search(str(error)) or _NO_CREDIT.search(str(error)) else 500


def _failure(status: int, label: str, body: str, wait: float | None, redact: Redact) -> JudgeError:
    # A refusal of a key may show a part of it, which redaction would not recognise.
    cause = label.removesuffix(":") if status in (401, 403) else f"{label} {_brief(redact(body))}".strip()
    if _FILTERED.search(body):
        return JudgeError(f"{_BLOCKED} ({cause})")
    if status == 402 or (status == 400 and _NO_CREDIT.search(body)):
        return EndpointError(f"its account is out of credit (add some, or use another key): {cause}", tries=1)
    if status == 429 and _is_spent(body, wait):
        return EndpointError(f"its quota is spent (raise it, or wait until it is renewed): {cause}", tries=1)
    if status == 429:
        return JudgeError(cause) if _TOO_LARGE in body else RateLimited(cause, tries=1, wait=wait)
    if status == 408 or status >= 500:
        return EndpointError(cause, wait=wait)
    if status in _SETTING_AT_FAULT or status < 400:
        setting = _SETTING_AT_FAULT.get(status, "ROLLSCOPE_JUDGE_URL")
        return EndpointError(f"{cause} (check {setting})", tries=1)
    return BadRequest(cause)


def _is_spent(body: str, wait: float | None) -> bool:
    if _NO_CREDIT.search(body):
        return True
    if wait is not None:  # a day's limit may be a rolling one, with room again in a minute
        return False
    return bool(_LONG_QUOTA.search(body) or (_QUOTA.search(body) and not _SHORT_QUOTA.search(body)))


def _brief(text: str) -> str:
    return " ".join(text.split())[:300]


class Throttle:
    """Slows all requests to a judge that limits their rate, and speeds them up as they succeed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gap = self._next = self._slowed_at = 0.0
        self._limited_since: float | None = None

    def wait_turn(self, cancelled: threading.Event) -> bool:
        """Wait until a request may be sent. Returns False as soon as `cancelled` is set."""
        while not cancelled.is_set():
            with self._lock:
                now = time.monotonic()
                if (left := self._next - now) <= 0:
                    self._next = now + self._gap
                    return True
            cancelled.wait(left)
        return False

    def slow_down(self, sent_at: float, wait: float | None) -> bool:
        """Note that a request was refused, and asked to `wait`. Returns whether to send it again."""
        with self._lock:
            now = time.monotonic()
            self._limited_since = self._limited_since or now
            if now + (wait or 0) - self._limited_since > PATIENCE:
                self._gap = 0.0
                return False
            if not self._slowed_at:
                logger.warning("The judge limits the rate of requests (HTTP 429), so scoring waits for it.")
            if sent_at >= self._slowed_at:  # requests that were refused together count once
                self._gap, self._slowed_at = min(max(2 * self._gap, FIRST_GAP), LONGEST_GAP), now
            self._next = max(self._next, now + max(wait or 0, self._gap))
            return True

    def speed_up(self) -> None:
        with self._lock:
            self._gap *= _RECOVERY
            self._limited_since = None

    def renew_patience(self) -> None:
        with self._lock:
            self._limited_since = None


class Endpoint:
    """The judge's HTTP client, which sends a few requests at a time and notices when it is down."""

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
        self._threads = futures.ThreadPoolExecutor(concurrency)
        self._throttle = Throttle()
        self._cancelled = threading.Event()  # of the latest batch
        self._failures: list[JudgeError] = []  # since the endpoint last worked
        self._cooldown_until = 0.0

    def ask(self, conversations: Sequence[Messages]) -> list[str | JudgeError]:
        """While the endpoint is down, a batch costs one try at most, to see whether it is back."""
        cancelled = self._cancelled = threading.Event()
        probed = []
        if not self._down:
            self._throttle.renew_patience()
        elif conversations and (began := time.monotonic()) >= self._cooldown_until:
            probed = [self._with_retries(conversations[0], 1, cancelled)]
            self._cooldown_until = (
                time.monotonic() + _COOLDOWN * (time.monotonic() - began) if self._down else 0.0
            )
        try:
            remaining = conversations[len(probed) :]
            asked = [self._threads.submit(self._unless_down, each, cancelled) for each in remaining]
            # In short waits, because Python misses a Ctrl-C that comes just as a wait begins.
            while futures.wait(asked, timeout=0.5).not_done:
                pass
            return [*probed, *(each.result() for each in asked)]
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
        return self._with_retries(messages, TRIES, cancelled)

    def _with_retries(self, messages: Messages, tries: int, cancelled: threading.Event) -> str | JudgeError:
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
