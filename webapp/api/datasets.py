"""The library of datasets, and the imports that fill it."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from django.http import HttpRequest
from ninja import File, Form, Query, Router, Status, UploadedFile
from pydantic import BaseModel, ConfigDict, Field

from rlcore.datasets import library
from rlcore.datasets.source import CHOICES, read_choices
from rlcore.errors import UserError
from rlcore.rundir.events import storable
from webapp.accounts.access import require
from webapp.api.errors import Refusal
from webapp.api.guards import user_of
from webapp.api.paging import Page, Paging, Text, cut, page
from webapp.api.records import Progress
from webapp.datasets import deleting
from webapp.datasets.imports import hub_request, keep_upload
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit

router = Router(tags=["Datasets"])


class Skipped(BaseModel):
    """The rows that were skipped for one reason."""

    text: str = Field(description="Why.")
    count: int
    lines: list[int] = Field(description="The first few.")


class HowRead(BaseModel):
    """How a file was read. Each field is null where the format has no such thing."""

    encoding: str | None = None
    sheet: str | None = None
    sheets: list[str] = Field([], description="All that hold rows.")
    header_row: int | None = Field(None, description="Counted from 1.")
    decimal: str | None = Field(None, description="comma, if numbers were read with one.")


class Dataset(BaseModel):
    """One version of a dataset in the library."""

    name: str
    version: int
    source: str = Field(description="What a config calls this version.")
    created_at: datetime
    holds: str = Field(description="problems, pairs or demonstrations.")
    rows: int
    skipped: int
    reasons: list[Skipped]
    format: str
    reading: HowRead
    columns: list[str]
    prompt_column: str
    shown_columns: list[str] = Field(description="All that reach the prompt.")
    prompt_format: str | None
    reference_column: str | None
    first_option: int | None = Field(description="As it was given.")
    verifier: str = Field(description="The one that suits it, or per_row.")
    sha256: str = Field(description="Of the canonical rows.")
    file_sha256: str | None = Field(description="Of the file that they were read from.")


class Row(BaseModel):
    """A canonical row.

    A problem has a `reference`, and perhaps `prefill` and `extra`. A pair has `chosen` and `rejected`.
    """

    model_config = ConfigDict(extra="allow")
    messages: list[dict[str, Any]]


class Reading(BaseModel):
    """What to import, and how to read it."""

    name: Text = Field("", description="In the library. By default, the file's or the hub's.")
    hub_id: Text = Field("", description="owner/name, in place of a file.")
    retry: int | None = Field(None, description="A failed import's id, in place of sending its file again.")
    subset: Text = Field("", description="A hub dataset's config.")
    split: Text = ""
    sheet: Text = Field("", description="A workbook's. Needed when several hold rows.")
    header_row: Text = Field("", description="Of a spreadsheet, counted from 1. Detected when left out.")
    encoding: Text = Field("", description="Of a text file, such as cp1250. Detected when left out.")
    decimal: Text = Field("", description="point or comma. Detected when left out.")
    prompt_format: Text = Field("", description="Builds the prompt from columns, each named in braces.")
    first_option: Text = Field("", description="0 or 1, for multiple choice whose answers are numbers.")
    prompt_column: Text = Field("", description="Each column is detected when left out.")
    reference_column: Text = ""
    chosen_column: Text = ""
    rejected_column: Text = ""


class Import(BaseModel):
    """The job that reads a dataset into the library."""

    id: int
    name: str
    status: str = Field(description="queued, running, finished or failed.")
    unattended: bool = Field(description="Whether it waits because no worker is alive.")
    progress: Progress | None
    reason: str = Field(description="Why it failed.")
    columns: list[str] = Field(description="Those to choose from, if it failed for lack of that choice.")
    setting: str | None = Field(description="The field to send too, if it failed for lack of that one.")
    options: list[str] = Field(description="The values that this field can take.")
    reading: HowRead | None = Field(description="How the file was read, if it failed for lack of a choice.")
    dataset: Dataset | None = Field(
        description="Once it has finished, unless it has been deleted. The same rows make no new version."
    )


class Deleted(BaseModel):
    """What deleting a dataset did."""

    deleted: list[str] = Field(description="The sources of the versions that are gone.")
    cannot_resume: list[int] = Field(description="The ids of the unfinished runs that needed them.")


class DatasetQuery(Paging):
    """The filter of the list of datasets."""

    name: Text = Field("", description="Only the versions of this one.")


@router.get("/datasets", response=Page[Dataset])
def list_datasets(request: HttpRequest, query: Query[DatasetQuery]) -> dict[str, Any]:
    """Every version, newest first."""
    versions = [each for each in library.versions() if query.name.lower() in ("", each.name)]
    shown, cursor = cut(query, versions, len(versions))
    return page(request, query, list(map(_described, shown)), len(versions), cursor)


@router.post("/datasets", response={202: Import})
def import_dataset(
    request: HttpRequest, reading: Form[Reading], file: File[UploadedFile | None] = None
) -> Status[dict[str, Any]]:
    """A worker reads the file or the hub's dataset into the library. Follow that at /api/imports/{id}."""
    user = user_of(request)
    if sum(map(bool, (file, reading.hub_id, reading.retry))) != 1:
        raise UserError("It takes a file, a hub_id or an import to retry. Send one, as multipart/form-data.")
    read_choices(reading.model_dump())  # a typing mistake is answered now, and keeps no upload
    if file:
        what = keep_upload(file, reading.name, user)
    elif reading.retry:
        require(user, "change", earlier := _import(reading.retry))
        what = earlier.request | ({"name": library.check_name(reading.name)} if reading.name else {})
        require(user, "change", what["name"])
    else:
        what = hub_request(reading.hub_id, reading.split, reading.name)
        require(user, "change", what["name"])
    choices = {key: getattr(reading, key).strip() for key in CHOICES if key in request.POST}
    job = submit("import", what | choices, user)
    return Status(202, get_import(request, job.pk))


