"""A task or an evaluation set with its source open, and whatever was left on auto decided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.episodes import is_server
from rlcore.config.sources import REWARD_MODEL, Source, VerifierConfig
from rlcore.config.verifiers import ENVIRONMENT, TEACHER
from rlcore.datasets import Dataset, Summary
from rlcore.datasets.source import NeedsChoice, RowProgress
from rlcore.envs.base import Offer, Schema
from rlcore.envs.opening import describe, reads_environments
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.plugins import is_python, module_hashes, source_hash
from rlcore.rundir.records import Used
from rlcore.tasks import open_demonstrations, open_pairs, open_task
from rlcore.tasks.answer_format import is_overruled, row_template, suited_template
from rlcore.tasks.episodes import names_own_reward, played_like, with_own_reward
from rlcore.tasks.following import asked_like, bare_reference, columns_taken, open_set, suited_verifier
from rlcore.tasks.gym import BadOptions
from rlcore.types import Problem, Reads, Task
from rlcore.verifiers.grader import Grader, with_deciders
from rlcore.verifiers.identity import code_identity, identity
from rlcore.verifiers.registry import PER_ROW, Verifiers


@dataclass(frozen=True)
class Assignment:
    """A task or an evaluation set, with its problems, its verifiers and its template."""

    index: int  # among the config's tasks, followed by its evaluation sets
    key: str  # its place in the config, such as tasks.0
    label: str
    config: Source
    task: Task
    verifiers: tuple[VerifierConfig, ...]
    template_name: str  # still "auto" when it differs from row to row
    like: "Assignment | None" = None  # the task whose wording and worked examples a set borrows
    reference_as: tuple[str, type] | None = None  # the column and type in which a set's rewards expect it
    offer: Offer | None = None  # what its episodes get. None if a problem has one answer

    @property
    def tools(self) -> tuple[Schema, ...]:
        return self.offer.tools if self.offer else ()

    @property
    def summary(self) -> Summary | None:
        return self.task.summary if isinstance(self.task, Dataset) else None

    def template(self, problem: Problem) -> Template:
        if self.like:
            template = self.like.template(problem)
        elif self.template_name == "auto":
            template = TEMPLATES[row_template(self.config, self.verifiers, problem)]
        else:
            template = TEMPLATES[self.template_name]
        return template.worded(self.config.instruction, self.config.system)

    def grader(self, verifiers: Verifiers) -> Grader:
        played_by = self.config.environment or self.config.agent
        return Grader(self.verifiers, self.template, verifiers, self.reference_as, played_by)

    @property
    def decider(self) -> VerifierConfig | None:
        """The first of the verifiers that decide what is correct."""
        return next((each for each in self.verifiers if each.decides), None)

    @property
    def main_verifier(self) -> str:
        """The name of the verifier that decides, or else of the first."""
        return (self.decider or self.verifiers[0]).name

    @property
    def is_graded_by_teacher(self) -> bool:
        return any(each.name == TEACHER for each in self.verifiers)

    @property
    def verifier_names(self) -> list[str]:
        by_row = self.summary.verifiers if self.summary else ()
        return [name for each in self.verifiers for name in (by_row if each.name == PER_ROW else [each.name])]

    @property
    def reward_models(self) -> dict[str, VerifierConfig]:
        """Its verifiers that are reward models, by the key that names the model."""
        return {
            f"{self.key}.{f'verifiers.{index}.model' if self.config.verifiers else 'reward_model'}": each
            for index, each in enumerate(self.verifiers)
            if each.name == REWARD_MODEL
        }

    @property
    def lacks_own_reward(self) -> str | None:
        """Says so if its environment or agent gives no reward, and no verifier was named in its place."""
        source = self.config
        if not self.offer or self.offer.has_reward or (source.verifier, source.verifiers) != ("auto", ()):
            return None
        if source.agent:
            return f"The agent of {self.label} returns no reward"
        return (
            f"The environment of {self.label} has no get_reward method that returns a value"
            if source.environment
            else None
        )

    def lack(self, lacks: Mapping[str, str], earlier: Sequence["Assignment"]) -> str | None:
        """Why one of its verifiers cannot run, or its python tool, given what a machine lacks."""
        if "python" in self.config.tools and "code" in lacks:
            return f"The python tool uses the code verifier's sandbox. {lacks['code']}"
        lack = next((lacks[name] for name in self.verifier_names if name in lacks), None)
        if lack and self.verifier_names == ["judge"] and self.lacks_own_reward:
            return f"{self.lacks_own_reward}, and its rows have no answers. Give it one, or name a verifier."
        in_use = [each.model for other in earlier for each in other.reward_models.values()]
        if lack and in_use and self.verifier_names == ["judge"] and not self.config.verifiers:
            return (
                f"{lack} Or score it with this run's reward model: set {self.key}.verifier to "
                f"{REWARD_MODEL} and {self.key}.reward_model to {in_use[0]}."
            )
        return lack

    def lacking_key(self, lacks: Mapping[str, str]) -> str:
        """The setting that `lack` is about."""
        return f"{self.key}.{'tools' if 'python' in self.config.tools and 'code' in lacks else 'verifier'}"

    def record(self) -> Used:
        """What the run used, closely enough to tell when any of it has changed."""
        names = [self.config.source, *(verifier.name for verifier in self.verifiers)]
        names += [name for name in self.config.episode_parts.values() if not is_server(name)]
        used: Used = {
            "source": self.config.source,
            "template": self.template_name,
            "verifiers": [verifier.name for verifier in self.verifiers],
            "rows": self.task.size,
            "sha256": getattr(self.summary or self.task, "sha256", None),
            "python": {name: source_hash(name) for name in names if is_python(name)},
            "modules": {name: module_hashes(name) for name in names if is_python(name)},
            "graders": list(map(self._identity, self.verifiers)),
        }
        if self.offer:
            used["episodes"] = {"parts": self.config.episode_parts, "tools": list(self.tools)}
        return used

    def _identity(self, verifier: VerifierConfig) -> dict[str, Any]:
        facts, source = identity(verifier), self.config
        player = source.environment or source.agent
        if player and (verifier.name == ENVIRONMENT or reads_environments(verifier.name)):
            facts["played_by"] = code_identity(player, "agent" if source.agent else "environment")
        return facts


def open_assignments(
    config: RunConfig,
    reads: Reads,
    lacks: Mapping[str, str],
    notify: Callable[[str], None],
    progress: Callable[[str, int | None, int | None], None] = lambda *_: None,
    plain_only: bool = False,
) -> list[Assignment]:
    """The tasks and then the evaluation sets, without the optional tasks that this machine cannot grade."""
    opened: list[Assignment] = []
    for index, label in enumerate([*config.task_labels, *config.set_labels]):
        reading = partial(progress, f"Reading {label}")
        assignment = open_assignment(config, reads, index, opened, reading, plain_only)
        if not (lack := assignment.lack(lacks, opened)):
            opened.append(assignment)
        elif may_go_without(config, assignment, opened):
            notify(f"The optional task {label} is left out. {lack}")
        else:
            raise UserError(lack, assignment.lacking_key(lacks))
    return opened


def _demonstrated(opened: Assignment, tasks: Sequence[Assignment]) -> Assignment:
    """Demonstrations are sent as they are written. A set of them takes on the wording of a task of them."""
    if opened.template_name != "auto":
        return opened
    return replace(opened, template_name="plain", like=next((t for t in tasks if not t.verifiers), None))


def _has_no_answers(source: Source, progress: RowProgress | None) -> bool:
    """Whether its verifier is left on auto, and only a judge could grade its rows."""
    if (source.verifier, source.verifiers) != ("auto", ()):
        return False
    try:
        task = open_task(source.model_copy(update={"verifier": "judge"}), progress)
    except UserError:  # opened as it is, it will say what is wrong, or follow a task
        return False
    return suited_verifier(source, task) == "judge"


def may_go_without(config: RunConfig, assignment: Assignment, kept: Sequence[Assignment]) -> bool:
    """An optional task may be left out, unless it is the last one that could be trained on."""
    index, last = assignment.index, len(config.tasks) - 1
    return index <= last and config.tasks[index].optional and bool(kept or index < last)


def open_assignment(
    config: RunConfig,
    reads: Reads,
    index: int,
    earlier: Sequence[Assignment] = (),
    progress: RowProgress | None = None,
    plain_only: bool = False,
    reads_only: bool = False,
) -> Assignment:
    """An evaluation set follows one of the `earlier` tasks, in whatever it does not say itself.

    With `reads_only`, for its problems and their wording, no tool, environment or agent is started.
    """
    is_set = index >= len(config.tasks)
    key = f"eval.sets.{index - len(config.tasks)}" if is_set else f"tasks.{index}"
    source: Source = [*config.tasks, *config.eval.sets][index]
    label = [*config.task_labels, *config.set_labels][index]
    tasks = [each for each in earlier if is_set and each.index < len(config.tasks)]
    try:
        if reads == "pairs":
            return Assignment(index, key, label, source, open_pairs(source, progress), (), "plain")
        if reads == "demonstrations" and (rows := open_demonstrations(source, progress)):
            # Its tools are described to the conversations that bring none of their own.
            offer = _offer(source, key, earlier, reads_only)
            opened = Assignment(index, key, label, source, rows, (), source.template, offer=offer)
            return _demonstrated(opened, tasks)
    except CannotPlay:
        raise
    except UserError as error:
        raise _unreadable(error, key) from error
    tasks = [each for each in tasks if each.verifiers]
    source, played = played_like(source, tasks)
    offer = _offer(source, key, earlier, reads_only)
    if played:
        tasks = [played]
    elif not (source.environment or source.agent):
        tasks = [each for each in tasks if not (each.config.environment or each.config.agent)]
    has_reward = bool(offer and offer.has_reward)
    tasks = [each for each in tasks if has_reward or not names_own_reward(each.config)]
    if has_reward and all(each.verifier_names == [ENVIRONMENT] for each in tasks):
        source = with_own_reward(source)
    try:
        may_follow = any(all(each.is_free for each in task.verifiers) for task in tasks)
        if config.has_teacher and not may_follow and _has_no_answers(source, progress):
            source = source.model_copy(update={"verifier": TEACHER})
        if tasks:
            source, task, followed = open_set(source, tasks, progress)
        else:
            task, followed = open_task(source, progress, plain_only), None
    except UserError as error:
        raise _unreadable(error, key) from error
    source = with_own_reward(source) if has_reward else source
    suited = suited_verifier(source, task)
    named = [v.model_copy(update={"name": suited}) if v.name == "auto" else v for v in source.all_verifiers]
    verifiers = with_deciders(named, source.threshold, partial(_knows_the_answer, source, task))
    opened = Assignment(index, key, label, source, task, verifiers, source.template, offer=offer)
    if (
        source.agent and source.template == "auto"
    ):  # it writes its own prompts, which ask for no format of ours
        return replace(opened, template_name="plain")
    if followed and any(is_python(each.name) for each in verifiers):
        opened = replace(opened, reference_as=bare_reference(followed.task))
    for other in [followed] if followed else tasks:
        is_graded_alike = other is followed or other.main_verifier == opened.main_verifier
        if is_graded_alike and source.template in ("auto", other.template_name):
            return asked_like(opened, other)
    if source.template != "auto":
        return replace(opened, template_name="plain") if is_overruled(source, task, verifiers) else opened
    return replace(opened, template_name=suited_template(source, task, verifiers))


def _knows_the_answer(source: Source, task: Task, function: str) -> bool:
    return bool(columns_taken(function, task) or (source.environment and reads_environments(function)))


def _unreadable(error: UserError, key: str) -> UserError:
    return UserError(
        error.message, f"{key}.{error.setting if isinstance(error, NeedsChoice | BadOptions) else 'source'}"
    )


class CannotPlay(UserError):
    """A source's tools, environment or agent cannot be used."""


def _offer(source: Source, key: str, earlier: Sequence[Assignment], reads_only: bool) -> Offer | None:
    offer = None
    if parts := source.episode_parts:
        if reads_only:
            return Offer(has_reward=bool(source.environment or source.agent))
        try:
            known = (each.offer for each in earlier if each.config.episode_parts == parts)
            offer = next(known, None) or describe(source)
        except UserError as error:
            raise CannotPlay(error.message, f"{key}.{error.key}") from None
    if names_own_reward(source) and not (offer and offer.has_reward):
        raise CannotPlay(
            f"The verifier {ENVIRONMENT} passes on what an environment's get_reward or an agent returns, and "
            "there is no such reward here. Name another verifier.",
            f"{key}.verifiers.0.name" if source.verifiers else f"{key}.verifier",
        )
    return offer
