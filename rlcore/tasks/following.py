"""How an evaluation set follows one of the run's tasks: it is read, asked and graded as that task is."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from rlcore.config.sources import DatasetSource, Source
from rlcore.config.verifiers import default_template
from rlcore.datasets import Dataset
from rlcore.datasets.source import RowProgress
from rlcore.errors import UserError
from rlcore.formats.cells import keyword_of
from rlcore.plugins import is_python, keywords_taken
from rlcore.tasks import open_task
from rlcore.tasks.answer_format import row_template, suited_template
from rlcore.types import Task

if TYPE_CHECKING:
    from rlcore.tasks.assignment import Assignment

_GRADING = ("verifier", "verifiers", "reward_model", "threshold")
_COLUMNS = ("prompt_format", "prompt_column", "reference_column", "first_option")
_OF_THE_REFERENCE = {"answer", "reference"}  # every reward function is offered these, and the question
_FINAL_ANSWERS = {"math", "exact"}
_SAMPLE = 20  # rows


def suited_verifier(source: Source, task: Task) -> str:
    return task.summary.suits if isinstance(task, Dataset) else type(source).model_fields["verifier"].default


def columns_taken(function: str, task: Task) -> set[str]:
    """The keywords with a row's own values that a reward function takes."""
    return set(keywords_taken(function) & _offered(task))


def bare_reference(task: Task) -> tuple[str, type] | None:
    """The name and type of the column in which the task's rewards find the reference and nothing else.

    A set that follows the task gives them its own reference so, though its file may hold the working too.
    """
    column = task.summary.reference_column if isinstance(task, Dataset) else None
    if not column:
        return None
    cells = [(p.columns.get(column), p.reference) for p in islice(task.shuffled("columns"), _SAMPLE)]
    kinds = {type(cell) for cell, _ in cells}
    is_bare = all(str(cell).strip() == reference for cell, reference in cells)
    return (column, kinds.pop()) if is_bare and kinds in ({str}, {int}, {float}) else None


def open_set(
    source: Source, tasks: Sequence["Assignment"], progress: RowProgress | None
) -> tuple[Source, Task, "Assignment | None"]:
    """An evaluation set's settings and problems, and the task whose settings it took on.

    Of several tasks, a set follows the first that has the same columns, or else the first that can grade it.
    """
    options: list[tuple[Source, Task, Assignment | None]] = []
    for other in tasks:
        if found := _inherit(source, other):
            options.append((*found, other if found[0].all_verifiers == other.config.all_verifiers else None))
        elif options or any(each.config.all_verifiers != other.config.all_verifiers for each in tasks):
            with suppress(UserError):  # a task with nothing to hand on may still be the closest
                task = open_task(source, progress)
                if suited_verifier(source, task) == other.main_verifier:
                    options.append((source, task, other))
    alike = (each for each in options if each[2] and _columns(each[1]) == _columns(each[2].task))
    return next(chain(alike, options), None) or (source, open_task(source, progress), None)


def asked_like(own: "Assignment", task: "Assignment") -> "Assignment":
    """The set with the task's wording, unless only one of the two has rows that set an answer format."""
    system = task.config.system
    if _shared_system_prompt(own.task) == "" and (in_rows := _shared_system_prompt(task.task)):
        system = "\n\n".join(filter(None, [system, in_rows]))
    wording = {"system": system, "instruction": task.config.instruction}
    config = own.config.model_copy(update={k: v for k, v in wording.items() if not getattr(own.config, k)})
    name: str
    if own.config.template != "auto":
        name = own.config.template
    elif task.config.template == "auto":
        name = suited_template(config, own.task, own.verifiers)
    else:
        first, usual = next(own.task.shuffled("")), default_template(own.main_verifier)
        has_own_format = row_template(own.config, own.verifiers, first) == "plain" != usual
        name = "plain" if has_own_format else task.template_name
    if name == task.template_name:
        return replace(own, config=config, template_name=name, like=task)
    return replace(
        own, config=config.model_copy(update={"instruction": own.config.instruction}), template_name=name
    )


def _inherit(source: Source, task: "Assignment") -> tuple[Source, Task] | None:
    """The set with the task's settings wherever it has none of its own, and its problems.

    None when the task has nothing to hand on, or its verifiers cannot grade such rows.
    """
    for settings in _inheritable(source, task.config):
        inherited = source.model_copy(update=settings)
        try:
            problems = open_task(inherited)
        except UserError:  # opened by itself, it will say what is wrong
            continue
        if "verifier" not in settings or _can_grade(task, inherited, problems):
            return inherited, problems
    return None


def _columns(task: Task) -> set[str]:
    return set(task.summary.columns) if isinstance(task, Dataset) else set()


def _shared_system_prompt(task: Task) -> str | None:
    """The system prompt that the rows have in common, if they have one."""
    systems = {
        "\n\n".join(text for role, text in problem.history if role == "system")
        for problem in islice(task.shuffled("system"), _SAMPLE)
    }
    return systems.pop() if len(systems) == 1 else None


def _inheritable(source: Source, task: Source) -> Iterator[dict[str, object]]:
    """With the task's choice of columns, and then without, since the set may have other columns."""
    grading: dict[str, object] = {}
    if (source.verifier, source.verifiers) == ("auto", ()):
        is_usual = not task.verifiers and task.verifier == type(task).model_fields["verifier"].default
        if not is_usual or task.threshold is not None:
            grading = {name: getattr(task, name) for name in _GRADING}
            grading |= {} if source.threshold is None else {"threshold": source.threshold}
    if isinstance(source, DatasetSource) and isinstance(task, DatasetSource):
        own = {name for name in _COLUMNS if getattr(source, name) is not None}
        own |= {"prompt_format", "prompt_column"} if own & {"prompt_format", "prompt_column"} else set()
        if columns := task.model_dump(include=set(_COLUMNS) - own, exclude_none=True):
            yield grading | columns
    if grading:
        yield grading


def _can_grade(task: "Assignment", source: Source, problems: Task) -> bool:
    functions = [each.name for each in task.verifiers if is_python(each.name)]
    taken = {keyword for name in functions for keyword in columns_taken(name, task.task)}
    if not taken <= _offered(problems):
        return False
    theirs, own = suited_verifier(task.config, task.task), suited_verifier(source, problems)
    if own == theirs or own in (each.name for each in task.verifiers):
        return True
    if not all(each.is_free for each in task.verifiers):
        return False
    # A set of another kind, such as programs beside sums, keeps the verifier that suits it.
    return {own, theirs} <= _FINAL_ANSWERS or (own == "judge" and not taken & _OF_THE_REFERENCE)


def _offered(task: Task) -> set[str]:
    columns = {name for problem in islice(task.shuffled("columns"), _SAMPLE) for name in problem.columns}
    return {*columns, *map(keyword_of, columns), *_OF_THE_REFERENCE, "question"} - {"prompt"}
