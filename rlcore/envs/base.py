"""What every source of tools, and every environment, does for an episode.

All of it runs on one event loop, beside every other episode, so nothing here may block. Any call may be
cancelled, by a stop or the episode's time limit; `close` is then still awaited.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlcore.types import CallError

Schema = dict[str, Any]  # {"type": "function", "function": {"name", "description", "parameters"}}
Row = Mapping[str, Any]  # a problem's columns, and its `prompt`


class Outage(Exception):
    """A process died, a server is down or an environment failed. That is no doing of the model's.

    The episode is left unscored, with this message as the explanation.
    """


@dataclass(frozen=True)
class Offer:
    """What a provider gives each of its episodes."""

    tools: tuple[Schema, ...] = ()
    has_reward: bool = False  # whether its `outcome` may have one
    talks_back: bool = False  # whether its `on_reply` may return text
    hinted: tuple[str, ...] = ()  # the columns that its `reset` converts to the type that it asks for


@dataclass(frozen=True)
class Result:
    """What came of a call, as the model is told."""

    text: str
    error: CallError | None = None
    cut: int = 0  # characters that were dropped from its end
    ends: bool = False  # the environment says that the episode is over
    cause: str = ""  # for the record alone: an exception's type and place


@dataclass(frozen=True)
class Outcome:
    """What an environment or an agent has to say of a finished episode."""

    reward: float | None = None
    state: Mapping[str, Any] = field(default_factory=dict)  # the environment's attributes, as JSON
    pickled: bytes = b""  # a copy of it for reward functions. Only their process may load it


class Env:
    """One episode's tools and environment. As it stands, it ends the episode at the first reply."""

    async def open(self) -> None:
        """Wait for whatever it needs, such as a free session. This does not count as the episode's time."""

    async def reset(self, row: Row) -> str | None:
        """Begin. Any text is appended to the prompt's last message."""
        return None

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        """Run one of its `Offer`'s tools. A tool's own failure is a result, and not an exception."""
        raise NotImplementedError

    async def on_reply(self, text: str) -> str | None:
        """The user's answer to a turn that calls no tool, or None to end the episode."""
        return None

    async def solve(self, row: Row, base_url: str, api_key: str) -> None:
        """Run an agent to its end. Only an agent's has this, in place of the three above."""
        raise NotImplementedError

    async def outcome(self) -> Outcome:
        return Outcome()

    async def close(self) -> None:
        """Called on every way out, even if `open` failed. It takes seconds at most, and never raises."""


class Provider(ABC):
    """Makes an `Env` for each episode of a task, and holds what they share, such as a process."""

    @abstractmethod
    async def start(self) -> Offer:
        """Raises `UserError` when it cannot, with the cause and the fix."""

    @abstractmethod
    def episode(self, seed: int, result_characters: int) -> Env:
        """No result may be longer than `result_characters`. Cut it before it costs memory here."""

    async def close(self) -> None:  # noqa: B027 - not every provider holds anything
        """Called even if `start` failed."""


def cut(text: str, characters: int, error: CallError | None = None) -> Result:
    return Result(text[:characters], error, max(0, len(text) - characters))
