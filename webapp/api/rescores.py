"""Rescoring a run, asking the judge about its rollouts, and marking them."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from ninja import Query, Router, Status
from pydantic import BaseModel, ConfigDict, Field

from rlcore.errors import ConfigError, UserError
from rlcore.rescoring.settings import with_overrides
from rlcore.rescoring.survey import LARGEST_SAMPLE, LONGEST_QUESTION, SAMPLE
from rlcore.rundir.events import storable
from rlcore.rundir.marks import Marked, read_marks, save_mark
from webapp.accounts.access import require
from webapp.api.errors import Refusal, invalid_config
from webapp.api.guards import find_run, user_of
from webapp.api.paging import Page, Paging, cut, page
from webapp.api.records import Progress
from webapp.pages.rescore.starting import recorded_config, start_rescore, start_survey
from webapp.scheduler import models
from webapp.scheduler.queue import cancel

_LARGEST = 2**31 - 1
router = Router(tags=["Rescoring"])


class RescoreRequest(BaseModel):
    """Other rewards to try on a run's stored rollouts."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"run": 1, "overrides": ["tasks.0.reward_wrong=-1"]}]}
    )
    run: int = Field(ge=0, le=_LARGEST)
    overrides: list[str] = Field([], max_length=1000, description="key=value, as `--set` takes them.")
    every: int = Field(1, ge=1, le=_LARGEST, description="Read only one step in so many.")
    regrade: bool = Field(False, description="Also run the verifiers that have not changed.")


class SurveyRequest(BaseModel):
    """A yes-or-no question for the judge, about a sample of a run's rollouts."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"run": 1, "question": "Does it guess?"}]}
    )
    run: int = Field(ge=0, le=_LARGEST)
    question: str = Field(min_length=1, max_length=LONGEST_QUESTION)
    sample: int = Field(SAMPLE, ge=1, le=LARGEST_SAMPLE)


class Job(BaseModel):
    """A rescore or a survey. Ask for it again until it has finished or failed."""

    id: int
    run: int
    url: str = Field(description="Its page.")
    status: str = Field(description="queued, running, finished or failed.")
    progress: Progress | None
    error: str
    result: dict[str, Any] | None = Field(
        description="As `rollscope rescore` or `survey` prints with --json."
    )


class Mark(BaseModel):
    """A reviewer's word on one rollout."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"step": 1, "group": 0, "sample": 0, "right": True}]}
    )
    step: int = Field(ge=0, le=_LARGEST)
    group: int = Field(ge=0, le=_LARGEST)
    sample: int = Field(ge=0, le=_LARGEST)
    right: bool | None = Field(description="Null takes the mark away.")


@router.post("/rescores", response={201: Job})
def rescore_run(request: HttpRequest, asked: RescoreRequest) -> Status[dict[str, Any]]:
    """It has already finished if only weights change, and the run is short."""
    run = find_run(asked.run)
    try:
        data = with_overrides(recorded_config(run), storable(asked.overrides))
        job = start_rescore(run, data, asked.every, asked.regrade, user_of(request))
    except UserError as error:
        if error.key or isinstance(error, ConfigError):
            raise invalid_config(error) from None
        raise Refusal.of("conflict", error, "Look at the run first.") from None
    return Status(201, _described(request, job))


@router.get("/rescores/{int:job_id}", response=Job)
def get_rescore(request: HttpRequest, job_id: int) -> dict[str, Any]:
    return _described(request, _find("rescore", job_id))


@router.post("/rescores/{int:job_id}/stop", response=Job)
def stop_rescore(request: HttpRequest, job_id: int) -> dict[str, Any]:
    return _stop(request, "rescore", job_id)


@router.post("/surveys", response={201: Job})
def survey_run(request: HttpRequest, asked: SurveyRequest) -> Status[dict[str, Any]]:
    job = start_survey(find_run(asked.run), storable(asked.question), asked.sample, user_of(request))
    return Status(201, _described(request, job))


@router.get("/surveys/{int:job_id}", response=Job)
def get_survey(request: HttpRequest, job_id: int) -> dict[str, Any]:
    return _described(request, _find("survey", job_id))


@router.post("/surveys/{int:job_id}/stop", response=Job)
def stop_survey(request: HttpRequest, job_id: int) -> dict[str, Any]:
    return _stop(request, "survey", job_id)


@router.get("/runs/{int:run_id}/marks", response=Page[Mark])
def list_marks(request: HttpRequest, run_id: int, query: Query[Paging]) -> dict[str, Any]:
    run = find_run(run_id)
    marks = read_marks(run.path)
    rows = run.rollouts.filter(step__in={each.step for each in marks}).values(
        "step", "group", "sample", "text"
    )
    current = sorted(marks.keys() & map(Marked.of, rows.iterator()))
    shown, cursor = cut(query, current, len(current))
    items = [{"step": m.step, "group": m.group, "sample": m.sample, "right": marks[m]} for m in shown]
    return page(request, query, items, len(current), cursor)


@router.post("/runs/{int:run_id}/marks", response=Mark)
def mark_rollout(request: HttpRequest, run_id: int, mark: Mark) -> Mark:
    run = find_run(run_id)
    if not (row := run.rollouts.filter(**mark.model_dump(exclude={"right"})).values().first()):
        raise Refusal("not_found", "The run has no such rollout.", "Take one from the list of its rollouts.")
    save_mark(run.path, Marked.of(row), mark.right)
    return mark


def _find(kind: str, job_id: int) -> models.Job:
    if not (job := models.Job.objects.filter(pk=min(job_id, _LARGEST), kind=kind).first()):
        raise Refusal("not_found", f"There is no {kind} {job_id}.", "Take the id that starting it gave.")
    return job


def _stop(request: HttpRequest, kind: str, job_id: int) -> dict[str, Any]:
    require(user_of(request), "change", job := _find(kind, job_id))
    cancel(job)
    return _described(request, _find(kind, job_id))


def _described(request: HttpRequest, job: models.Job) -> dict[str, Any]:
    route = "rescored" if job.kind == "rescore" else "surveyed"
    url = request.build_absolute_uri(reverse(route, args=[job.run_id, job.pk]))
    return vars(job) | {"run": job.run_id, "url": url}
