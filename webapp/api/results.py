"""A run's metrics, rollouts, evaluations, verdict and alerts."""

import json
from typing import Any, Literal

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from ninja import Query, Router
from pydantic import Field, FiniteFloat

from rlcore.errors import UserError, suggest
from rlcore.report.page import DEFAULT_ANSWERS, MOST_ANSWERS
from rlcore.rundir.transcript import NO_TOOL
from rlcore.types import CallError, Ending
from webapp.api import paging
from webapp.api.errors import Refusal
from webapp.api.guards import find_run
from webapp.api.paging import Page, Paging, Step, Text, cut, page
from webapp.api.records import Alert, Answer, Evaluation, Metrics, Rollout, Verdict
from webapp.notes.views import PLACE, annotator
from webapp.pages.run.downloads import report_file
from webapp.runs.episode_tags import EpisodeFilter
from webapp.runs.evaluations import compare_evaluations, evaluations_of
from webapp.runs.models import Run
from webapp.runs.rows import whole_rows
from webapp.runs.search import OUTCOMES, Filters, Finder, Search

router = Router(tags=["Results"])
Outcome = Literal["right", "wrong", "unscored"]


class Steps(Paging):
    """A page of a range of steps."""

    first: Step | None = Field(None, alias="from", description="The first step.")
    last: Step | None = Field(None, alias="to", description="The last step.")

    def of(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        bounds = {"step__gte": self.first, "step__lte": self.last}
        return rows.filter(**{name: step for name, step in bounds.items() if step is not None})


class SampleQuery(Steps):
    """The filters that only episodes pass."""

    tool: Text = Field(
        "", description=f"A tool that was called, or {NO_TOOL} for episodes that reached none."
    )
    error: Literal["any", "none", "invalid", CallError] | None = Field(
        None, description="Of a call, and with `tool` of a call to it. All but exception are invalid."
    )
    ending: Ending | None = None

    @property
    def episodes(self) -> EpisodeFilter:
        return EpisodeFilter(self.tool, self.error or "", self.ending or "")


class RolloutQuery(SampleQuery):
    """The filters of a run's rollouts."""

    q: Text = Field("", description='Words or "phrases" that the text, episode or question must hold.')
    task: Text = ""
    outcome: Outcome | None = None
    finish: Literal["stop", "length"] | None = None
    min_reward: FiniteFloat | None = None
    max_reward: FiniteFloat | None = None
    repetitive: bool = Field(False, description="Only those that end in a loop.")
    tokens: bool = Field(
        False, description="Also the prompt, token ids and log-probs, where the run kept them."
    )


class AnswerQuery(SampleQuery):
    """The filters of a run's evaluation answers."""

    set: Text | None = Field(None, description="An evaluation set; empty for the held-out problems alone.")
    task: Text = ""
    problem_id: Text = ""
    noted: bool = Field(False, description="Only those with a flag or a note.")
    outcome: Outcome | None = None


class VerdictQuery(paging.Query):
    """Which two evaluations to compare."""

    set: Text = Field("", description="An evaluation set, in place of the held-out problems.")
    after: Step | None = Field(None, description="By default, the latest evaluated step.")
    before: Step | None = Field(None, description="By default, the first; of another run, its latest.")
    against: int | None = Field(None, description="The id of the run that `before` is a step of.")


class ReportQuery(paging.Query):
    """What a report holds."""

    answers: int = Field(DEFAULT_ANSWERS, ge=0, le=MOST_ANSWERS, description="The most problems to show.")
    notes: bool = Field(True, description="Whether to include the flags and notes.")


@router.get("/runs/{int:run_id}/metrics", response=Page[Metrics])
def list_metrics(request: HttpRequest, run_id: int, query: Query[Steps]) -> dict[str, Any]:
    """One item for each step."""
    return _events(request, run_id, query, ["step"])


@router.get("/runs/{int:run_id}/rollouts", response=Page[Rollout])
def list_rollouts(request: HttpRequest, run_id: int, query: Query[RolloutQuery]) -> dict[str, Any]:
    """In the order sampled, with the explorer's filters."""
    run, search = find_run(run_id), Search.typed(query.q)
    if query.q.strip() and not search.terms:
        raise Refusal("invalid_request", "q: Only words and numbers are indexed.", "Give at least one.")
    same = query.model_dump(include=set(Filters.__dataclass_fields__), exclude_none=True)
    filters = Filters(search=search, episode=query.episodes, **same)
    found = Finder(run, filters).find(query.limit + 1, after=query.cursor)
    shown = [match.id for match in found[: query.limit]]
    rollouts = list(run.rollouts.filter(pk__in=shown).order_by("pk"))
    rows = [_with_episode(vars(rollout)) | {"prompt": None} for rollout in rollouts]
    if query.tokens:
        try:
            rows = [row | whole for row, whole in zip(rows, whole_rows(run.path, rollouts), strict=True)]
        except (OSError, ValueError, KeyError):
            cause = "The run's directory, which alone has the tokens, cannot be read."
            raise Refusal("conflict", cause, "Restore it, or leave out tokens.") from None
    return page(request, query, rows, None, shown[-1] if len(found) > len(shown) else None)


@router.get("/runs/{int:run_id}/evaluations", response=Page[Evaluation])
def list_evaluations(request: HttpRequest, run_id: int, query: Query[Steps]) -> dict[str, Any]:
    """The scores of each evaluation, of the held-out problems and of every set."""
    return _events(request, run_id, query, ["eval", "set"], set=None)


@router.get("/runs/{int:run_id}/evals", response=Page[Answer])
def list_evals(request: HttpRequest, run_id: int, query: Query[AnswerQuery]) -> dict[str, Any]:
    """The answers that the evaluations are made of."""
    wanted: dict[str, Any] = {
        "set": query.set,
        "task": query.task or None,
        "problem_id": query.problem_id or None,
    }
    wanted = {name: value for name, value in wanted.items() if value is not None}
    wanted |= {"correct": OUTCOMES[query.outcome]} if query.outcome else {}
    wanted |= {"score": None} if query.outcome == "unscored" else {}  # and not merely neither right nor wrong
    run = find_run(run_id)
    answers = query.of(run.answers.filter(query.episodes.condition, **wanted)).order_by("pk")
    notes = query.of(run.answer_notes.all())
    if query.noted:
        answers = answers.filter(Exists(notes.filter(**{name: OuterRef(name) for name in PLACE})))
    rows, cursor = cut(query, answers.values(), count := answers.count())
    items = [_with_episode(row) | {"set": row["set"] or None} for row in map(annotator(notes), rows)]
    return page(request, query, items, count, cursor)


@router.get("/runs/{int:run_id}/verdict", response=Verdict)
def get_verdict(request: HttpRequest, run_id: int, query: Query[VerdictQuery]) -> dict[str, Any]:
    """Two evaluations, compared problem by problem: by default the run's latest and its first."""
    query.refuse_others(request)
    run = find_run(run_id)
    other = run if query.against is None else find_run(query.against)
    after = _evaluated(run, query.set, query.after, -1)
    before = _evaluated(other, query.set, query.before, 0 if other == run else -1)
    if (other, before) == (run, after):
        fix = "Ask again once it has been evaluated after some steps, or compare it against another run."
        raise Refusal(
            "not_found", f"There is no verdict: both sides are the evaluation at step {after}.", fix
        )
    verdict, reason, graders_differ = compare_evaluations(other, before, run, after, query.set)
    if not verdict:
        fix = "Compare evaluations of the same problems, by one grader that scores them."
        raise Refusal("conflict" if graders_differ else "not_found", f"There is no verdict. {reason}", fix)
    return verdict | {"step": after, "final": after == run.config.steps}


@router.get("/runs/{int:run_id}/alerts", response=Page[Alert])
def list_alerts(request: HttpRequest, run_id: int, query: Query[Steps]) -> dict[str, Any]:
    """In the order raised."""
    return _events(request, run_id, query, ["alert"])


@router.get(
    "/runs/{int:run_id}/report",
    openapi_extra={"responses": {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}},
)
def get_report(request: HttpRequest, run_id: int, query: Query[ReportQuery]) -> HttpResponse:
    """One HTML file that opens offline. It holds rows of the run's data."""
    query.refuse_others(request)
    run = find_run(run_id)
    try:
        return report_file(run, query.answers, query.notes)
    except UserError as error:
        raise Refusal("not_found", "There is no report.", str(error)) from None


def _with_episode(row: dict[str, Any]) -> dict[str, Any]:
    return row | json.loads(row["episode"] or "{}")


def _events(
    request: HttpRequest, run_id: int, query: Steps, kinds: list[str], **defaults: Any
) -> dict[str, Any]:
    events = query.of(find_run(run_id).events.filter(kind__in=kinds)).order_by("seq")
    rows, cursor = cut(query, events.values_list("step", "data"), count := events.count())
    return page(request, query, [{"step": step, **defaults, **data} for step, data in rows], count, cursor)


def _evaluated(run: Run, name: str, step: int | None, default: int) -> int:
    """The step, or else the one at the index `default`."""
    evaluations = evaluations_of(run)
    if name not in evaluations:
        sets = [each for each in evaluations if each]
        fix = (
            f"Name a set. {suggest(name, sets)}"
            if sets
            else "Wait for one, or train with eval.problems above 0."
        )
        raise Refusal("not_found", f"Run {run.pk} has no evaluation of {name or 'held-out problems'}.", fix)
    steps = sorted(evaluations[name])
    if step is not None and step not in steps:
        fix = f"Use one of: {', '.join(map(str, steps))}."
        raise Refusal("not_found", f"Run {run.pk} was not evaluated at step {step}.", fix)
    return steps[default] if step is None else step
