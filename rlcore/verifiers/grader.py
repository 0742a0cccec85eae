"""Grades one task's completions: runs its verifiers, joins their scores, and says which of them decide."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from rlcore.algo.advantages import bounded
from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL, Scorer, VerifierConfig, short_name
from rlcore.config.verifiers import ENVIRONMENT, READS_ANSWER, TEACHER, VERIFIERS
from rlcore.formats.answers import last_block, lenient_answers, reply_of
from rlcore.formats.templates import Template
from rlcore.plugins import is_python
from rlcore.stats.measures import Decider, Measure
from rlcore.types import Episode, Problem, Score, Submission, Tokens, VerifierScore
from rlcore.verifiers.math import is_prose
from rlcore.verifiers.registry import PER_ROW, Verifiers, unavailable

Response = tuple[Problem, str, Tokens]  # a problem, all that the model wrote for it, and its tokens
Known = Mapping[tuple[Scorer, str], Score]  # the scores that a response already has, by `Check.key`


@dataclass(frozen=True)
class Grade:
    """A completion's overall score, each verifier's own, and whether it is in the template's format."""

    score: Score
    verifier_scores: tuple[VerifierScore, ...]
    formatted: bool


@dataclass(frozen=True)
class Check:
    """One verifier to run on one problem."""

    config: VerifierConfig
    problem: Problem  # with this verifier's reference

    @property
    def key(self) -> tuple[Scorer, str]:
        return self.config.scorer, self.problem.reference


