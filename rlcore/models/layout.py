"""How the tokens of one forward pass see each other.

A model is given all of a pass's tokens as one sequence. Its attention and recurrent layers, the only ones
that look at other tokens, then ask the pass's layout to do their work.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from rlcore.models.recurrent import Mixer


@dataclass(frozen=True)
class Attention:
    """How one layer turns queries and keys into weights."""

    scale: float
    window: int | None = None  # a token sees this many, itself included
    softcap: float | None = None
    sinks: Tensor | None = None  # [heads], the score of one more key, whose value is zero


@dataclass(frozen=True)
class Heads:
    """The shape of one attention layer."""

    queries: int
    keys: int  # and values
    key_dim: int
    value_dim: int
    window: int | None = None
    is_plain: bool = True  # it has no cap and no sinks

    @classmethod
    def of(cls, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> "Heads":
        is_plain = attention.softcap is None and attention.sinks is None
        return cls(len(query), len(key), key.shape[2], value.shape[2], attention.window, is_plain)


class Layout:
    compiled = False  # whether the pass goes through the compiled layers

    def attend(self, query: Tensor, key: Tensor, value: Tensor, attention: Attention) -> Tensor:
        """[heads, tokens, dim] queries and [kv heads, tokens, dim] keys to [heads, tokens, dim]."""
        raise NotImplementedError

    def mix(self, mixer: "Mixer", hidden: Tensor) -> Tensor:
        """A recurrent layer's output for [tokens, width]."""
        raise NotImplementedError


# The layout of the pass under way, for layers that the model hands no keyword arguments.
CURRENT: ContextVar[Layout | None] = ContextVar("layout", default=None)
