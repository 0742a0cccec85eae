"""A run's prompts: its tasks shuffled together, their held-out problems, and its evaluation sets.

A `Feeder` makes one source's prompts, a `Split` divides them between training and evaluation, and the `Mix`
draws from all the splits.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from random import Random
from typing import Generic, TypeVar

from rlcore.config import RunConfig
from rlcore.config.tasks import SetConfig
from rlcore.datasets.repeats import COPY, REFERENCE, variant
from rlcore.errors import UserError
from rlcore.formats.cells import column_name
from rlcore.formats.chat import begun_reply, is_templated
from rlcore.formats.templates import Template
from rlcore.models.prompts import Prompter, RefusedPrompt
from rlcore.models.turns import TurnEncoder
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.episodes import episode_messages
from rlcore.types import ALL_TOKENS, Nucleus, Problem, Prompt
from rlcore.verifiers.grader import Grader
from rlcore.verifiers.registry import Verifiers

_GIVE_UP_AFTER = 2000  # unusable problems in a row; a generator would otherwise never end

Notify = Callable[[str], None]
GENERATOR_WEIGHT = 10_000
_EAGER_SUBSET = 20_000  # a larger subset is checked as it is drawn, not before the first step
MOST_SET_PROBLEMS = 100_000
_GENERATED_SET_PROBLEMS = 200


class BaseFeeder(ABC):
    """Makes a source's prompts, and leaves out the problems that cannot be used."""

    unit = "problem"  # what its messages call one

    def __init__(self, assignment: Assignment, longest: int, notify: Notify) -> None:
        self.assignment, self.longest = assignment, longest
        self.notify = lambda message: notify(f"{assignment.label}: {message}")
        self.examples: Sequence[Problem] = ()
        self.left_out: dict[str, str] = {}  # reason by problem id
        if (summary := assignment.summary) and (skipped := summary.describe_skipped()):
            self.notify(f"some of its rows were skipped: {skipped}.")

    @abstractmethod
    def prompt(self, problem: Problem) -> Prompt: ...

    def usable(self, problems: Iterable[Problem], held_out: bool = False) -> Iterator[Prompt]:
        misses = 0
        for problem in problems:
            try:
                prompt = self.prompt(problem)
                reason = self._unfit_to_hold_out(prompt) if held_out else self._unfit(prompt)
            except RefusedPrompt as error:
                hint = " (try no worked examples)" * bool(self.examples)
                reason = f"the model's chat template refuses them: {error}{hint}"
            if not (reason := reason or self._objection(problem)):
                misses = 0
                yield prompt
                continue
            if reason not in self.left_out.values() and len(self.left_out) < 20:
                first = f" The first: {problem.question[:80]!r}." * bool(problem.question)
                self.notify(f"{self.unit}s are left out when {reason}.{first}")
            self.left_out[problem.id] = reason
            misses += 1
            if self.assignment.task.size is None and misses > _GIVE_UP_AFTER:
                return

    def nothing_left(self, purpose: str, otherwise: str) -> UserError:
        cause = Counter(self.left_out.values()).most_common(1)[0][0] if self.left_out else otherwise
        message = f"No {self.unit} of {self.assignment.label} is left to {purpose}: {cause}."
        return UserError(message, f"{self.assignment.key}.source")

    def _unfit(self, prompt: Prompt) -> str | None:
        return self._too_long() if len(prompt.token_ids) > self.longest else None

    def _unfit_to_hold_out(self, prompt: Prompt) -> str | None:
        return self._unfit(prompt)

    @abstractmethod
    def _too_long(self) -> str: ...

    @abstractmethod
    def _objection(self, problem: Problem) -> str | None: ...


