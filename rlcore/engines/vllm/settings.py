"""Where the vLLM servers are. Only the environment says, so no form, config or log holds a URL or a key."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from rlcore.errors import UserError
from rlcore.system.home import home

SERVERS, KEY, FOLDER = (f"ROLLSCOPE_VLLM_{name}" for name in ("SERVERS", "API_KEY", "FOLDER"))
_EXAMPLE = "http://127.0.0.1:8001"


@dataclass(frozen=True)
class Settings:
    urls: tuple[str, ...] = field(repr=False)
    key: str = field(repr=False)
    folder: Path  # which the servers see at the same path: weights and leases go there


def read_settings() -> Settings:
    addresses = os.environ.get(SERVERS, "").replace(",", " ").split()
    if not addresses:
        raise UserError(
            f"No vLLM server is configured. Set {SERVERS} to its address, such as {_EXAMPLE}, in the "
            "environment that Rollscope starts in (docs/scaling.md says how to start one), or use colocated.",
            "engine.mode",
        )
    key = os.environ.get(KEY, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UserError(f"{KEY} has a space or a character outside ASCII. Set it to the key alone.")
    folder = Path(os.environ.get(FOLDER) or home() / "vllm").expanduser().absolute()
    return Settings(tuple(_root(address, n) for n, address in enumerate(addresses, 1)), key, folder)


def _root(address: str, number: int) -> str:
    try:
        url = urlsplit(address)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and address.isprintable()
    except ValueError:
        usable = False
    if not usable or url.username or url.password or url.query or url.fragment:
        raise UserError(
            f"Entry {number} of {SERVERS} is not a plain http or https address. Write it as in {_EXAMPLE}, "
            f"and put any key in {KEY}."
        )
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/').removesuffix('/v1')}"
