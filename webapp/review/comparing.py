"""Evaluations and their verdicts, from the database. A set named "" is the held-out problems."""

from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models.fields.json import KT

from rlcore.scores import best_step as best_of
from rlcore.verdict import VERDICT_FIELDS, compare, scored_tasks
from webapp.runs.models import Run


class Listed(NamedTuple):
    seq: int  # of its event
    accuracy: float | None
    score: float | None
    led_by: str | None  # "score" where a reward model decides


Evaluations = dict[str, dict[int, Listed]]  # by set and step
# A run, step and set; then the run's folder and the event's number, which no other evaluation has.
Place = tuple[Run, int, str, str, int]


def evaluations_of(run: Run) -> Evaluations:
    """The held-out problems come first, if there are any."""
    found: Evaluations = {"": {}}
    events = run.events.filter(kind__in=("eval", "set"))
    # Sorted here, since with ORDER BY the database walks every event of the run.
    for seq, step, name, *scores in sorted(
        events.values_list(
            "seq", "step", KT("data__set"), "data__accuracy", "data__score", KT("data__led_by")
        )
    ):
        found.setdefault(name or "", {})[step or 0] = Listed(seq, *scores)
    return {name: steps for name, steps in found.items() if steps}


def best_step(steps: dict[int, Listed]) -> int | None:
    """The best evaluation, unless the last is as good."""
    best = best_of({step: listed._asdict() for step, listed in steps.items()})
    return None if best == max(steps) else best


def rows_of(run: Run, step: int, name: str = "") -> list[Any]:
    rows = run.answers.filter(step=step, set=name).values("pk", *VERDICT_FIELDS)
    return sorted(rows, key=itemgetter("pk"))


def compare_evaluations(
    before_run: Run,
    before_step: int,
    after_run: Run,
    after_step: int,
    set: str = "",  # noqa: A002 - as the rows and the URL call it
) -> dict[str, Any] | None:
    """None when the two share no scored problem, as when one of them does not exist."""
    before, after = rows_of(before_run, before_step, set), rows_of(after_run, after_step, set)
    return compare(before, after, scored_tasks(after_run.config, set))


@lru_cache(maxsize=256)
def remembered_verdict(before: Place, after: Place) -> dict[str, Any] | None:
    return compare(rows_of(*before[:3]), rows_of(*after[:3]), scored_tasks(after[0].config, after[2]))
