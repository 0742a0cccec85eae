"""Calls a dashboard's API, and words whatever goes wrong for a terminal."""

import os
import re
from typing import Any

import httpx2

from rlcore.errors import UserError
from rlcore.system.connections import proxy_options

_DEFAULT_URL = "http://127.0.0.1:8000"
_TIMEOUT = httpx2.Timeout(240, connect=10)  # preflight may read a large dataset
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_GET_A_TOKEN = "Make a token on the dashboard's Account page, and set ROLLSCOPE_TOKEN to it."


class Unreachable(UserError):
    """The dashboard is down, perhaps only for a restart."""


class Refused(UserError):
    """The API refused a request. The message has its findings and their fixes."""

    def __init__(self, error: dict[str, Any]) -> None:
        self.code, self.findings = error["code"], error["findings"]
        fix = _GET_A_TOKEN if self.code == "unauthenticated" else error["fix"]
        lines = list(map(finding_line, self.findings)) or [f"{error['message']} {fix}"]
        if self.code == "preflight_failed":
            lines.append("To start anyway, add --force.")
        super().__init__(printable("\n".join(lines)))


class Dashboard:
    """The API at ROLLSCOPE_URL, called with ROLLSCOPE_TOKEN."""

    def __init__(self) -> None:
        url, token = _address(), os.environ.get("ROLLSCOPE_TOKEN", "").strip()
        if not token:
            raise UserError(f"ROLLSCOPE_TOKEN is not set. {_GET_A_TOKEN}")
        if not re.fullmatch(r"[!-~]+", token):
            raise UserError(f"ROLLSCOPE_TOKEN holds characters that no token has. {_GET_A_TOKEN}")
        self.url = str(url).rstrip("/")
        self._client = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=_TIMEOUT,
            **proxy_options(url),
        )

    def get(self, path: str, **query: Any) -> Any:
        return self._call("GET", path, params=query or None)

    def post(self, path: str, **body: Any) -> Any:
        return self._call("POST", path, **body)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._client.request(method, path, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unreachable(
                f"No dashboard answers at {self.url} ({error}). "
                "Start it or its SSH tunnel, or set ROLLSCOPE_URL to its address."
            ) from None
        except httpx2.HTTPError as error:
            raise Unreachable(
                f"The connection to {self.url} broke ({type(error).__name__}). "
                "See with `rollscope status` what was done before you try again."
            ) from None
        return self._read(response)

    def _read(self, response: httpx2.Response) -> Any:
        if response.is_redirect:  # following it would hand the token to whoever it names
            target = response.url.join(response.headers.get("location", ""))
            raise UserError(
                f"{self.url} sends its callers on to {target.copy_with(query=None)}. "
                "Set ROLLSCOPE_URL to the dashboard's own address, with https:// if it has that."
            )
        try:
            answer = response.json()
            if response.is_success:
                return answer
            refused = Refused(answer["error"])
            raise Unreachable(refused.message) if refused.code == "unavailable" else refused
        except (ValueError, KeyError, TypeError):
            said = f"{self.url} answered with status {response.status_code}, and not as Rollscope's API does."
        if response.status_code in (502, 503, 504):
            raise Unreachable(f"{said} Check that the dashboard behind the proxy is running.")
        if response.status_code == 413:
            raise UserError(f"{said} Raise the proxy's limit on the size of a request.")
        raise UserError(f"{said} Check ROLLSCOPE_URL, and that the dashboard is as new as this command.")


def finding_line(finding: dict[str, Any]) -> str:
    return f"{finding['key'] + ': ' if finding['key'] else ''}{finding['message']} {finding['fix']}"


def printable(text: str) -> str:
    """The text without control characters, so that other people's cannot steer the terminal."""
    return _CONTROL.sub("\ufffd", text)


def _address() -> httpx2.URL:
    try:
        url = httpx2.URL(os.environ.get("ROLLSCOPE_URL", "").strip() or _DEFAULT_URL)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            # The dashboard is always at a host's root, so any of its pages will do for an address.
            return httpx2.URL(scheme=url.scheme, host=url.host, port=url.port)
    except (httpx2.InvalidURL, UnicodeError):
        pass
    raise UserError(f"ROLLSCOPE_URL is not an address. Write it as in {_DEFAULT_URL} or https://host.")
