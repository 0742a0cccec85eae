"""Grades an evaluation's stored answers again, so that two evaluations can be judged by one grader."""

from collections.abc import Sequence
from typing import Any

from rlcore.config import RunConfig
from rlcore.models.hub import find_model
from rlcore.models.metadata import load_metadata
from rlcore.models.prompts import Prompter
from rlcore.rollouts.episode_records import recorded_episode
from rlcore.rollouts.records import grading_fields
from rlcore.rollouts.reward_models import load_reward_models
from rlcore.rundir.records import EvalRow
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Mix, make_feeders
from rlcore.verifiers.registry import Verifiers, unavailable_verifiers


def regraded(config: RunConfig, set_name: str, rows: Sequence[EvalRow]) -> list[EvalRow]:
    """The rows, graded as `config` grades that set. Those of problems that it lacks stay as they are."""
    assignments = open_assignments(config, "problems", unavailable_verifiers(), _unheard)
    prompter = Prompter(
        config, *load_metadata(find_model(config.model.name, config.model.revision, weights=False))
    )
    graded: list[Any] = [dict(row) for row in rows]
    with Verifiers(config) as verifiers:
        load_reward_models(assignments, verifiers, _unheard)
        mix = Mix(config, make_feeders(config, assignments, prompter, verifiers, _unheard))
        prompts = {
            p.problem.id: p for each in mix.evaluations if each.label == set_name for p in each.prompts
        }
        for task, feeder in mix.feeders.items():
            own = [(row, p) for row in graded if (p := prompts.get(row["problem_id"])) and p.task == task]
            written = [
                (p.problem, p.prefill + row["text"], tuple(row.get("token_ids", ()))) for row, p in own
            ]
            grades = feeder.grader.grade(written, episodes=[recorded_episode(row) for row, _ in own])
            for (row, _), (problem, text, _), grade in zip(own, written, grades, strict=True):
                lenient = grade.score.correct or feeder.grader.leniently_right(problem, text)
                row |= grading_fields(grade.score, grade.verifier_scores, grade.formatted)
                row |= {"task": feeder.assignment.label, "lenient_correct": lenient}
    return graded


def _unheard(*_: object, **__: object) -> None:
    """The evaluation has said all this."""