@dataclass(frozen=True)
class Grader:
    """Grades completions with one task's verifiers."""

    configs: Sequence[VerifierConfig]
    template: Callable[[Problem], Template]
    verifiers: Verifiers
    reference_as: tuple[str, type] | None = None  # a column to put the bare reference in, and its type
    played_by: str | None = None  # the environment or the agent whose reward the verifier environment gives

    @property
    def measure(self) -> Measure:
        """What the task is measured by, given what its functions have paid so far."""
        configs, names = self._configs, display_names(self.configs)
        if names == [TEACHER] and not is_python(configs[0].name):
            return Measure("teacher")
        if not any(each.decides for each in configs):
            return Measure("reward_model" if names == [REWARD_MODEL] else "reward")
        if any(each.name == PER_ROW for each in configs):
            return Measure()
        return Measure(
            deciders=tuple(self._decider(c, n) for c, n in zip(configs, names, strict=True) if c.decides)
        )

    @property
    def takes_groups_singly(self) -> bool:
        """Whether it can grade some of a step's groups while others are sampled.

        A user's function is promised the whole batch. A reward model would compete for the device. And it
        takes the whole batch to tell whether an environment pays as pass or fail.
        """
        return not any(
            is_python(each.name) or each.name == REWARD_MODEL or _is_open(each) for each in self._configs
        )

    def remember(self, measure: Measure) -> None:
        """Take up what its functions paid in an earlier attempt."""
        paid = {each.name: each.paid for each in measure.deciders}
        for config, name in zip(self.configs, display_names(self.configs), strict=True):
            self._note(config, paid.get(name, ()))

    def checks(self, problem: Problem) -> list[Check]:
        checks = []
        if self.reference_as and problem.reference:
            column, kind = self.reference_as
            with suppress(ValueError):  # such as 2.5 among integers, which then stays as the file has it
                problem = replace(problem, columns={**problem.columns, column: kind(problem.reference)})
        for config in self._configs:
            if config.name != PER_ROW:
                checks.append(Check(config, problem))
                continue
            for name, reference in problem.checks:
                named = config.model_copy(update={"name": name})
                checks.append(Check(named, replace(problem, reference=reference)))
        return checks

    def objection(self, problem: Problem) -> str | None:
        if not (checks := self.checks(problem)):
            return "the row names no known verifier (set the task's verifier)"
        # Preflight may run where the sandbox or the judge is not; a run has refused by then.
        here = [check for check in checks if not unavailable(check.config.name)]
        return next(filter(None, (self.verifiers.get(c.config).objection(c.problem) for c in here)), None)

    def grade(
        self,
        responses: Sequence[Response],
        known: Sequence[Known] = (),
        episodes: Sequence[Episode | None] = (),
    ) -> list[Grade]:
        """Each verifier gets all its submissions in one call, so that it can work on them side by side.

        It is not asked for the scores that are `known`, nor of the `episodes` that failed.
        """
        checks = [self.checks(problem) for problem, _, _ in responses]
        episodes = episodes or [None] * len(responses)
        known = [
            dict.fromkeys((check.key for check in own), _unscored(episode))
            if episode and episode.failure
            else has
            for own, has, episode in zip(checks, known or [{}] * len(responses), episodes, strict=True)
        ]
        batches: dict[VerifierConfig, list[Submission]] = defaultdict(list)
        formatted = []
        for (problem, text, token_ids), own, has, episode in zip(
            responses, checks, known, episodes, strict=True
        ):
            template, reply = self.template(problem), reply_of(text)
            formatted.append(template.is_formatted(reply))
            for check in own:
                if check.key not in has:
                    answer = _answer(check.config.name, template, reply)
                    batches[check.config].append(Submission(check.problem, answer, text, token_ids, episode))
        fresh = {config: iter(self.verifiers.get(config).score(batch)) for config, batch in batches.items()}
        scores = [
            [bounded(has.get(each.key) or next(fresh[each.config]), each.config.weight) for each in own]
            for own, has in zip(checks, known, strict=True)
        ]
        paid: dict[VerifierConfig, set[float]] = defaultdict(set)
        for own, own_scores, episode in zip(checks, scores, episodes, strict=True):
            for check, score in zip(own, own_scores, strict=True):
                is_forfeit = episode and episode.forfeit and check.config.name == ENVIRONMENT
                if check.config.decides and score.value is not None and not is_forfeit:
                    paid[check.config].add(score.value)
        for config, values in paid.items():
            self._note(config, values)
        by_reward = not self.measure.has_accuracy
        grades = []
        for own, own_scores, in_format in zip(checks, scores, formatted, strict=True):
            configs = [check.config for check in own]
            verifier_scores = tuple(
                self._verifier_score(config, name, score, by_reward)
                for config, name, score in zip(configs, display_names(configs), own_scores, strict=True)
            )
            grades.append(Grade(_overall(verifier_scores), verifier_scores, in_format))
        return grades

    def leniently_right(self, problem: Problem, text: str) -> bool:
        """Whether the right answer is there, in some other format than the one asked for."""
        deciders = [check for check in self.checks(problem) if check.config.decides]
        if not deciders or (first := deciders[0]).config.name not in READS_ANSWER:
            return False
        taken = self.template(problem).extract(reply_of(text))
        others = [Submission(first.problem, answer) for answer in lenient_answers(text) if answer != taken]
        return any(score.correct for score in self.verifiers.get(first.config).score(others))

    @cached_property
    def _configs(self) -> Sequence[VerifierConfig]:
        return with_deciders(self.configs, None, lambda _: False) if len(self.configs) == 1 else self.configs

    def _decider(self, config: VerifierConfig, name: str = "") -> Decider:
        if config.threshold is not None:
            return Decider(name, config.threshold)
        if config.is_users:
            paid = self.verifiers.paid.get(self._payer(config), ())
            return Decider(name or short_name(config.name), None, paid)
        return Decider(name, VERIFIERS[config.name].threshold if config.name in VERIFIERS else 1.0)

    def _note(self, config: VerifierConfig, values: Iterable[float]) -> None:
        if config.decides and (paid := self._decider(config).seeing(values).paid):
            self.verifiers.paid[self._payer(config)] = paid

    def _payer(self, config: VerifierConfig) -> str:
        """Whose code gives its scores. Each environment has a scale of its own."""
        return (config.name == ENVIRONMENT and self.played_by) or config.name

    def _verifier_score(
        self, config: VerifierConfig, name: str, score: Score, by_reward: bool
    ) -> VerifierScore:
        decides = not by_reward and (config.decides or len(self.configs) == 1)
        threshold = self._decider(config).pass_mark if decides else None
        return VerifierScore(
            name, replace(score, threshold=threshold), config.weight, config.is_reward, decides
        )


def task_measures(config: RunConfig, graders: Mapping[int, Grader]) -> dict[str, Measure]:
    """By the tasks' labels, given the graders of the run's tasks and sets by index."""
    return {label: graders[i].measure for i, label in enumerate(config.task_labels) if i in graders}


def _is_open(verifier: VerifierConfig) -> bool:
    """Whether it decides only as long as it pays as pass or fail."""
    return verifier.decides and verifier.is_users and verifier.threshold is None


