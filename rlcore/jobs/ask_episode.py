"""A typed question as the only row of a task with episodes, which a model plays as it did in training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from rlcore.config import RunConfig
from rlcore.config.sources import VerifierConfig
from rlcore.datasets.repeats import is_id
from rlcore.engines.base import Engine
from rlcore.envs.opening import describe
from rlcore.kinds import kind_of
from rlcore.models.turns import TurnEncoder
from rlcore.rescoring.problems import is_file
from rlcore.rollouts.player import open_player
from rlcore.rundir import RunDir, last_ready
from rlcore.rundir.problems import StoredProblems
from rlcore.tasks.answer_format import row_template
from rlcore.tasks.assignment import Assignment, open_assignment
from rlcore.tasks.generated import Generated
from rlcore.types import Completion, Problem, Prompt, Request


def problems_of(config: RunConfig, index: int, run: RunDir) -> Iterator[Problem]:
    """The task's problems. The browser has no Python file run, so those of a file come from the record."""
    if not is_file(config.tasks[index].source):
        return open_assignment(config, kind_of(config).reads, index, reads_only=True).task.shuffled("")
    label, stored = config.task_labels[index], StoredProblems.of_run(run.path)
    rows = (row for row in chain(run.evals(), run.rollouts()) if row["task"] == label and not row["sample"])
    found = (stored.find(label, row["problem_id"], row["question"], row["reference"]) for row in rows)
    return filter(None, found)


class TypedTask:
    """One of a run's tasks with a typed problem in place of its `rows`, and with nothing to grade it.

    None of its code runs, and no server hears of it, before `start`.
    """

    def __init__(
        self, config: RunConfig, index: int, run: RunDir, rows: Sequence[Problem], problem: Problem
    ) -> None:
        source, label = config.tasks[index], config.task_labels[index]
        used = last_ready(run).get("tasks", {}).get(label)  # none if the run left the task out
        if (template := used["template"] if used else source.template) == "auto":
            names = used["verifiers"] if used else [source.verifier]
            verifiers = [VerifierConfig.model_construct(name=name) for name in names]
            template = row_template(source, verifiers, rows[0] if rows else problem)
        columns = dict.fromkeys(_holding("question", rows), problem.question)
        self._others = dict.fromkeys(name for row in rows for name in row.columns if name not in columns)
        if source.agent:  # it usually reads the answer last, for a reward that is not shown
            columns |= dict.fromkeys(["answer", "reference", *_holding("reference", rows)], "")
        self.problem = replace(problem, columns=columns)
        ungraded = source.model_copy(update={"verifier": "auto", "verifiers": ()})
        only = Generated(lambda _: self.problem)
        self.assignment = Assignment(index, f"tasks.{index}", label, ungraded, only, (), template)
        self.unplayed = ""  # why its environment or agent could not begin, and so is left out
        self._has_begun = False

    @property
    def lacks(self) -> list[str]:
        """The columns that its environment or agent plays without."""
        if not (self.assignment.offer and self._takes_a_row):
            return []
        return [name for name in self._others if name not in ("prompt", "question") and not is_id(name)]

    def start(self) -> None:
        source = self.assignment.config
        self.assignment = replace(self.assignment, offer=describe(source) if source.episode_parts else None)

    def play(self, engine: Engine, encoder: TurnEncoder, request: Request, longest: int) -> Completion | None:
        """One episode, or None if there is nothing to play with.

        Only trying tells whether an environment or an agent can do with the question alone. If it fails
        before the first model's first turn, both models get just the task's tools.
        """
        if not self.assignment.offer:
            return None
        prompt = Prompt(self.problem, self.assignment.index, "", ())  # an episode writes its own text
        with open_player([self.assignment], encoder, longest) as player:
            [(_, [completion])] = player.generate(engine, [prompt], [request])
        assert completion.episode
        self._has_begun |= bool(completion.episode.replies)
        if self._has_begun or not self._takes_a_row:
            return completion
        self.unplayed = completion.episode.failure or "It gave the model no turn."
        only_tools = self.assignment.config.model_copy(update={"environment": None, "agent": None})
        self.assignment = replace(self.assignment, config=only_tools)
        self.start()
        return self.play(engine, encoder, request, longest)

    @property
    def _takes_a_row(self) -> bool:
        return bool(self.assignment.config.environment or self.assignment.config.agent)


def _holding(field: str, rows: Sequence[Problem]) -> list[str]:
    """The columns in which every row has that field of its problem, and nothing else."""
    return [
        name
        for name in (rows[0].columns if rows and getattr(rows[0], field) else ())
        if all(str(row.columns.get(name)).strip() == getattr(row, field).strip() for row in rows)
    ]
