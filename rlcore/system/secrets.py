"""Keeps this machine's keys out of what is written down, and away from code that has no use for them."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from typing import Any, TextIO
from urllib.parse import unquote

HIDDEN = "[hidden]"
PASSED = "ROLLSCOPE_PLUGIN_VARIABLES"
_KEY_NAME = re.compile(r"(.+_)?(TOKEN|SECRET|KEY|WEBHOOK(_URL)?)")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)([^\s/]+)(?=@)")
_TOKEN = re.compile(r"\b(rollscope_[\w-]{43}|hf_[A-Za-z0-9]{34})(?![\w-])")
# Shorter values may be ordinary words, and hiding those wherever they occur would give them away.
_SHORTEST_KEY, _SHORTEST_PASSWORD = 8, 12
_OURS = re.compile(
    r"(DATABASE|REDIS)_URL|(PG|POSTGRES_|REDIS_)PASSWORD|WANDB_API_KEY"
    r"|ROLLSCOPE_(JUDGE_URL|VLLM_SERVERS|WEBHOOK.*|.*(TOKEN|KEY|SECRET|PASSWORD))"
)
_hidden: deque[str] = deque(maxlen=4096)


def redact(text: str) -> str:
    return _TOKEN.sub(HIDDEN, _URL_PASSWORD.sub(rf"\1{HIDDEN}", without_keys(text)))


def without_keys(text: str) -> str:
    """Hides this machine's own keys, and leaves what only looks like one."""
    for secret in sorted({*_secrets(), *_hidden}, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def hide(key: str) -> None:
    """Redact a short-lived key from now on, such as an episode's."""
    if len(key) >= _SHORTEST_KEY:
        _hidden.append(key)


def plugin_environment() -> dict[str, str]:
    """The environment without Rollscope's credentials. The hub's token stays, for a plugin's gated model."""
    passed = os.environ.get(PASSED, "").replace(",", " ").split()
    return {name: value for name, value in os.environ.items() if name in passed or not _OURS.fullmatch(name)}


def redact_output() -> None:
    """Redact what Python prints from now on. What a C library or a child process writes is not covered."""
    if not isinstance(sys.stderr, _Redacting):
        sys.stdout, sys.stderr = _Redacting(sys.stdout), _Redacting(sys.stderr)


class _Redacting:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _secrets() -> set[str]:
    keys, passwords = set(), set()
    for name, value in os.environ.items():
        if _KEY_NAME.fullmatch(name):
            keys.add(value.strip())
        elif name.endswith("PASSWORD"):
            passwords.add(value)
        if "://" in value:
            passwords |= {form for _, each in _URL_PASSWORD.findall(value) for form in (each, unquote(each))}
    return {key for key in keys if len(key) >= _SHORTEST_KEY} | {
        password for password in passwords if len(password) >= _SHORTEST_PASSWORD
    }
