"""What a reward model is given of a rollout, and which of its outputs is the score. It needs no torch."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from rlcore.config.sources import VerifierConfig
from rlcore.errors import UserError, suggest
from rlcore.formats.chat import untemplated
from rlcore.formats.templates import TEMPLATES, Messages
from rlcore.models.reward.encoding import Encoder
from rlcore.types import Example, Problem

_MOST_NAMED = 20


@dataclass(frozen=True)
class Reading:
    text: Example
    prompt_cut: bool = False
    reply_cut: bool = False


class Reader:
    def __init__(self, folder: Path, config: VerifierConfig) -> None:
        self.folder, self.encoder = folder, Encoder(folder)
        settings = self.encoder.config
        if settings.architectures and not self.encoder.has_head:
            raise UserError(
                f"{config.model} is a {settings.architectures[0]}, not a sequence classifier, so it has no "
                "head that was trained to score. Name a reward model, or train one from it with the recipe "
                "reward-model."
            )
        self.labels: list[str] = [str(settings.id2label[index]) for index in range(settings.num_labels)]
        self.label = _choose_label(self.labels, config)
        # Where labels do not exclude each other, each output is already its own log-odds or value.
        self.labels_compete = len(self.labels) > 1 and settings.problem_type in (
            None,
            "single_label_classification",
        )
        classifies_text = len(self.labels) > 1 and not self.encoder.has_template
        self.reads = config.reads or ("reply" if classifies_text else "conversation")

    def whole(self, problem: Problem, reply: str) -> Example:
        """However long. Raises `RefusedPrompt` when the chat template does not take the conversation."""
        return self._encode(_turns(problem), reply)

    def read(self, problem: Problem, reply: str) -> Reading:
        """Shortened, if need be, as text: the template's own tokens, where the score is read, stay."""
        context, turns = self.encoder.context, _turns(problem)
        if len((text := self._encode(turns, reply)).tokens) <= context:
            return Reading(text)

        def fits(messages: Messages, written: str, room: int = context) -> bool:
            return len(self._encode(messages, written).tokens) <= room

        def leaves_room(messages: Messages) -> bool:
            """A long reply may take half of the context from the prompt, and no more."""
            return fits(messages, reply) or fits(messages, "", context // 2)

        kept = turns if self.reads == "reply" else _shortened(turns, leaves_room)
        read = reply if fits(kept, reply) else reply[: _most(len(reply), lambda n: fits(kept, reply[:n]))]
        return Reading(self._encode(kept, read), kept != turns, read != reply)

    def _encode(self, turns: Messages, reply: str) -> Example:
        text = (
            self.encoder.encode_texts(reply) if self.reads == "reply" else self.encoder.encode(turns, reply)
        )
        return text if text.tokens else Example((self.encoder.pad,))  # nothing, and no token to start it


def _turns(problem: Problem) -> Messages:
    """As a pair's are in training: without a task's instruction, system prompt and worked examples."""
    return TEMPLATES["plain"].messages(replace(problem, question=untemplated(problem.question)))


def _shortened(turns: Messages, is_short: Callable[[Messages], bool]) -> Messages:
    """The earliest turns go first, and then the start of the question."""
    for start, turn in enumerate(turns):
        if (not start or turn["role"] == "user") and is_short(turns[start:]):
            return turns[start:]
    question = turns[-1]["content"]

    def ending(characters: int) -> Messages:
        return [{"role": "user", "content": question[len(question) - characters :]}]

    return ending(_most(len(question), lambda characters: is_short(ending(characters))))


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    return bisect_left(range(1, limit + 1), True, key=lambda count: not holds(count))


def _choose_label(labels: list[str], config: VerifierConfig) -> int:
    if not config.label:
        if len(labels) > 2:
            named = ", ".join(labels[:_MOST_NAMED]) + " and more" * (len(labels) > _MOST_NAMED)
            raise UserError(
                f"{config.model} has {len(labels)} labels: {named}. Say which one to reward, as the "
                "verifier's label."
            )
        return len(labels) - 1
    for names, wanted in ((labels, config.label), ([n.casefold() for n in labels], config.label.casefold())):
        if wanted in names:
            return names.index(wanted)
    fix = suggest(config.label, labels) if labels[1:] else "It has only one output, so leave the label empty."
    raise UserError(f"{config.model} has no label {config.label[:80]!r}. {fix}")
