"""What passes between the trainer, the host and an episode's process.

A frame is an episode's number, a length and that many bytes. Requests are pickled, so that a row keeps its
types. Replies are JSON, so that a child runs nothing in the trainer. An empty request ends the episode.
"""

import json
import struct
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any, Literal

from rlcore.plugins.loading import Given

HEADER = struct.Struct("!QI")
HOST = 0  # the number of the host's own frames
CLOSE_SECONDS = 5.0  # for an environment's close(), after which its process is killed
# `ended` is an episode's last, and `stuck` is that of one whose thread could not be ended.
Status = Literal["ok", "failed", "ended", "stuck"]


@dataclass(frozen=True)
class Named:
    """The code that a task names. It is the host's first request."""

    tools: tuple[Given, ...]
    environment: Given | None
    agent: Given | None

    @property
    def all(self) -> list[Given]:
        return [each for each in (*self.tools, self.environment, self.agent) if each]


def frame(number: int, content: bytes = b"") -> bytes:
    return HEADER.pack(number, len(content)) + content


def reply(number: int, status: Status, value: Any = None) -> bytes:
    return frame(number, json.dumps([status, value]).encode())


def read_frame(stream: BufferedIOBase) -> bytes:
    """The content of the next frame; none once the other side has gone."""
    try:
        _, size = HEADER.unpack(stream.read(HEADER.size))
        content = stream.read(size)
    except (OSError, struct.error):
        return b""
    return content if len(content) == size else b""