@router.get("/datasets/{str:name}", response=Dataset)
def get_dataset(request: HttpRequest, name: str) -> dict[str, Any]:
    """NAME is its latest version, and NAME@2 its second."""
    return _described(_find(name))


@router.delete("/datasets/{str:name}", response=Deleted)
def delete_dataset(request: HttpRequest, name: str, confirm: bool = False) -> dict[str, Any]:
    """NAME deletes every version, and NAME@2 its second.

    It is refused while a queued or running run needs one. If unfinished runs could then not resume, the
    refusal names them, and `confirm=true` goes ahead.
    """
    dataset, at, number = name.removeprefix(library.PREFIX).lower().partition("@")
    require(user := user_of(request), "delete", dataset)
    wanted = [each for each in library.numbers(dataset) if not at or str(each) == number]
    deletion = deleting.plan(dataset, wanted or [_find(name).version], user)  # which says why there is none
    if deletion.stranded and not (confirm or deletion.blocking):
        cause = f"Without {name}, {deleting.listed(deletion.stranded)} could never resume."
        raise Refusal("conflict", cause, "To delete it all the same, add ?confirm=true.")
    try:
        deletion.carry_out()
    except UserError as error:
        raise Refusal.of("conflict", error) from None
    return {"deleted": deletion.sources, "cannot_resume": [run.pk for run in deletion.stranded]}


@router.get("/datasets/{str:name}/rows", response=Page[Row])
def list_rows(request: HttpRequest, name: str, query: Query[Paging]) -> dict[str, Any]:
    dataset = _find(name).open()
    indices, cursor = cut(query, range(dataset.size), dataset.size)
    return page(request, query, storable(list(map(dataset.row, indices))), dataset.size, cursor)


@router.get("/imports/{int:import_id}", response=Import)
def get_import(request: HttpRequest, import_id: int) -> dict[str, Any]:
    job = _import(import_id)
    result = job.result or {}
    saved = "version" in result and result["version"] in library.numbers(result["name"])
    return {
        "id": job.pk,
        "name": job.request["name"],
        "status": Job.Status.FAILED if "problem" in result else job.status,
        "unattended": job.unattended,
        "progress": job.progress if job.active else None,
        "reason": result.get("problem", job.error),
        "columns": [name for name, _ in result.get("columns", [])],
        "setting": result.get("setting"),
        "options": result.get("options", []),
        "reading": result.get("reading"),
        "dataset": _described(_find(f"{result['name']}@{result['version']}")) if saved else None,
    }


def _import(import_id: int) -> Job:
    if not (job := Job.objects.filter(pk=import_id, kind="import").first()):
        raise Refusal(
            "not_found", f"There is no import {import_id}.", "Use the id that the upload was given."
        )
    return job


def _find(name: str) -> library.Version:
    try:
        return library.find(name)
    except UserError as error:
        raise Refusal.of("not_found", error) from None


def _described(version: library.Version) -> dict[str, Any]:
    own = {"name": version.name, "version": version.version, "source": version.source}
    given = {"prompt_format": version.read_as.prompt_format, "first_option": version.read_as.first_option}
    return (
        storable(asdict(version.summary) | given)
        | own
        | {"created_at": version.created, "verifier": version.summary.suits}
    )
