"""A source's preference pairs as one reward model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.models.reward.encoding import Encoder
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import BaseFeeder, Mix, Notify
from rlcore.types import Example, Preference, Problem, Prompt


@dataclass(frozen=True, kw_only=True)
class PairPrompt(Prompt):
    """A pair as a reward model's tokens. `token_ids` are the longer side's, and `text` is empty."""

    preference: Preference
    chosen: Example
    rejected: Example


class PairFeeder(BaseFeeder):
    """Encodes a source's pairs, and leaves out those that are too long."""

    def __init__(self, config: RunConfig, assignment: Assignment, encoder: Encoder, notify: Notify) -> None:
        super().__init__(assignment, encoder.longest(config), notify)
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
            "raise reward_model.max_tokens"
            if self.longest < self._encoder.context
            else "the model's whole context"
        )
        return f"the prompt and a reply are over {self.longest:,} tokens ({fix})"

    def _objection(self, problem: Problem) -> None:
        return None


def mix_pairs(
    config: RunConfig, assignments: Sequence[Assignment], encoder: Encoder, notify: Notify, order: str = ""
) -> Mix[PairFeeder]:
    return Mix(config, {each.index: PairFeeder(config, each, encoder, notify) for each in assignments}, order)