class Feeder(BaseFeeder):
    """Makes prompts for a policy to answer, of the problems that its verifiers can grade."""

    def __init__(
        self, assignment: Assignment, grader: Grader, prompter: Prompter, longest: int, notify: Notify
    ) -> None:
        super().__init__(assignment, longest, notify)
        self.grader, self._prompter = grader, prompter

    def prompt(self, problem: Problem) -> Prompt:
        return self.prompt_by(self._prompter, problem)

    def prompt_by(self, prompter: Prompter, problem: Problem) -> Prompt:
        template = self.assignment.template(problem)
        if self.assignment.offer:
            return self._opening(template, problem)
        examples = [example for example in self.examples if self.assignment.template(example) == template]
        return prompter.prompt(template, problem, examples, self.assignment.index)

    def _opening(self, template: Template, problem: Problem) -> Prompt:
        """An episode's first prompt, as far as it is known before its environment or agent has a say."""
        if not self.assignment.config.agent and (begun_reply(problem) or is_templated(problem.question)):
            raise RefusedPrompt(
                "an episode begins with messages, and not with templated text or a begun reply"
            )
        messages = episode_messages(template, problem)
        context = self._encoder_of_turns.open(messages, self.assignment.tools, template, is_authored=True)
        turns = tuple((message["role"], message["content"]) for message in messages)
        return Prompt(
            problem,
            self.assignment.index,
            context.text,
            context.token_ids,
            self._prompter.stop,
            template.last_line,
            messages=turns,
        )

    @cached_property
    def _encoder_of_turns(self) -> TurnEncoder:
        tokenizer = self._prompter.tokenizer  # which tokens end a turn makes no difference to a first prompt
        return TurnEncoder(tokenizer, [tokenizer.eos_token_id or 0], self._prompter.thinking)

    def _too_long(self) -> str:
        return (
            f"the prompt is over {self.longest:,} tokens (raise sampling.max_prompt_tokens as far as the "
            "model's context allows, or show fewer worked examples)"
        )

    def _objection(self, problem: Problem) -> str | None:
        return self.grader.objection(problem)


