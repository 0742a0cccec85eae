"""What a source with tools, an environment or an agent needs beyond one whose problems get one answer."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from rlcore.config.episodes import EPISODE_SETTINGS, NO_TOOLS
from rlcore.config.sources import DatasetSource, Source, VerifierConfig
from rlcore.config.verifiers import ENVIRONMENT
from rlcore.datasets.repeats import is_id
from rlcore.datasets.source import NeedsChoice
from rlcore.errors import UserError
from rlcore.formats.cells import column_name, keyword_of
from rlcore.formats.templates import Template
from rlcore.tasks import open_task
from rlcore.types import Message, Problem, Task

if TYPE_CHECKING:
    from rlcore.tasks.assignment import Assignment

_PARTS = ("tools", "environment", "agent")
_SAMPLE = 20  # rows


def episode_messages(template: Template, problem: Problem) -> list[Message]:
    """The prompt. It has no worked examples, which would show the model an answer without a call."""
    return list(template.messages(problem))


def episode_row(problem: Problem, messages: Sequence[Message]) -> dict[str, Any]:
    """What `reset` and an agent get: the columns, under the names that a reward function has for them."""
    usual = {"question": problem.question, "answer": problem.reference, "reference": problem.reference}
    cells = {**problem.columns, **problem.typed_cells}
    columns = {keyword_of(name): cell for name, cell in cells.items()} | cells
    return {"prompt": list(messages), **{name: text for name, text in usual.items() if text}, **columns}


def with_own_reward(source: Source) -> Source:
    """The source with its environment's or agent's reward among its verifiers. It replaces the default."""
    if names_own_reward(source):
        return source
    if not source.verifiers and source.verifier in ("auto", type(source).model_fields["verifier"].default):
        return source.model_copy(update={"verifier": ENVIRONMENT})
    first, *rest = source.all_verifiers
    if not rest and first.threshold is None and source.threshold is not None:  # it stays the one that decides
        first = first.model_copy(update={"threshold": source.threshold})
    return source.model_copy(update={"verifiers": (first, *rest, VerifierConfig(name=ENVIRONMENT))})


def names_own_reward(source: Source) -> bool:
    return any(each.name == ENVIRONMENT for each in source.all_verifiers)


def played_like(source: Source, tasks: Sequence["Assignment"]) -> tuple[Source, "Assignment | None"]:
    """An evaluation set with the episodes of one of the tasks, unless it has its own, and that task.

    It is the first task whose columns the set has. Any other set still gets the tools that all tasks have,
    but no environment or agent, which are written for rows of one kind.
    """
    if source.episode_parts or NO_TOOLS in source.tools or not any(each.offer for each in tasks):
        return source, None
    own = _columns_of(source)
    task = next((each for each in tasks if _is_alike(source, own, each)), None)
    if not task and len({each.config.tools for each in tasks}) > 1:
        return source, None
    unset = [n for n in EPISODE_SETTINGS if getattr(source, n) == type(source).model_fields[n].default]
    taken = [name for name in unset if task or name not in _PARTS[1:]]
    return source.model_copy(update={n: getattr((task or tasks[0]).config, n) for n in taken}), task


def _is_alike(source: Source, columns: set[str], task: "Assignment") -> bool:
    if isinstance(source, DatasetSource) and isinstance(task.config, DatasetSource):
        return _columns(task.task) <= columns
    return source.source == task.config.source


def _columns_of(source: Source) -> set[str]:
    with suppress(UserError):  # opened as it is, it will say what is wrong
        as_any_rows = {"verifier": ENVIRONMENT, "verifiers": (), "agent": "plugin:any"}
        try:
            return _columns(open_task(source.model_copy(update=as_any_rows)))
        except NeedsChoice:  # about a decimal mark perhaps, which does not change the columns
            return _columns(open_task(source.model_copy(update=as_any_rows | {"decimal": "point"})))
    return set()


def _columns(task: Task) -> set[str]:
    names = {name for problem in islice(task.shuffled("columns"), _SAMPLE) for name in problem.columns}
    return {column_name(name) for name in names if not is_id(name)}
