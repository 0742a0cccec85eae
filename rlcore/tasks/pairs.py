"""A source's preference pairs as one model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

from rlcore.config import RunConfig
from rlcore.formats.templates import Messages
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import BaseFeeder, Mix, Notify
from rlcore.types import Example, Preference, Problem, Prompt


class PairEncoder(Protocol):
    """Turns a conversation and one of its replies into tokens, for a reward model or a language model."""

    tokenizer: Any
    context: int
    limit_key: str  # the setting for the most tokens in a prompt with a reply

    def encode(self, messages: Messages, reply: str) -> Example: ...


@dataclass(frozen=True, kw_only=True)
class PairPrompt(Prompt):
    """A pair as one model's tokens. `token_ids` are the longer side's, and `text` is empty."""

    preference: Preference
    chosen: Example
    rejected: Example


class PairFeeder(BaseFeeder):
    """Encodes a source's pairs, and leaves out those that are too long."""

    unit = "pair"

    def __init__(
        self, config: RunConfig, assignment: Assignment, encoder: PairEncoder, notify: Notify
    ) -> None:
        super().__init__(assignment, min(attrgetter(encoder.limit_key)(config), encoder.context), notify)
        self._encoder = encoder

    def prompt(self, problem: Problem) -> PairPrompt:
        preference = problem.preference
        assert preference
        messages = self.assignment.template(problem).messages(problem)
        chosen, rejected = (
            self._encoder.encode(messages, reply) for reply in (preference.chosen, preference.rejected)
        )
        longer = max(chosen.tokens, rejected.tokens, key=len)
        return PairPrompt(
            problem,
            self.assignment.index,
            "",
            longer,
            preference=preference,
            chosen=chosen,
            rejected=rejected,
        )

    def _too_long(self) -> str:
        fix = (
            f"raise {self._encoder.limit_key}"
            if self.longest < self._encoder.context
            else "the model's whole context"
        )
        return f"the prompt and a reply are over {self.longest:,} tokens ({fix})"

    def _objection(self, problem: Problem) -> None:
        return None


def mix_pairs(
    config: RunConfig,
    assignments: Sequence[Assignment],
    encoder: PairEncoder,
    notify: Notify,
    order: str = "",
) -> Mix[PairFeeder]:
    return Mix(config, {each.index: PairFeeder(config, each, encoder, notify) for each in assignments}, order)
