"""Where the judge is. Only the environment says, so no form or stored config holds a URL or a key."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from rlcore.errors import UserError

CONCURRENCY = 8
MAX_CONCURRENCY = 256
_EXAMPLE = "an OpenAI-compatible endpoint, such as http://localhost:8001/v1"


@dataclass(frozen=True)
class Settings:
    """The judge's address, model and credentials."""

    url: str = field(repr=False)
    model: str | None
    concurrency: int
    authorization: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def redact(self, text: str) -> str:
        """For whatever a server says: some repeat the request's credentials."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return text


def read_settings() -> Settings:
    address, model, key, concurrency = (
        os.environ.get(f"ROLLSCOPE_JUDGE_{name}", "").strip()
        for name in ("URL", "MODEL", "API_KEY", "CONCURRENCY")
    )
    if not address:
        raise UserError(
            f"No judge is configured. Set ROLLSCOPE_JUDGE_URL to {_EXAMPLE}, and ROLLSCOPE_JUDGE_MODEL and "
            "ROLLSCOPE_JUDGE_API_KEY if it needs them, in the environment that Rollscope starts in."
        )
    if not (url := _split(address)):
        raise UserError(f"ROLLSCOPE_JUDGE_URL is not an http or https address. Set it to {_EXAMPLE}.")
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(
            "ROLLSCOPE_JUDGE_API_KEY has a space or a character outside ASCII. Set it to the key alone."
        )
    concurrency = concurrency or str(CONCURRENCY)
    if not re.fullmatch(r"[0-9]{1,3}", concurrency) or not 1 <= int(concurrency) <= MAX_CONCURRENCY:
        raise UserError(f"ROLLSCOPE_JUDGE_CONCURRENCY must be a whole number from 1 to {MAX_CONCURRENCY}.")

    path = url.path.rstrip("/") or "/v1"
    if not path.endswith("/chat/completions"):
        path += "/chat/completions"
    # The credentials move to a header, because the HTTP client logs each URL.
    user, password = unquote(url.username or ""), unquote(url.password or "")
    basic = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
    query = [value for _, value in parse_qsl(url.query) if len(value) >= 8]
    return Settings(
        url=url._replace(netloc=url.netloc.rpartition("@")[2], path=path, fragment="").geturl(),
        model=model or None,
        concurrency=int(concurrency),
        authorization=f"Bearer {key}" if key else f"Basic {basic}" if basic else None,
        secrets=tuple(filter(None, [key, password or user, basic, url.query, *query])),
    )


def _split(address: str) -> SplitResult | None:
    try:
        url = urlsplit(address)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return None
    return url if usable and address.isprintable() and " " not in address else None