class Split:
    """One task's problems, divided into worked examples, held-out prompts and a training stream."""

    def __init__(
        self, config: RunConfig, feeder: BaseFeeder, held_out: int, taken: Callable[[Problem], bool]
    ) -> None:
        """`taken` says which problems belong to an evaluation set."""
        self.feeder, self._task, self._index = feeder, feeder.assignment.task, feeder.assignment.index
        self._config, self._seed, self._taken = config.tasks[self._index], config.seed, taken

        feeder.examples = pick_examples(config, feeder.assignment, taken, feeder.notify)
        self.reserved = {example.split_key for example in feeder.examples}
        candidates = self._prompts(f"eval {config.eval.seed}", self.reserved, held_out=True)
        if (summary := feeder.assignment.summary) and summary.shared:
            candidates = _once_each(candidates)  # or both halves could have every prompt
        found = list(islice(candidates, 2 * held_out))
        self.held_out = found[: len(found) // 2]
        if found and len(self.held_out) < held_out:
            feeder.notify(
                f"it has only {len(found):,} usable {feeder.unit}s, so half of them "
                f"({len(self.held_out):,}) are held out instead of {held_out:,}."
            )
        self.reserved |= {prompt.problem.split_key for prompt in self.held_out}
        self._available = (
            GENERATOR_WEIGHT if self._task.size is None else self._task.size - len(self.reserved)
        )
        self.quota = self._config.count or max(1, round((self._config.fraction or 1) * self._available))

    def training(self, reserved: set[str], order: str) -> Iterator[Prompt]:
        """Every problem once before any comes again, then the same in a new order."""
        for epoch, prompts in enumerate(self._epochs(reserved, order)):
            first = next(prompts, None)
            if first is None:
                raise self.feeder.nothing_left(
                    "train on",
                    "its problems are all worked examples, or are evaluated. Give it more problems",
                )
            if epoch == 1:
                self.feeder.notify(
                    f"every training {self.feeder.unit} has been used once; they now repeat in a new order."
                )
            yield first
            yield from prompts

    def _epochs(self, reserved: set[str], order: str) -> Iterator[Iterator[Prompt]]:
        seeds = (f"train{order} {self._seed} {self._index} {epoch}" for epoch in count())
        if not (self._config.count or (self._task.size is not None and self.quota < self._available)):
            yield from (self._prompts(seed, reserved) for seed in seeds)
        subset: list[Problem] = []

        def first_pass() -> Iterator[Prompt]:
            for prompt in islice(self._prompts(f"subset {self._seed}", reserved), self.quota):
                subset.append(prompt.problem)
                yield prompt

        if self.quota > _EAGER_SUBSET and not order:  # the seed alone picks the subset, and orders this pass
            yield first_pass()
        else:
            list(first_pass())
        yield from (map(self.feeder.prompt, Random(seed).sample(subset, len(subset))) for seed in seeds)

    def _prompts(self, seed: str, reserved: set[str], held_out: bool = False) -> Iterator[Prompt]:
        problems = self._task.shuffled(seed)
        free = (p for p in problems if p.split_key not in reserved and not self._taken(p))
        return self.feeder.usable(free, held_out)


def _once_each(prompts: Iterator[Prompt]) -> Iterator[Prompt]:
    seen = set()
    for prompt in prompts:
        if (key := prompt.problem.split_key) not in seen:
            seen.add(key)
            yield prompt


def pick_examples(
    config: RunConfig, assignment: Assignment, taken: Callable[[Problem], bool], notify: Notify
) -> list[Problem]:
    wanted = config.tasks[assignment.index].examples
    problems: Iterable[Problem] = assignment.task.shuffled(f"examples {config.eval.seed}")
    first = next(assignment.task.shuffled(""), None)
    if not wanted or not first or assignment.offer or assignment.template(first).asks == "reply":
        return []
    if not (assignment.summary.worked if assignment.summary else first.solution):
        problems = ()
    examples = list(islice((p for p in problems if p.solution and not taken(p)), wanted))
    # One is the default, which the user has not asked for.
    if len(examples) < wanted and wanted > 1 and assignment.template(first).asks == "answer":
        notify(
            f"the prompt shows {len(examples)} worked examples instead of {wanted}. "
            'A row can serve as one when its answer is the working, then "####", then the result.'
        )
    return examples


F = TypeVar("F", bound=BaseFeeder)


@dataclass(frozen=True)
class EvalSet:
    """The prompts of one evaluation, with how and how often they are sampled."""

    label: str
    prompts: list[Prompt]
    samples: int
    temperature: float
    max_tokens: int
    every: int
    nucleus: Nucleus = ALL_TOKENS


class Copies:
    """Finds these problems again in other sources, where case, spacing and the system prompt may differ."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # By what they ask, the columns that tell a game's problems apart, and their values.
        self._problems: dict[str, dict[tuple[str, ...], dict[str, list[Problem]]]] = {}
        for problem in problems:
            if COPY in problem.varies_in:  # it only stands for one that an environment draws
                continue
            games = self._problems.setdefault(_gist(problem, system=False), {})
            games.setdefault(problem.varies_in, {}).setdefault(problem.variant, []).append(problem)

    def of(self, problem: Problem) -> list[Problem]:
        may_be_here = self._problems and COPY not in problem.varies_in
        games = self._problems.get(_gist(problem, system=False), {}) if may_be_here else {}
        alike: list[Problem] = []
        for names, variants in games.items():
            if names and (own := _variant(problem, names)):
                alike += variants.get(own, [])
            else:
                others = chain(*variants.values())
                alike += [
                    each for each in others if _variant(each, problem.varies_in) in ("", problem.variant)
                ]
        # Two system prompts that lead to different references are what the problems differ in.
        return [
            other
            for other in alike
            if other.reference == problem.reference
            or len({_gist(other, system=True), _gist(problem, system=True)} - {""}) < 2
        ]


def _variant(problem: Problem, names: tuple[str, ...]) -> str:
    """Its values in these columns, or nothing if its source has none of them to differ in."""
    known = {*map(column_name, problem.columns), *[REFERENCE] * bool(problem.reference)}
    return "" if known.isdisjoint(names) else variant(problem.columns, problem.reference, names)


def _gist(problem: Problem, system: bool) -> str:
    turns = [*problem.history, ("user", problem.question)]
    return " ".join(" ".join(text for role, text in turns if (role == "system") == system).casefold().split())


def set_problems(config: RunConfig, assignment: Assignment) -> list[Problem]:
    wanted, size = _set_config(config, assignment).problems, assignment.task.size
    if not wanted and (size or 0) > MOST_SET_PROBLEMS:
        message = f"{assignment.label} has {size:,} problems. Set problems to {MOST_SET_PROBLEMS:,} or fewer."
        raise UserError(message, f"{assignment.key}.problems")
    problems = assignment.task.shuffled(f"set {config.eval.seed}")
    return list(islice(problems, wanted or size or _GENERATED_SET_PROBLEMS))


class Mix(Generic[F]):
    """All of a run's prompts. Their order is a function of the seed, so `drawn` alone restores it."""

    def __init__(self, config: RunConfig, feeders: dict[int, F], order: str = "") -> None:
        """`order` shuffles the training problems anew, and leaves which they are to the seed."""
        self.feeders = feeders
        tasks = [feeder for index, feeder in feeders.items() if index < len(config.tasks)]
        sets = {i: set_problems(config, f.assignment) for i, f in feeders.items() if i >= len(config.tasks)}
        evaluated = Copies(chain(*sets.values()))

        each, extra = divmod(config.eval.problems, len(tasks) or 1)
        self.splits = [
            Split(config, feeder, each + (i < extra), lambda p: bool(evaluated.of(p)))
            for i, feeder in enumerate(tasks)
        ]
        self.sets = [self._set(config, self.feeders[index], problems) for index, problems in sets.items()]
        # Two tasks can make the same problem: evaluate it once, and train on it in neither.
        self.held_out = list({p.problem.id: p for split in self.splits for p in split.held_out}.values())
        own, limit = config.eval, config.sampling.max_tokens
        measures_kl = any(each.assignment.is_graded_by_teacher for each in tasks)
        held_out = EvalSet(
            "",
            self.held_out,
            own.samples,
            config.temperature_of(own, measures_kl),
            limit,
            own.every,
            config.nucleus_of(own, measures_kl),
        )
        self.evaluations = [each for each in (held_out, *self.sets) if each.prompts]
        self.drawn = 0
        if config.steps:
            self._start_streams(config.seed, order)
        elif self.evaluations:
            asked = [*(split.held_out for split in self.splits), *(each.prompts for each in self.sets)]
            self.first_prompts = [prompts[0] for prompts in asked if prompts]
        else:
            raise tasks[0].nothing_left(
                "evaluate", "it has too few to hold any out. Make it an evaluation set"
            )

    def _start_streams(self, seed: int, order: str) -> None:
        reserved = {key for split in self.splits for key in split.reserved}
        streams = [split.training(reserved, order) for split in self.splits]
        self.first_prompts = [next(stream) for stream in streams]  # a task with none fails now, not mid-run
        self.streams: list[Iterator[Prompt]] = [
            chain([first], rest) for first, rest in zip(self.first_prompts, streams, strict=True)
        ]
        self._stream = self._interleave(seed)

    def draw(self, prompts: int) -> list[Prompt]:
        self.drawn += prompts
        return list(islice(self._stream, prompts))

    def skip_to(self, drawn: int) -> None:
        while self.drawn < drawn:
            self.draw(1)

    @property
    def left_out(self) -> int:
        return sum(len(feeder.left_out) for feeder in self.feeders.values())

    def _set(self, config: RunConfig, feeder: F, problems: list[Problem]) -> EvalSet:
        assignment, own = feeder.assignment, _set_config(config, feeder.assignment)
        if assignment.like:
            feeder.examples = self.feeders[assignment.like.index].examples
        if not (prompts := list(feeder.usable(problems))):
            raise feeder.nothing_left("evaluate", "it is empty")
        return EvalSet(
            assignment.label,
            prompts,
            own.samples,
            config.temperature_of(own, assignment.is_graded_by_teacher),
            own.max_tokens or config.sampling.max_tokens,
            config.eval.every if own.every is None else own.every,
            config.nucleus_of(own, assignment.is_graded_by_teacher),
        )

    def _interleave(self, seed: int) -> Iterator[Prompt]:
        random = Random(f"mix {seed}")
        while True:
            remaining = [split.quota for split in self.splits]
            while any(remaining):
                [index] = random.choices(range(len(self.streams)), remaining)
                remaining[index] -= 1
                yield next(self.streams[index])


def make_feeders(
    config: RunConfig,
    assignments: Sequence[Assignment],
    prompter: Prompter,
    verifiers: Verifiers,
    notify: Notify,
) -> dict[int, Feeder]:
    return {
        each.index: Feeder(
            each, each.grader(verifiers), prompter, longest_prompt(config, each, prompter), notify
        )
        for each in assignments
    }


def longest_prompt(config: RunConfig, assignment: Assignment, prompter: Prompter) -> int:
    if isinstance(assignment.config, SetConfig) and assignment.config.max_tokens:
        return prompter.longest(assignment.config.max_tokens, f"{assignment.key}.max_tokens")
    return prompter.longest(config.sampling.max_tokens, "sampling.max_tokens")


def _set_config(config: RunConfig, assignment: Assignment) -> SetConfig:
    return config.eval.sets[assignment.index - len(config.tasks)]
