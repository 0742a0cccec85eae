"""A source's demonstrations, or its problems' worked solutions, as the tokens that one model trains on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.datasets.conversation import holds_messages, read_turns
from rlcore.datasets.layouts import normalised
from rlcore.formats.cells import is_blank
from rlcore.formats.templates import Template
from rlcore.models.conversations import ConversationEncoder
from rlcore.models.prompts import Prompter
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.episodes import episode_messages
from rlcore.tasks.mix import Feeder, Notify, longest_prompt
from rlcore.tasks.worked_episodes import NoEpisode, worked_episode
from rlcore.types import Demonstration, Example, Message, Problem, Prompt
from rlcore.verifiers.registry import Verifiers

NO_SOLUTION = 'they have no worked solution (put one in a "solution" column)'
_SOLUTIONS = ("completion", "solution", "canonical_solution", "code", "response", "output", "messages")


@dataclass(frozen=True, kw_only=True)
class Demonstrated(Prompt):
    """A prompt with the reply that it should get. `token_ids` end where the first trained token begins."""

    examples: tuple[Example, ...]  # none for a problem with no solution, which can only be evaluated
    lack: str = NO_SOLUTION  # why there are none

    @property
    def length(self) -> int:
        return max((len(example.tokens) for example in self.examples), default=0)


class DemonstrationFeeder(Feeder):
    """Encodes a source's rows, and leaves out those that are too long. A problem is asked as GRPO asks it."""

    unit = "row"

    def __init__(
        self,
        config: RunConfig,
        assignment: Assignment,
        encoder: ConversationEncoder,
        verifiers: Verifiers,
        notify: Notify,
    ) -> None:
        prompter = Prompter(config, encoder.tokenizer, encoder.context)
        self.most_tokens = min(config.sft.max_tokens, encoder.context or config.sft.max_tokens)
        longest = longest_prompt(config, assignment, prompter) if assignment.verifiers else self.most_tokens
        super().__init__(assignment, assignment.grader(verifiers), prompter, longest, notify)
        self._encoder = encoder
        # A set that is graded is of use without solutions, and whatever their length.
        self.needs_examples = assignment.index < len(config.tasks) or not assignment.verifiers

    def prompt(self, problem: Problem) -> Demonstrated:
        template = self.assignment.template(problem)
        if problem.demonstration:
            examples = self._encoded(problem.demonstration, template)
            asked = Prompt(problem, self.assignment.index, "", examples[0].tokens[: examples[0].trained[0]])
        elif self.assignment.offer:
            asked = super().prompt(problem)
            try:
                examples = self._played(problem, template)
            except NoEpisode as why:
                return Demonstrated(**vars(asked), examples=(), lack=str(why))
        else:
            asked, reply = super().prompt(problem), worked_reply(problem, template)
            examples = [self._solved(asked, template, reply)] if reply else []
        if not self.needs_examples:
            examples = [each for each in examples if len(each.tokens) <= self.most_tokens]
        return Demonstrated(**vars(asked), examples=tuple(examples))

    def _encoded(self, given: Demonstration, template: Template) -> list[Example]:
        if given.messages:
            own, like = self.assignment.tools, self.assignment.like
            tools = given.tools or own or (like.tools if like else ())
            return self._encoder.encode(_worded(given.messages, template), tools)
        is_turn = self._prompter.takes_as_is(given.before)
        return [self._encoder.encode_continuation(given.before, given.text, is_turn)]

    def _played(self, problem: Problem, template: Template) -> list[Example]:
        opening, turns = episode_messages(template, problem), solved_episode(self.assignment, problem)
        return self._encoder.encode([*opening, *turns], self.assignment.tools, len(opening), template)

    def _solved(self, asked: Prompt, template: Template, reply: str) -> Example:
        problem = asked.problem
        if problem.prefill or self._prompter.takes_as_is(problem.question):
            return self._encoder.encode_continuation(asked.text, reply.removeprefix(problem.prefill), True)
        shown = [example for example in self.examples if self.assignment.template(example) == template]
        messages = [*template.messages(problem, shown), {"role": "assistant", "content": reply}]
        return self._encoder.encode_reply(messages, template=template)

    def _unfit(self, prompt: Prompt) -> str | None:
        assert isinstance(prompt, Demonstrated)
        if self.needs_examples and not prompt.examples:
            return prompt.lack
        if prompt.length > self.most_tokens:
            is_context = self.most_tokens == self._encoder.context
            fix = "the model's whole context" if is_context else "raise sft.max_tokens; no row is ever cut"
            return f"the row is over {self.most_tokens:,} tokens ({fix})"
        return super()._unfit(prompt)

    def _unfit_to_hold_out(self, prompt: Prompt) -> str | None:
        """An episode can be played with no solution, and GRPO after this run holds out the same ones."""
        assert isinstance(prompt, Demonstrated)
        return (
            super()._unfit(prompt) if self.assignment.offer and not prompt.examples else self._unfit(prompt)
        )

    def _objection(self, problem: Problem) -> str | None:
        return None if problem.demonstration else super()._objection(problem)


