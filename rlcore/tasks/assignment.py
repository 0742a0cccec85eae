"""A task or an evaluation set with its source open, and whatever was left on auto decided."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL, Source, VerifierConfig
from rlcore.config.verifiers import TEACHER
from rlcore.datasets import Dataset, Summary
from rlcore.datasets.source import NeedsChoice, RowProgress
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.plugins import is_python, module_hashes, source_hash
from rlcore.rundir.records import Used
from rlcore.tasks import open_demonstrations, open_pairs, open_task
from rlcore.tasks.answer_format import is_overruled, row_template, suited_template
from rlcore.tasks.following import asked_like, bare_reference, columns_taken, open_set, suited_verifier
from rlcore.types import Problem, Reads, Task
from rlcore.verifiers.grader import Grader, with_deciders
from rlcore.verifiers.identity import identity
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
        return Grader(self.verifiers, self.template, verifiers, self.reference_as)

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

    def lack(self, lacks: Mapping[str, str], earlier: Sequence["Assignment"]) -> str | None:
        """Why one of its verifiers cannot run, given what a machine lacks."""
        lack = next((lacks[name] for name in self.verifier_names if name in lacks), None)
        in_use = [each.model for other in earlier for each in other.reward_models.values()]
        if lack and in_use and self.verifier_names == ["judge"] and not self.config.verifiers:
            return (
                f"{lack} Or score it with this run's reward model: set {self.key}.verifier to "
                f"{REWARD_MODEL} and {self.key}.reward_model to {in_use[0]}."
            )
        return lack

    def record(self) -> Used:
        """What the run used, closely enough to tell when any of it has changed."""
        names = [self.config.source, *(verifier.name for verifier in self.verifiers)]
        return {
            "source": self.config.source,
            "template": self.template_name,
            "verifiers": [verifier.name for verifier in self.verifiers],
            "rows": self.task.size,
            "sha256": self.summary.sha256 if self.summary else None,
            "python": {name: source_hash(name) for name in names if is_python(name)},
            "modules": {name: module_hashes(name) for name in names if is_python(name)},
            "graders": list(map(identity, self.verifiers)),
        }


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
            raise UserError(lack, f"{assignment.key}.verifier")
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
) -> Assignment:
    """An evaluation set follows one of the `earlier` tasks, in whatever it does not say itself."""
    is_set = index >= len(config.tasks)
    key = f"eval.sets.{index - len(config.tasks)}" if is_set else f"tasks.{index}"
    source: Source = [*config.tasks, *config.eval.sets][index]
    label = [*config.task_labels, *config.set_labels][index]
    tasks = [each for each in earlier if is_set and each.index < len(config.tasks)]
    try:
        if reads == "pairs":
            return Assignment(index, key, label, source, open_pairs(source, progress), (), "plain")
        if reads == "demonstrations" and (rows := open_demonstrations(source, progress)):
            return _demonstrated(Assignment(index, key, label, source, rows, (), source.template), tasks)
        tasks = [each for each in tasks if each.verifiers]
        may_follow = any(all(each.is_free for each in task.verifiers) for task in tasks)
        if config.has_teacher and not may_follow and _has_no_answers(source, progress):
            source = source.model_copy(update={"verifier": TEACHER})
        if tasks:
            source, task, followed = open_set(source, tasks, progress)
        else:
            task, followed = open_task(source, progress, plain_only), None
    except UserError as error:
        setting = error.setting if isinstance(error, NeedsChoice) else "source"
        raise UserError(error.message, f"{key}.{setting}") from error
    suited = suited_verifier(source, task)
    named = [v.model_copy(update={"name": suited}) if v.name == "auto" else v for v in source.all_verifiers]
    verifiers = with_deciders(named, source.threshold, lambda name: bool(columns_taken(name, task)))
    opened = Assignment(index, key, label, source, task, verifiers, source.template)
    if followed and any(is_python(each.name) for each in verifiers):
        opened = replace(opened, reference_as=bare_reference(followed.task))
    for other in [followed] if followed else tasks:
        is_graded_alike = other is followed or other.main_verifier == opened.main_verifier
        if is_graded_alike and source.template in ("auto", other.template_name):
            return asked_like(opened, other)
    if source.template != "auto":
        return replace(opened, template_name="plain") if is_overruled(source, task, verifiers) else opened
    return replace(opened, template_name=suited_template(source, task, verifiers))
