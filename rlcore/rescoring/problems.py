"""Gives each stored row its problem back: from the run's own copy or, in older runs, from the dataset."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rlcore.config.sources import BUILT_IN
from rlcore.errors import UserError
from rlcore.plugins import is_python
from rlcore.plugins.names import PREFIX
from rlcore.rundir import RunDir, current_events, last_ready, upgrade
from rlcore.rundir.problems import StoredProblems, problem_line
from rlcore.tasks.assignment import Assignment, open_assignment
from rlcore.types import Problem, Progress

_SAMPLE = 20  # problems, to see which columns a source has


class Problems:
    """Finds the problems of one run. A dataset is read only once a row needs it, into `scratch`."""

    def __init__(
        self,
        run: RunDir,
        scratch: Path,
        notify: Callable[[str], None],
        progress: Progress,
        plugins_only: bool,
    ) -> None:
        self._run, self._config, self._scratch = run, run.config, scratch
        self._notify, self._progress, self._plugins_only = notify, progress, plugins_only
        self._labels = [*self._config.task_labels, *self._config.set_labels]
        self._opened: dict[int, Assignment] = {}
        self._read: dict[str, StoredProblems | UserError] = {}  # by label

    def find(self, row: Mapping[str, Any], needs_columns: bool) -> Problem:
        """Where the problem is not to be had, the row stands in for it, unless a verifier `needs_columns`."""
        label, names = row["task"], (row["task"], row["problem_id"], row["question"], row["reference"])
        if problem := self._stored.find(*names):
            return problem
        index = self._labels.index(label)
        if (source := list(self._config.sources.values())[index].source) in BUILT_IN:
            like = next(self._assignment(index).task.shuffled(""))
            return Problem(row["question"], row["reference"], plain_number=like.plain_number)
        dataset = self._dataset(label)
        if not isinstance(dataset, UserError) and (problem := dataset.find(*names)):
            return problem
        if needs_columns:
            cause = dataset.message if isinstance(dataset, UserError) else f"{source} has changed."
            raise UserError(
                f"This run did not store the columns of {label}, which the verifiers need, and they cannot "
                f"be read again. {cause} Restore the dataset as the run had it."
            )
        return as_recorded(row)

    def sample(self, label: str) -> list[Problem]:
        """Some of the source's problems, for their columns."""
        own = (key for key in self._stored.known if key[0] == label)
        if found := [self._stored.find(*key) for key in islice(own, _SAMPLE)]:
            return [each for each in found if each]
        try:
            return list(islice(self._assignment(self._labels.index(label)).task.shuffled("columns"), _SAMPLE))
        except UserError:  # `find` says so, if it matters
            return []

    def reference_column(self, label: str) -> tuple[str, type] | None:
        """The name and type of a column in which the task has its reference and nothing else."""
        rows = islice((row for row in self._run.rollouts() if row["task"] == label), _SAMPLE * 8)
        problems = [self.find(row, needs_columns=True) for row in rows]
        for column in problems[0].columns if problems else ():
            kinds = {type(each.columns.get(column)) for each in problems}
            is_bare = all(str(each.columns.get(column)).strip() == each.reference for each in problems)
            if is_bare and kinds in ({str}, {int}, {float}):
                return column, kinds.pop()
        return None

    @cached_property
    def _stored(self) -> StoredProblems:
        return StoredProblems.of_run(self._run.path)

    def _dataset(self, label: str) -> StoredProblems | UserError:
        if label not in self._read:
            try:
                self._read[label] = self._copy(self._assignment(self._labels.index(label)))
            except UserError as error:
                self._read[label] = error
        return self._read[label]

    def _copy(self, assignment: Assignment) -> StoredProblems:
        label, path = assignment.label, self._scratch / f"{assignment.index}.jsonl"
        rows = chain(self._run.evals(), self._run.rollouts())
        wanted = {row["problem_id"] for row in rows if row["task"] == label}
        with path.open("wb") as file:
            for done, problem in enumerate(assignment.task.shuffled("")):
                self._progress(f"Reading {label}", done, assignment.task.size, "rows")
                if problem.id in wanted:
                    file.write(problem_line(label, problem.id, problem))
        ready = last_ready(self._run)
        then = {**ready.get("tasks", {}), **ready.get("sets", {})}.get(label)
        if then and assignment.summary and then["sha256"] not in (None, assignment.summary.sha256):
            self._notify(f"{label} has changed since the run, so its columns are those of today.")
        return StoredProblems([path])

    def _assignment(self, index: int) -> Assignment:
        if index not in self._opened:
            source = list(self._config.sources.values())[index].source
            if self._plugins_only and is_file(source):
                raise UserError("Its source is a Python file, and the dashboard runs only plugins.")
            tasks = range(len(self._config.tasks)) if index >= len(self._config.tasks) else ()
            plain = upgrade.began_plain(current_events(self._run.path, "ready"))
            earlier = [self._assignment(each) for each in tasks]
            self._opened[index] = open_assignment(
                self._config, "problems", index, earlier, None, plain, reads_only=True
            )
        return self._opened[index]


def is_file(name: str) -> bool:
    """Whether it names Python that is not a plugin, and so that the dashboard does not run."""
    return is_python(name) and not name.startswith(PREFIX)


def as_recorded(row: Mapping[str, Any]) -> Problem:
    """The problem as far as its row tells."""
    return Problem(row["question"], row["reference"])
