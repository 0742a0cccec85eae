"""Grades stored rows again, with the run's own grader and advantages, and gives them as a run would have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlcore.algo.advantages import compute_advantages
from rlcore.config import RunConfig
from rlcore.config.imported import CORRECT, ImportedConfig
from rlcore.config.sources import LOGGED, REWARD_MODEL, short_name
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.plugins import is_python
from rlcore.rescoring.comparison import Row, differ
from rlcore.rescoring.plan import Plan, make_plans
from rlcore.rescoring.problems import Problems, as_recorded, is_file
from rlcore.rollouts.episode_records import recorded_episode
from rlcore.rollouts.records import grading_fields
from rlcore.rundir import RunDir
from rlcore.stats.measures import Measure
from rlcore.tasks.answer_format import row_template
from rlcore.types import Completion, Group, Problem, Progress, Prompt, Rollout, Score, Segment, Tokens
from rlcore.verifiers.grader import Grade, Grader, Known
from rlcore.verifiers.registry import PER_ROW, Verifiers, unavailable

_NO_CODE = (
    "The dashboard runs Python only from its plugins folder, so of this function it can only weigh the "
    "recorded scores. Put its file in that folder, or use `rollscope rescore`."
)


def quietly(*_: object, **__: object) -> None:
    """A `Progress` that reports nothing."""


class Regrader:
    """Applies a config's rewards to the rows of one run."""

    def __init__(
        self,
        config: RunConfig,
        plans: Mapping[str, Plan],
        problems: Problems,
        verifiers: Verifiers,
        plugins_only: bool,
    ) -> None:
        self.config, self.plans = config, plans
        self._problems, self._verifiers, self._plugins_only = problems, verifiers, plugins_only
        self._tried: set[str] = set()  # the labels whose verifiers have been seen to work

    @property
    def needs_grading(self) -> bool:
        """Whether any verifier has to run. Otherwise the recorded scores are only weighed again."""
        return any(plan.to_run for plan in self.plans.values())

    @property
    def measures(self) -> dict[str, Measure]:
        return {label: grader.measure for label, (_, grader) in self._graders.items()}

    def start(self) -> None:
        """Start the verifiers that have to run, so that one that cannot is refused at once."""
        for plan in self.plans.values():
            for each in (each for each in plan.to_run if each.name != PER_ROW):
                try:
                    if self._plugins_only and is_file(each.name):
                        raise UserError(_NO_CODE)
                    if lack := unavailable(each.name):
                        raise UserError(lack)
                    self._verifiers.get(each)
                    if each.name == REWARD_MODEL:
                        self._verifiers.reward_model(each).load()
                except UserError as error:
                    raise UserError(error.message, f"{plan.key}.verifier") from None

    def rollouts(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Whole groups of one step, each row with its new grading, reward and advantage."""
        self._verifiers.step = rows[0]["step"] - 1
        graded, regraded = zip(rows, self._grade(rows), strict=True), []
        for _, members in groupby(graded, lambda each: each[0]["group"]):
            own, grades = zip(*members, strict=True)
            prompt = Prompt(grades[0][0], self.plans[own[0]["task"]].index, "", ())
            rollouts = tuple(_rollout(row, grade) for row, (_, grade) in zip(own, grades, strict=True))
            group = compute_advantages(Group(prompt, rollouts), self.config)
            # Another trainer has its own way to advantages, which is not what is being changed.
            is_logged = isinstance(self.config, ImportedConfig) and not any(
                differ(row["reward"], each.reward) for row, each in zip(own, group.rollouts, strict=True)
            )
            regraded += [
                {
                    **row,
                    **grading_fields(each.score, each.verifier_scores, row["formatted"]),
                    "reward": each.reward,
                    "reward_parts": dict(each.reward_parts),
                    "advantage": row["advantage"] if is_logged else each.advantage,
                    "left_out": each.left_out,
                }
                for row, each in zip(own, group.rollouts, strict=True)
            ]
        return regraded

    def answers(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """The rows of one evaluation, each with its new grading."""
        self._verifiers.step = rows[0]["step"]
        return [
            {
                **row,
                **grading_fields(grade.score, grade.verifier_scores, row["formatted"]),
                "lenient_correct": grade.score.correct or self._leniently_right(row, problem),
            }
            for row, (problem, grade) in zip(rows, self._grade(rows), strict=True)
        ]

    def _grade(self, rows: Sequence[Row]) -> list[tuple[Problem, Grade]]:
        """As in training, a verifier gets all of its task's rows in one call."""
        graded: dict[int, tuple[Problem, Grade]] = {}
        for label in dict.fromkeys(row["task"] for row in rows):
            own = {place: row for place, row in enumerate(rows) if row["task"] == label}
            plan, (old, new) = self.plans[label], self._graders[label]
            firsts = {row["problem_id"]: row for row in own.values()}
            problems = {name: self._problem(plan, row) for name, row in firsts.items()}
            responses = [
                (problems[row["problem_id"]], _written(row), _token_ids(row)) for row in own.values()
            ]
            known = [_known(plan, old, problems[row["problem_id"]], row) for row in own.values()]
            grades = new.grade(responses, known, list(map(recorded_episode, own.values())))
            self._require_working(plan, list(own.values()), grades)
            graded |= {place: (r[0], grade) for place, r, grade in zip(own, responses, grades, strict=True)}
        return [graded[place] for place in range(len(rows))]

    def _problem(self, plan: Plan, row: Row) -> Problem:
        by_row = any(each.name == PER_ROW for each in plan.old)
        if not (plan.to_run or by_row):
            return as_recorded(row)
        return self._problems.find(row, by_row or any(is_python(each.name) for each in plan.to_run))

    def _require_working(self, plan: Plan, rows: Sequence[Row], grades: Sequence[Grade]) -> None:
        """A mistake in a new verifier should cost a second, and not a pass over the whole run."""
        if plan.label in self._tried or not plan.to_run:
            return
        self._tried.add(plan.label)
        has_failed = all(each.score.status == "error" for each in grades)
        if has_failed and any(row["score"] is not None for row in rows):
            raise UserError(
                f"None of the first {len(rows):,} completions of {plan.label} got a score. "
                f"{grades[0].score.explanation} Repair the verifier, and rescore again."
            )

    def _leniently_right(self, row: Row, problem: Problem) -> bool:
        plan = self.plans[row["task"]]
        old, new = (next((v.scorer for v in side if v.decides), None) for side in (plan.old, plan.new))
        if new in plan.standing:
            return new == old and bool(row.get("lenient_correct")) and not row["correct"]
        return self._graders[plan.label][1].leniently_right(problem, _written(row))

    @cached_property
    def _graders(self) -> dict[str, tuple[Grader, Grader]]:
        """The old and the new one, by label. The old one only says which score was whose."""
        return {
            label: (
                Grader(plan.old, partial(_template, plan), self._verifiers),
                Grader(
                    plan.new,
                    partial(_template, plan),
                    self._verifiers,
                    self._reference_as(plan),
                    plan.source.environment or plan.source.agent,
                ),
            )
            for label, plan in self.plans.items()
        }

    def _reference_as(self, plan: Plan) -> tuple[str, type] | None:
        """As in a run, a set gives its reference to a task's functions in the column that they expect."""
        if not (plan.follows and any(is_python(each.name) for each in plan.to_run)):
            return None
        return self._problems.reference_column(plan.follows)


@contextmanager
def regrader_for(
    run: RunDir,
    config: RunConfig,
    notify: Callable[[str], None] = quietly,
    progress: Progress = quietly,
    regrade: bool = False,
    plugins_only: bool = False,
) -> Iterator[Regrader]:
    """With `plugins_only`, no Python runs but that of plugins, whatever the run's config names."""
    # A reward model takes the GPU that is here, which need not be the run's.
    model = config.model.model_copy(update={"device": "cpu" if config.device == "cpu" else "auto"})
    here = config.model_copy(update={"model": model})
    with TemporaryDirectory(prefix="rollscope-rescore-") as scratch, Verifiers(here) as verifiers:
        problems = Problems(run, Path(scratch), notify, progress, plugins_only)
        plans = make_plans(run, config, problems.sample, regrade, plugins_only)
        yield Regrader(config, plans, problems, verifiers, plugins_only)


def _template(plan: Plan, problem: Problem) -> Template:
    is_by_row = plan.template == "auto"
    return TEMPLATES[row_template(plan.source, plan.old, problem) if is_by_row else plan.template]


def _written(row: Row) -> str:
    return (row.get("prefill") or "") + row["text"]


def _token_ids(row: Row) -> Tokens:
    return tuple(token for each in (row, *row.get("branches", ())) for token in each.get("token_ids") or ())


def _known(plan: Plan, old: Grader, problem: Problem, row: Row) -> Known:
    """The recorded scores that still stand. A row has them in the order of its verifiers."""
    checks, parts = old.checks(problem), row.get("scores") or [row]
    if checks[0].config.name.startswith(LOGGED):
        parts = [_logged_part(each.config.name, row) for each in checks]
    if len(checks) != len(parts):
        raise UserError(
            f"A row of step {row['step']} has {len(parts)} scores, though {plan.label} had "
            f"{' and '.join(short_name(each.config.name) for each in checks)}. Restore the run from a backup."
        )
    by_row = any(each.name == PER_ROW and each.scorer in plan.standing for each in plan.old)
    return {
        check.key: Score(
            part["score"],
            part["status"],
            row["extracted"] if check.config.decides or len(parts) == 1 else None,
            part["explanation"],
        )
        for check, part in zip(checks, parts, strict=True)
        if check.config.scorer in plan.standing or (by_row and check.config not in plan.old)
    }


def _logged_part(name: str, row: Row) -> Row:
    scores = {LOGGED + part["verifier"]: part["score"] for part in row["scores"]}
    score = ({CORRECT: None if row["correct"] is None else float(row["correct"])} | scores).get(name)
    return {"score": score, "status": "abstained" if score is None else "ok", "explanation": "As logged."}


def _rollout(row: Row, grade: Grade) -> Rollout:
    """Rewards go by a completion's length, and not by which its tokens are."""
    completion = Completion((Segment((0,) * (row["length"] or 0), ()),), row["text"], row["finish_reason"])
    formatted, kl = bool(row["formatted"]), row.get("teacher_kl")
    return Rollout(completion, grade.score, formatted, grade.verifier_scores, teacher_kl=kl)
