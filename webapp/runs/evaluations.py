"""Evaluations and their verdicts, from the database. A set named "" is the held-out problems."""

from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Case, Q, When
from django.db.models.fields.json import KT

from rlcore.rundir import recorded_measures, upgrade
from rlcore.rundir.records import Ready
from rlcore.rundir.transcript import NO_TOOL
from rlcore.stats.scores import best_step as best_of
from rlcore.stats.scores import level_of
from rlcore.stats.verdict import VERDICT_FIELDS, compare, why_no_verdict
from rlcore.verifiers.identity import Identity, grading_difference, recorded_graders
from webapp.runs.episode_tags import MARKS, EpisodeFilter, is_marked
from webapp.runs.models import Run


class Listed(NamedTuple):
    """The figures by which an evaluation is listed, and the best one chosen."""

    seq: int  # of its event
    accuracy: float | None
    score: float | None
    reward: float | None  # the mean total reward
    led_by: str | None  # "score" where no verifier decides what is correct


class Comparison(NamedTuple):
    """The verdict on two evaluations, or why there is none."""

    verdict: dict[str, Any] | None
    no_verdict: str = ""  # why there is none
    graders_differ: bool = False


Evaluations = dict[str, dict[int, Listed]]  # by set and step
# A run, step and set; then the run's folder and the event's number, which no other evaluation has.
Place = tuple[Run, int, str, str, int]


def evaluations_of(run: Run) -> Evaluations:
    """Returns a run's evaluations by set and step. The held-out problems come first, if there are any."""
    found: Evaluations = {"": {}}
    events = run.events.filter(kind__in=("eval", "set"))
    # Sorted here, since with ORDER BY the database walks every event of the run.
    for seq, step, name, *figures, led_by in sorted(
        events.values_list(
            "seq",
            "step",
            KT("data__set"),
            "data__accuracy",
            "data__score",
            "data__reward",
            KT("data__led_by"),
        )
    ):
        # SQLite gives JSON's null as text.
        accuracy, score, reward = (None if isinstance(each, str) else each for each in figures)
        found.setdefault(name or "", {})[step or 0] = Listed(seq, accuracy, score, reward, led_by)
    for steps in found.values():
        if steps and steps[max(steps)].led_by == "score":
            for step, listed in steps.items():
                steps[step] = Listed(**_by_score(listed._asdict()))
    return {name: steps for name, steps in found.items() if steps}


def _by_score(summary: dict[str, Any]) -> dict[str, Any]:
    """An evaluation as the score leads it. An early one may have taken the reward for pass or fail."""
    if summary.get("led_by") == "score":
        return summary
    return summary | {"led_by": "score", "score": level_of(summary, by_score=True), "accuracy": None}


def as_listed(summary: dict[str, Any], listed: Listed | None) -> dict[str, Any]:
    """The evaluation's figures, led by what leads it in the list of its set's."""
    return _by_score(summary) if listed and listed.led_by == "score" else summary


def best_step(steps: dict[int, Listed]) -> int | None:
    """The best evaluation, unless the last is as good."""
    best = best_of({step: listed._asdict() for step, listed in steps.items()})
    return None if best == max(steps) else best


def rows_of(run: Run, step: int, name: str = "") -> list[Any]:
    uses_tools = Case(When(Q(tags=None) | EpisodeFilter(NO_TOOL).condition, then=False), default=True)
    marks = {field: is_marked(field) for field in MARKS}
    rows = run.answers.filter(step=step, set=name).values(
        "pk", *VERDICT_FIELDS, uses_tools=uses_tools, **marks
    )
    return sorted(rows, key=itemgetter("pk"))


def compare_evaluations(
    before_run: Run,
    before_step: int,
    after_run: Run,
    after_step: int,
    set: str = "",  # noqa: A002 - as the rows and the URL call it
    before_set: str | None = None,
) -> Comparison:
    """Returns the verdict on two evaluations. `before_set` is the earlier side's own name for the set."""
    before_set = set if before_set is None else before_set
    before, after = rows_of(before_run, before_step, before_set), rows_of(after_run, after_step, set)
    events = (
        after_run.events.filter(kind="set", data__set=set) if set else after_run.events.filter(kind="eval")
    )
    measures = recorded_measures(events.filter(step=after_step).values_list("data", flat=True).first() or {})
    if before_run != after_run:
        old, new = graders_of(before_run, before_set), graders_of(after_run, set)
        if difference := grading_difference(before, old, after, new, measures):
            return Comparison(None, f"The two were not graded alike: {difference}.", graders_differ=True)
    verdict = compare(before, after, measures)
    return Comparison(verdict, "" if verdict else why_no_verdict(before, after, measures))


def ready_of(run: Run) -> Ready:
    """What its latest attempt recorded on starting."""
    data = run.events.filter(kind="ready").order_by("seq").values_list("data", flat=True).last()
    return upgrade.ready(data, run.config) if data else {}


def graders_of(run: Run, name: str) -> dict[str, list[Identity]]:
    if not run.kind.is_ours:  # of another trainer's, only the names and weights are known
        return {task.label: [each.model_dump() for each in task.verifiers] for task in run.config.tasks}
    return recorded_graders(ready_of(run), name) if run.kind.samples else {}


@lru_cache(maxsize=256)
def remembered_verdict(before: Place, after: Place) -> dict[str, Any] | None:
    return compare_evaluations(before[0], before[1], after[0], after[1], after[2]).verdict
