"""Listing, checking, launching and changing runs."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal, Self

from django.http import HttpRequest, QueryDict
from ninja import Query, Router, Status
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

from rlcore.config import RECIPES, RunConfig, parse_toml, validate
from rlcore.config.files import read_config
from rlcore.config.imported import known_settings
from rlcore.config.overrides import apply_overrides, parse_value
from rlcore.errors import ConfigError, UserError, suggest
from rlcore.kinds import KINDS
from rlcore.rundir.events import storable
from webapp.accounts.confinement import confine
from webapp.api.errors import Refusal, causes, config_findings, fixes, invalid_config
from webapp.api.guards import find_run, user_of
from webapp.api.paging import Page, Paging, Text, cut, page
from webapp.api.records import Finding, Progress, Verdict
from webapp.launch.grid import Variant
from webapp.launch.preflight import preflight
from webapp.launch.starting import LONGEST_NAME, objections, start
from webapp.pages.compare.editing import AboutForm
from webapp.pages.compare.listing import matching
from webapp.pages.run.summaries import header, notices_of
from webapp.runs import models
from webapp.scheduler import extending, resuming
from webapp.scheduler.queue import request_pause, request_stop

_EXAMPLE: dict[str, Any] = {"examples": [{"recipe": "quickstart", "overrides": ["steps=4"]}]}
router = Router(tags=["Runs"])


class Run(BaseModel):
    """A run, as it is listed."""

    id: int
    name: str
    url: str = Field(description="Its page.")
    owner: str | None
    kind: str = Field(description=f"One of: {', '.join(KINDS)}, or imported for another trainer's.")
    model: str
    status: str = Field(description="queued, running, paused, finished, stopped or failed.")
    reason: str = Field(description="Why it failed, was stopped or was not extended, if that is known.")
    stop_requested: bool
    pause_requested: bool
    step: int = Field(description="The last one done.")
    steps: int
    verdict: Verdict | None = Field(description="On the held-out problems, at its latest evaluation.")
    tags: list[str]
    archived: bool
    imported: bool = Field(description="Whether it is trained outside the dashboard.")
    parent: int | None = Field(description="The run whose weights it starts from.")
    parent_step: int | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class RunDetail(Run):
    """A run with its progress and config."""

    notes: str
    worker: str
    silent: bool = Field(description="Whether it should be running, but has not been heard from.")
    position: int | None = Field(description="Its place in the queue, from 1.")
    waiting: str | None = Field(description="Why it has not started.")
    progress: Progress | None
    seconds: float | None = Field(description="How long it ran, once it has ended.")
    seconds_left: float | None
    notices: list[str]
    last_checkpoint_bytes: int | None = Field(
        description="What a finished run keeps, to be extended exactly."
    )
    log_tail: str = Field(description="The end of the training process's output.")
    config: dict[str, Any] = Field(description="With its defaults written out. It can be launched as it is.")


class RunQuery(Paging):
    """The filters of the list of runs."""

    q: Text = Field("", description="Words in the name, tags, notes, model or sources.")
    status: Text = ""
    tag: Text = ""
    owner: Text = Field("", description="A user name.")
    archived: Literal["no", "only", "all"] = "no"


class Edit(BaseModel):
    """Changes to a run. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"tags": ["baseline"]}]})
    name: str | None = None
    tags: list[str] | None = None
    notes: str | None = None
    archived: bool | None = None


class Resumption(BaseModel):
    """Settings to change on resuming."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"overrides": []}]})
    overrides: list[str] = Field([], description="As `--set` takes them, for what may change on resuming.")


class Extension(Resumption):
    """A run's new length, and any settings to change as on resuming."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"steps": 200}]})
    steps: int = Field(description="The new total, which must be larger.")


@router.get("/runs", response=Page[Run])
def list_runs(request: HttpRequest, query: Query[RunQuery]) -> dict[str, Any]:
    """Newest first."""
    if query.status and query.status not in (known := models.Run.Status.values):
        raise Refusal("invalid_request", f"There is no status {query.status}.", suggest(query.status, known))
    filters = QueryDict(mutable=True)
    filters.update(query.model_dump(include={"q", "status", "tag", "archived"}))
    ids = matching(filters)
    if query.owner:
        own = set(models.Run.objects.filter(owner__username=query.owner).values_list("pk", flat=True))
        ids = [pk for pk in ids if pk in own]
    # By id and not by place, so that a run that is launched meanwhile repeats none.
    remaining = [pk for pk in ids if not query.cursor or pk < query.cursor]
    shown = remaining[: query.limit]
    runs = models.Run.objects.filter(pk__in=shown).select_related("owner").defer("log_tail").order_by("-pk")
    items = [_summary(request, run) for run in runs]
    return page(request, query, items, len(ids), shown[-1] if len(remaining) > len(shown) else None)


