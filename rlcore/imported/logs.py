"""What the converter needs of a trainer's logs, whichever trainer wrote them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from rlcore.errors import UserError
from rlcore.types import Problem

# A chat template, decoded without its special tokens, leaves only the names of the roles.
_REPLY_HEADER = re.compile(r"(?:assistant|model)\n+(?:<think>\s*(?:</think>\s*)?)?\Z")
_TURNS = re.compile(r"(?:system\n(?P<system>.*?))?user\n(?P<user>.*)", re.DOTALL)


class Unreadable(UserError):
    """A file is half written or damaged. The others can still be read."""


@dataclass(frozen=True)
class Sample:
    """One logged completion."""

    problem: Problem
    prompt: str
    text: str
    scores: Mapping[str, tuple[float, float | None]]  # each reward function's weight and score
    advantage: float = 0.0
    correct: bool | None = None
    extracted: str | None = None
    logged: Mapping[str, Any] = field(default_factory=dict)  # its further columns

    @property
    def reward_parts(self) -> dict[str, float]:
        return {name: weight * score for name, (weight, score) in self.scores.items() if score is not None}

    @property
    def reward(self) -> float | None:
        return sum(parts.values()) if (parts := self.reward_parts) else None


Groups = Sequence[Sequence[Sample]]


@dataclass(frozen=True)
class LoggedStep:
    """The groups of one step."""

    rollouts: Groups = ()
    answers: Groups = ()  # of an evaluation


@dataclass(frozen=True)
class Progress:
    """What a trainer says of the run apart from its completions."""

    metrics: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # by step, under our names
    steps: int | None = None  # that it was told to take
    finished: bool = False
    model: str | None = None


class Logs(ABC):
    """A folder of logs. It may be growing, and its files may be written again."""

    trainer: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Both are stored with the copy. Every step is converted again when `reading` changes.
        self.reading: dict[str, Any] = {}
        self.evidence: dict[str, Any] = {}

    @abstractmethod
    def files(self) -> dict[Path, int]:
        """The files that there are now, each with its step."""

    def progress(self, outdated: Sequence[int]) -> Progress:
        """Called before any file is studied or read. The run has gone back to before the `outdated` steps."""
        return Progress()

    @abstractmethod
    def study(self, file: Path, step: int) -> None:
        """Learn from a file how all of them are to be read. It raises `Unreadable`, as `read` does."""

    @abstractmethod
    def read(self, step: int, files: Sequence[Path]) -> LoggedStep: ...

    @abstractmethod
    def notes(self) -> list[str]:
        """What was worked out or assumed, for the run's page."""


def number(value: Any) -> float | None:
    """The value if it is a finite number."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def decoded_turns(prompt: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The question in a prompt that was logged as text, and any system prompt before it."""
    header = _REPLY_HEADER.search(prompt)
    if not (turns := header and _TURNS.fullmatch(prompt, endpos=header.start())):
        return prompt, ()
    return turns["user"].strip(), (("system", turns["system"].strip()),) if turns["system"] else ()
