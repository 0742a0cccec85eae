"""Which two evaluations a URL asks for, which others it could, and what to know before comparing them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Count
from django.http import HttpRequest

from rlcore.rundir import upgrade
from rlcore.stats.paired import by_problem
from webapp.pages.query import nearest
from webapp.runs.evaluations import Listed, as_listed, best_step, evaluations_of, rows_of
from webapp.runs.models import Answer, Run

_RUNS_OFFERED = 200  # the newest


@dataclass(frozen=True)
class Side:
    """One of the evaluations on show, with the other steps that could be chosen."""

    role: str  # "before" or "after", which is also its parameter
    run: Run
    set: str
    steps: dict[int, Listed]
    step: int

    @cached_property
    def summary(self) -> dict[str, Any]:
        listed = self.steps[self.step]
        return as_listed(
            upgrade.evaluation(self.run.events.get(seq=listed.seq).data, self.run.config), listed
        )

    @cached_property
    def problems(self) -> dict[str, list[Any]]:
        return by_problem(rows_of(self.run, self.step, self.set))

    @cached_property
    def noted_steps(self) -> frozenset[int]:
        return frozenset(self.run.answer_notes.filter(set=self.set).values_list("step", flat=True))

    @cached_property
    def best(self) -> int | None:
        return best_step(self.steps)


@dataclass(frozen=True)
class Rival:
    """Another run that was evaluated on some of the same problems."""

    run: Run
    set: str  # its own name for the problems
    shared: int


def rivals_of(side: Side, wanted: str) -> list[Rival]:
    """The other runs that were evaluated on some of its problems, newest first."""
    newest = [
        *Run.objects.filter(archived=False).order_by("-pk").values_list("pk", flat=True)[:_RUNS_OFFERED]
    ]
    named = [int(wanted)] if wanted.isdecimal() and len(wanted) < 10 else []
    problems = side.run.answers.filter(step=side.step, set=side.set, sample=0).values("problem_id")
    theirs = Answer.objects.filter(run__in={*newest, *named} - {side.run.pk}, step=0, sample=0)
    counts = theirs.filter(problem_id__in=problems).values_list("run", "set").annotate(Count("pk"))
    # Of each run, the set that shares most, and on a tie the one with the same name.
    ranked = sorted(counts, key=lambda row: (row[2], row[1] == side.set))
    closest = {pk: (name, count) for pk, name, count in ranked}
    runs = Run.objects.filter(pk__in=closest).defer("log_tail", "evaluation").order_by("-pk")
    return [Rival(run, *closest[run.pk]) for run in runs]


def before_side(request: HttpRequest, after: Side, rival: Rival | None) -> Side:
    """Returns the Before side: by default the run's first evaluation, or the other run's last."""
    run, name = (rival.run, rival.set) if rival else (after.run, after.set)
    steps = evaluations_of(run)[name] if rival else after.steps
    step = nearest(request, "before", list(steps), default=max(steps) if rival else min(steps))
    return Side("before", run, name, steps, step)


def is_reversed(before: Side, after: Side) -> bool:
    """Whether the model on the Before side comes later, in one line of training, than the other."""
    earlier, later = _places(before), _places(after)
    shared = next((run for run in earlier if run in later), None)
    if shared is None or earlier[shared] < later[shared]:
        return False
    trained_on = [sum([*places.values()][: [*places].index(shared)]) for places in (earlier, later)]
    return not trained_on[1] and earlier[shared] + trained_on[0] > later[shared]


def _places(side: Side) -> dict[Run, int]:
    """The step of its own run, and then the step at which it left each run that it descends from."""
    places, run = {side.run: side.step}, side.run
    while run.parent:
        places[run.parent] = run.parent_step or 0
        run = run.parent
    return places