@router.get("/runs/{int:run_id}", response=RunDetail)
def get_run(request: HttpRequest, run_id: int) -> dict[str, Any]:
    run = find_run(run_id)
    shown = header(run)
    return _summary(request, run) | {
        **{name: getattr(run, name) for name in ("notes", "worker", "silent", "position", "progress")},
        "waiting": shown["turn"] and shown["turn"].reason,
        "seconds": run.seconds,
        "seconds_left": shown["seconds_left"],
        "notices": notices_of(run),
        "last_checkpoint_bytes": shown["last_checkpoint"] and shown["last_checkpoint"].bytes,
        "log_tail": run.log_tail,
        "config": known_settings(run.config),
    }


@router.patch("/runs/{int:run_id}", response=RunDetail)
def edit_run(request: HttpRequest, run_id: int, edit: Edit) -> dict[str, Any]:
    """Rename, tag, annotate or archive it."""
    run, given = find_run(run_id), storable(edit.model_dump(exclude_none=True))
    if any("," in tag for tag in given.get("tags", [])):
        raise Refusal(
            "invalid_request", "tags: A tag cannot hold a comma.", "Give each as an item of its own."
        )
    form = AboutForm({"name": run.name} | given | {"tags": ",".join(given.get("tags", []))})
    if not form.is_valid():
        name, messages = next(iter(form.errors.items()))
        raise UserError(str(messages[0]), name)
    changes = {name: form.cleaned_data.get(name, value) for name, value in given.items()}
    models.Run.objects.filter(pk=run_id).update(**changes)
    return get_run(request, run_id)


@router.post("/runs/{int:run_id}/stop", response=RunDetail)
def stop_run(request: HttpRequest, run_id: int, now: bool = False) -> dict[str, Any]:
    """A running run has `stop_requested` while it saves a checkpoint, which `now` does not wait for."""
    if find_run(run_id).external_path:
        raise Refusal("conflict", "It is trained outside the dashboard.", "Stop it where it runs.")
    return _act(request, run_id, lambda run: request_stop(run, now))


@router.post("/runs/{int:run_id}/pause", response=RunDetail)
def pause_run(request: HttpRequest, run_id: int) -> dict[str, Any]:
    """It finishes its step, saves a checkpoint and frees its devices."""
    return _act(request, run_id, request_pause)


@router.post("/runs/{int:run_id}/resume", response=RunDetail)
def resume_run(request: HttpRequest, run_id: int, resumption: Resumption | None = None) -> dict[str, Any]:
    """Queue a paused, stopped or failed run again."""
    changes = _changes(resumption)
    return _act(request, run_id, lambda run: resuming.resume_run(run, changes))


@router.post("/runs/{int:run_id}/extend", response=RunDetail)
def extend_run(request: HttpRequest, run_id: int, extension: Extension) -> dict[str, Any]:
    """Give a run that is not running more steps, and queue it."""
    changes = _changes(extension)
    return _act(request, run_id, lambda run: extending.extend_run(run, extension.steps, changes))


@router.delete("/runs/{int:run_id}/checkpoint", response=RunDetail)
def free_checkpoint(request: HttpRequest, run_id: int) -> dict[str, Any]:
    """Free a finished run's last checkpoint. An extension then has a fresh optimizer."""
    return _act(request, run_id, extending.free_checkpoint)


def _changes(resumption: Resumption | None) -> dict[str, Any]:
    pairs = [override.partition("=") for override in (storable(resumption.overrides) if resumption else ())]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise UserError("One of them is not a setting. Write key=value, as in hardware.gpus=2.", "overrides")
    return {key.strip(): parse_value(value) for key, _, value in pairs}


def _act(request: HttpRequest, run_id: int, action: Callable[[models.Run], object]) -> dict[str, Any]:
    try:
        action(find_run(run_id))
    except UserError as error:
        if error.key or isinstance(error, ConfigError):
            raise invalid_config(error) from None
        raise Refusal.of("conflict", error, "Look at its status first.") from None
    return get_run(request, run_id)