def demonstration_feeders(
    config: RunConfig,
    assignments: Sequence[Assignment],
    encoder: ConversationEncoder,
    verifiers: Verifiers,
    notify: Notify,
) -> dict[int, DemonstrationFeeder]:
    return {each.index: DemonstrationFeeder(config, each, encoder, verifiers, notify) for each in assignments}


def solved_episode(assignment: Assignment, problem: Problem) -> list[Message]:
    """The turns that solve the problem with the source's tools. Raises `NoEpisode` if there are none."""
    source = assignment.config
    if source.environment or source.agent:
        raise NoEpisode("an environment or an agent plays them, which no solution can stand in for")
    turns = worked_episode(problem, assignment.template(problem), assignment.tools)
    if sum(each["role"] == "assistant" for each in turns) > source.turn_limit:
        raise NoEpisode(f"their solution takes over {source.turn_limit} turns (raise the task's max_turns)")
    return turns


def has_solution(assignment: Assignment, problem: Problem) -> bool:
    """Whether a supervised run could train on the problem."""
    if not assignment.offer:
        return bool(worked_reply(problem, assignment.template(problem)))
    with suppress(NoEpisode):
        return bool(solved_episode(assignment, problem))
    return False


def worked_reply(problem: Problem, template: Template) -> str | None:
    """The reply that solves the problem in the template's format, as far as its row has one."""
    if problem.solution:
        return template.reply(problem)
    written = _written_solution(problem)
    if template.asks == "program":
        if written and "canonical_solution" in problem.columns:  # HumanEval's is only the function's body
            written = str(problem.columns.get("prompt", "")) + written
        return written and (written if template.is_formatted(written) else template.state(written.strip()))
    written = (written or "").strip()
    if written and written != problem.reference:
        is_whole = template.is_formatted(written)
        return written if is_whole else f"{written}\n{template.state(problem.reference)}"
    # A reference with structure is tests, constraints or several accepted answers, and no reply.
    is_answer = problem.reference and not problem.reference.startswith(('["', "[{", '{"'))
    return template.state(problem.reference) if is_answer else None


def _written_solution(problem: Problem) -> str | None:
    row = normalised(dict(problem.columns))
    for name in (name for name in _SOLUTIONS if not is_blank(row.get(name))):
        if not holds_messages(row[name]):
            return row[name] if isinstance(row[name], str) else None
        with suppress(ValueError):
            role, text = read_turns(row[name], name)[-1]
            return text if role == "assistant" else None
    return None


def _worded(messages: Sequence[Message], template: Template) -> list[Message]:
    """With the task's system prompt before the row's own, and its instruction before the first question."""
    turns = list(messages)
    if template.system and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": ""})
    for role, words in (("system", template.system), ("user", template.instruction)):
        if words:
            index = next(index for index, turn in enumerate(turns) if turn["role"] == role)
            turns[index] = turns[index] | {"content": f"{words}\n\n{turns[index]['content']}".rstrip()}
    return turns
