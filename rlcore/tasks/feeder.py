"""Makes a source's prompts, and leaves out the problems that cannot be used."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from rlcore.errors import UserError
from rlcore.models.prompts import Prompter, RefusedPrompt
from rlcore.tasks.assignment import Assignment
from rlcore.types import Problem, Prompt
from rlcore.verifiers.grader import Grader

_GIVE_UP_AFTER = 2000  # unusable problems in a row; a generator would otherwise never end

Notify = Callable[[str], None]


class BaseFeeder(ABC):
    def __init__(self, assignment: Assignment, longest: int, notify: Notify) -> None:
        self.assignment, self.longest = assignment, longest
        self.notify = lambda message: notify(f"{assignment.label}: {message}")
        self.examples: Sequence[Problem] = ()
        self.left_out: dict[str, str] = {}  # reason by problem id
        if (summary := assignment.summary) and (skipped := summary.describe_skipped()):
            self.notify(f"some of its rows were skipped: {skipped}.")

    @abstractmethod
    def prompt(self, problem: Problem) -> Prompt: ...

    def usable(self, problems: Iterable[Problem]) -> Iterator[Prompt]:
        misses = 0
        for problem in problems:
            try:
                prompt = self.prompt(problem)
                reason = self._too_long() if len(prompt.token_ids) > self.longest else None
            except RefusedPrompt as error:
                hint = " (try no worked examples)" * bool(self.examples)
                reason = f"the model's chat template refuses them: {error}{hint}"
            if not (reason := reason or self._objection(problem)):
                misses = 0
                yield prompt
                continue
            if reason not in self.left_out.values() and len(self.left_out) < 20:
                self.notify(f"problems are left out when {reason}. The first: {problem.question[:80]!r}.")
            self.left_out[problem.id] = reason
            misses += 1
            if self.assignment.task.size is None and misses > _GIVE_UP_AFTER:
                return

    def nothing_left(self, purpose: str, otherwise: str) -> UserError:
        cause = Counter(self.left_out.values()).most_common(1)[0][0] if self.left_out else otherwise
        message = f"No problem of {self.assignment.label} is left to {purpose}: {cause}."
        return UserError(message, f"{self.assignment.key}.source")

    @abstractmethod
    def _too_long(self) -> str: ...

    @abstractmethod
    def _objection(self, problem: Problem) -> str | None: ...


class Feeder(BaseFeeder):
    """Of problems for a policy to answer, and for its verifiers to grade."""

    def __init__(
        self, assignment: Assignment, grader: Grader, prompter: Prompter, longest: int, notify: Notify
    ) -> None:
        super().__init__(assignment, longest, notify)
        self.grader, self._prompter = grader, prompter

    def prompt(self, problem: Problem) -> Prompt:
        template = self.assignment.template(problem)
        examples = [example for example in self.examples if self.assignment.template(example) == template]
        return self._prompter.prompt(template, problem, examples, self.assignment.index)

    def _too_long(self) -> str:
        return (
            f"the prompt is over {self.longest:,} tokens (raise sampling.max_prompt_tokens as far as the "
            "model's context allows, or show fewer worked examples)"
        )

    def _objection(self, problem: Problem) -> str | None:
        return self.grader.objection(problem)