def _summary(request: HttpRequest, run: models.Run) -> dict[str, Any]:
    config, evaluation = run.config, run.evaluation or {}
    verdict = evaluation.get("verdict")
    return vars(run) | {
        "url": request.build_absolute_uri(run.get_absolute_url()),
        "owner": run.owner and run.owner.get_username(),
        "kind": config.kind,
        "model": config.model.name,
        "steps": config.steps,
        "verdict": verdict
        and verdict | {"step": evaluation["step"], "final": evaluation["step"] == config.steps},
        "imported": bool(run.external_path),
        "parent": run.parent_id,
    }


class Settings(BaseModel):
    """A config, as exactly one of `recipe`, `toml` and `config`. A path in it is one on the server."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=_EXAMPLE)
    recipe: str | None = Field(None, description="A name from /api/recipes.")
    toml: str | None = Field(None, description="The text of a config file.")
    # Checked once the overrides are in, and then with the messages that the form gives.
    config: SkipValidation[RunConfig] | None = Field(None, description="The same tables, as JSON.")
    overrides: list[str] = Field([], max_length=1000, description="key=value, as `--set` takes them.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.recipe, self.toml, self.config].count(None) != 2:
            raise ValueError("Give exactly one of recipe, toml and config")
        if not isinstance(self.config, dict | None):
            raise ValueError("config must be an object. Send a file's text as toml")
        return self

    def checked(self, user: Any) -> RunConfig:
        data: Any = self.config
        if self.toml is not None:
            data = parse_toml(storable(self.toml).encode(), "toml")
        elif self.recipe is not None:
            if self.recipe not in RECIPES:  # anything else would be read as a file's path
                raise UserError(
                    f"There is no recipe named {self.recipe[:80]}. {suggest(self.recipe, RECIPES)}"
                )
            data = read_config(self.recipe)
        apply_overrides(data, self.overrides)
        confine(config := validate(storable(data)), user)
        return config


class Launch(Settings):
    """A config to queue."""

    name: str = Field("", max_length=LONGEST_NAME, description="By default, the recipe's or the tasks'.")
    force: bool = Field(False, description="Start although preflight finds errors.")


class Findings(BaseModel):
    """What preflight found."""

    findings: list[Finding]


class Launched(RunDetail):
    """A run that has just been queued."""

    findings: list[Finding] = Field(description="Preflight's warnings, or the errors that were overridden.")


class Recipe(BaseModel):
    """A built-in config."""

    name: str
    title: str
    summary: str
    toml: str


@router.post("/runs", response={201: Launched})
def launch_run(request: HttpRequest, launch: Launch) -> Status[dict[str, Any]]:
    """Check a config with preflight, and queue it."""
    try:
        config = launch.checked(user_of(request))
    except UserError as error:
        raise invalid_config(error) from None
    variants = [Variant(config, "")]
    against = [finding for each in objections(variants) for finding in each.findings]
    if any(finding.fatal for finding in against):
        raise Refusal("cannot_start", causes(against), fixes(against), against)
    if against and not launch.force:
        fix = f"{fixes(against)} To start anyway, send force: true."
        raise Refusal("preflight_failed", causes(against), fix, against)
    findings = against or preflight(config)["findings"]  # which has just been cached
    name = storable(" ".join(launch.name.split())) or (RECIPES[launch.recipe].title if launch.recipe else "")
    [run] = start(name, variants, user_of(request))
    return Status(201, get_run(request, run.pk) | {"findings": list(map(asdict, findings))})


@router.post("/check", response=Findings)
def check_config(request: HttpRequest, settings: Settings) -> dict[str, Any]:
    """Preflight alone, for the workers' machines. It answers as `rollscope check --json` does."""
    try:
        findings = preflight(settings.checked(user_of(request)))["findings"]
    except UserError as error:
        findings = config_findings(error)
    return {"findings": storable(list(map(asdict, findings)))}


@router.get("/recipes", response=Page[Recipe])
def list_recipes(request: HttpRequest, query: Query[Paging]) -> dict[str, Any]:
    recipes, cursor = cut(query, list(RECIPES.values()), len(RECIPES))
    items = [asdict(recipe) | {"toml": recipe.read().decode()} for recipe in recipes]
    return page(request, query, items, len(RECIPES), cursor)
