"""Who is asking, and what there is to train on."""

from datetime import datetime
from typing import Any

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel, Field

from webapp.accounts.roles import role_of
from webapp.api.guards import user_of
from webapp.api.paging import Page, Paging, cut, page
from webapp.scheduler.roster import roster

router = Router(tags=["Server"])


class Me(BaseModel):
    """The account that is asking."""

    username: str
    role: str = Field(description="viewer, member or administrator.")


class Gpu(BaseModel):
    """One of a worker's GPUs."""

    index: int
    uuid: str
    name: str
    memory: int | None = Field(description="In bytes.")
    used: int | None
    run: int | None = Field(description="The run that has it.")


class Worker(BaseModel):
    """A process that trains runs and does short jobs."""

    name: str
    alive: bool
    seen_at: datetime
    gpus: list[Gpu]
    runs: list[int] = Field(description="Those that it is training.")


@router.get("/me", response=Me)
def who_am_i(request: HttpRequest) -> dict[str, Any]:
    user = user_of(request)
    return {"username": user.get_username(), "role": str(role_of(user))}


@router.get("/workers", response=Page[Worker])
def list_workers(request: HttpRequest, query: Query[Paging]) -> dict[str, Any]:
    """Those that are alive, and those that fell silent a short while ago."""
    workers = roster()["workers"]
    shown, cursor = cut(query, workers, len(workers))
    items = [
        {
            "name": each["worker"].name,
            "alive": each["silent_for"] is None,
            "seen_at": each["worker"].seen_at,
            "gpus": [gpu | {"run": gpu["run"].pk if "run" in gpu else None} for gpu in each["gpus"]],
            "runs": [run.pk for run, _ in each["runs"]],
        }
        for each in shown
    ]
    return page(request, query, items, len(workers), cursor)