def _unscored(episode: Episode) -> Score:
    return Score(None, "timeout" if episode.ending == "time_limit" else "error", None, episode.failure)


def _answer(verifier: str, template: Template, reply: str) -> str | None:
    reads = VERIFIERS[verifier].reads if verifier in VERIFIERS else "reply"
    if reads == "program":
        return last_block(reply)
    if reads == "reply":
        return reply.strip()
    answer = template.extract(reply)
    # Where no format was asked for, a reply may be the bare answer, but not a text with a number in it.
    if verifier == "math" and answer == reply.strip() and len(reply.split()) > 1 and is_prose(reply):
        return None
    return answer


def display_names(configs: Sequence[VerifierConfig]) -> list[str]:
    names = [short_name(each.name) for each in configs]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _overall(verifier_scores: Sequence[VerifierScore]) -> Score:
    """The score that stands for a completion: a failure, else a decider's, else the weighted total."""
    counted = [each for each in verifier_scores if each.score.status != "abstained"]
    # A reward with a term missing cannot be compared with its group's, so one failure unscores it.
    if failed := [each.score for each in counted if each.score.value is None]:
        return failed[0]
    if deciding := [each.score for each in counted if each.decides]:
        return next((score for score in deciding if not score.correct), deciding[0])
    if len(verifier_scores) == 1 or not counted:
        return verifier_scores[0].score
    total = sum(each.weight * (each.score.value or 0) for each in counted)
    if abstentions := [each.score.explanation for each in verifier_scores if each.decides]:
        return Score(total, "abstained", None, abstentions[0], threshold=None)
    return Score(total, "ok", None, f"The verifiers' weighted scores add up to {total:g}.", threshold=None)


def with_deciders(
    verifiers: Sequence[VerifierConfig], threshold: float | None, takes_a_column: Callable[[str], bool]
) -> tuple[VerifierConfig, ...]:
    """The verifiers, with `decides` set on those that do, and the task's `threshold` handed to them."""
    if len(verifiers) == 1 and verifiers[0].threshold is None:
        verifiers = [verifiers[0].model_copy(update={"threshold": threshold})]
    places = _deciding(verifiers, takes_a_column)
    return tuple(
        each.model_copy(
            update={"decides": True, "threshold": threshold if each.threshold is None else each.threshold}
        )
        if place in places
        else each
        for place, each in enumerate(verifiers)
    )


def _deciding(verifiers: Sequence[VerifierConfig], takes_a_column: Callable[[str], bool]) -> list[int]:
    def places(holds: Callable[[VerifierConfig], bool]) -> list[int]:
        return [place for place, each in enumerate(verifiers) if holds(each)]

    if chosen := places(lambda each: each.decides) or places(lambda each: not each.is_free)[:1]:
        return chosen
    readers = places(lambda v: v.name == ENVIRONMENT or (is_python(v.name) and takes_a_column(v.name)))
    with_threshold = places(lambda each: each.threshold is not None and each.name != REWARD_MODEL)
    has_rivals = readers or places(lambda each: each.name == REWARD_MODEL)
    judges = [] if has_rivals else places(lambda each: each.name == "judge")[:1]
    return next((each for each in (readers, with_threshold, judges) if len(each) == 1), [])


def describe_deciders(verifiers: Sequence[VerifierConfig]) -> str:
    """What the verdict will go by, as a sentence."""
    deciders = [each for each in verifiers if each.decides]
    if [each.name for each in verifiers] == [TEACHER]:
        return "Nothing says what is correct, so the verdict goes by the KL to the teacher."
    if not deciders and [each.name for each in verifiers] == [REWARD_MODEL]:
        return "The verdict goes by the reward model's mean score."
    if not deciders:
        return "No verifier decides what is correct, so the verdict goes by the mean total reward."
    who = " and ".join(_called(each) for each in deciders)
    sentence = f"{who} decide{'s' * (len(deciders) == 1)} what is correct, so the verdict goes by accuracy"
    if open_ones := [_called(each) for each in deciders if _is_open(each)]:
        return (
            f"{sentence}, provided that {' and '.join(open_ones)} pays as pass or fail, such as 1 for right "
            "and 0 for wrong. Otherwise it goes by the mean total reward."
        )
    return f"{sentence}."


def _called(verifier: VerifierConfig) -> str:
    return "each row's own verifier" if verifier.name == PER_ROW else short_name(verifier.name)
