"""Checking a config and launching it, as the form does."""

from dataclasses import asdict
from typing import Any, Self

from django.http import HttpRequest
from ninja import Query, Status
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, model_validator

from rlcore.config import RECIPES, RunConfig, parse_toml, validate
from rlcore.config.files import read_config
from rlcore.config.overrides import apply_overrides
from rlcore.errors import UserError, suggest
from rlcore.rundir.events import storable
from webapp.accounts.confinement import confine
from webapp.api.errors import Refusal, causes, config_findings, fixes, invalid_config
from webapp.api.guards import user_of
from webapp.api.paging import Page, Paging, cut, page
from webapp.api.runs import RunDetail, get_run, router  # the methods of one path must share a router
from webapp.api.shapes import Finding
from webapp.launch.grid import Variant
from webapp.launch.preflight import preflight
from webapp.launch.starting import LONGEST_NAME, objections, start

_EXAMPLE: dict[str, Any] = {"examples": [{"recipe": "quickstart", "overrides": ["steps=4"]}]}


class Settings(BaseModel):
    """Exactly one of `recipe`, `toml` and `config`. A path in it is one on the server."""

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
    name: str = Field("", max_length=LONGEST_NAME, description="By default, the recipe's or the tasks'.")
    force: bool = Field(False, description="Start although preflight finds errors.")


class Findings(BaseModel):
    findings: list[Finding]


class Launched(RunDetail):
    findings: list[Finding] = Field(description="Preflight's warnings, or the errors that were overridden.")


class Recipe(BaseModel):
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
