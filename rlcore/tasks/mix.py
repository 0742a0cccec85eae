"""A run's prompts: its tasks shuffled together, their held-out problems, and its evaluation sets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import Generic, TypeVar

from rlcore.config import RunConfig
from rlcore.config.tasks import SetConfig
from rlcore.datasets import column_name
from rlcore.datasets.repeats import REFERENCE, variant
from rlcore.errors import UserError
from rlcore.models.prompts import Prompter
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.feeder import BaseFeeder, Feeder, Notify
from rlcore.tasks.split import Split
from rlcore.types import Problem, Prompt
from rlcore.verifiers.registry import Verifiers

MOST_SET_PROBLEMS = 100_000
_GENERATED_SET_PROBLEMS = 200

F = TypeVar("F", bound=BaseFeeder)


@dataclass(frozen=True)
class EvalSet:
    label: str
    prompts: list[Prompt]
    samples: int
    temperature: float
    max_tokens: int
    every: int


class Copies:
    """Finds these problems again in other sources, where case, spacing and the system prompt may differ."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # By what they ask, the columns that tell a game's problems apart, and their values.
        self._problems: dict[str, dict[tuple[str, ...], dict[str, list[Problem]]]] = {}
        for problem in problems:
            games = self._problems.setdefault(_gist(problem, system=False), {})
            games.setdefault(problem.varies_in, {}).setdefault(problem.variant, []).append(problem)

    def of(self, problem: Problem) -> list[Problem]:
        games = self._problems.get(_gist(problem, system=False), {}) if self._problems else {}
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
    """The order of training prompts is a function of the seed, so `drawn` alone restores it."""

    def __init__(self, config: RunConfig, feeders: dict[int, F]) -> None:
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
        held_out = EvalSet("", self.held_out, own.samples, config.temperature_of(own), limit, own.every)
        self.evaluations = [each for each in (held_out, *self.sets) if each.prompts]
        self.drawn = 0
        if config.steps:
            self._start_streams(config.seed)
        elif self.evaluations:
            asked = [*(split.held_out for split in self.splits), *(each.prompts for each in self.sets)]
            self.first_prompts = [prompts[0] for prompts in asked if prompts]
        else:
            raise tasks[0].nothing_left(
                "evaluate", "it has too few to hold any out. Make it an evaluation set"
            )

    def _start_streams(self, seed: int) -> None:
        reserved = {key for split in self.splits for key in split.reserved}
        streams = [split.training(reserved) for split in self.splits]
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
            config.temperature_of(own),
            own.max_tokens or config.sampling.max_tokens,
            config.eval.every if own.every is None else own.every,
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
            each, each.grader(verifiers), prompter, _longest_prompt(config, each, prompter), notify
        )
        for each in assignments
    }


def _longest_prompt(config: RunConfig, assignment: Assignment, prompter: Prompter) -> int:
    if isinstance(assignment.config, SetConfig) and assignment.config.max_tokens:
        return prompter.longest(assignment.config.max_tokens, f"{assignment.key}.max_tokens")
    return prompter.longest(config.sampling.max_tokens, "sampling.max_tokens")


def _set_config(config: RunConfig, assignment: Assignment) -> SetConfig:
    return config.eval.sets[assignment.index - len(config.tasks)]
