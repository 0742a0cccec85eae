"""Queries, and lists that come a page at a time."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

from django.http import HttpRequest
from pydantic import BaseModel, Field

from rlcore.errors import suggest
from webapp.api.errors import Refusal

T = TypeVar("T")
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]  # PostgreSQL refuses NUL
Step = Annotated[int, Field(ge=0, le=10**9)]


class Query(BaseModel):
    """The parameters of an operation that refuses any others."""

    def refuse_others(self, request: HttpRequest) -> None:
        """A mistyped filter would otherwise pass for one that lets everything through."""
        known = [field.alias or name for name, field in type(self).model_fields.items()]
        for name in request.GET:
            if name not in known:
                raise Refusal("invalid_request", f"There is no parameter {name[:80]}.", suggest(name, known))


class Paging(Query):
    """The parameters that choose a page of a list."""

    limit: int = Field(100, ge=1, le=1000, description="The most items on a page.")
    cursor: int = Field(0, ge=0, le=2**62, description="Where a page starts. Take it from `next`.")


class Page(BaseModel, Generic[T]):
    """One page of a list."""

    items: list[T]
    count: int | None = Field(description="How many match, on all pages. Null for rollouts.")
    next: str | None = Field(description="The path and query of the next page. Null on the last.")


def page(
    request: HttpRequest, paging: Paging, items: Sequence[Any], count: int | None, cursor: int | None
) -> dict[str, Any]:
    paging.refuse_others(request)
    query = request.GET.copy()
    query["cursor"] = str(cursor)
    following = None if cursor is None else f"{request.path}?{query.urlencode()}"
    return {"items": items, "count": count, "next": following}


def cut(paging: Paging, rows: Any, count: int) -> tuple[list[Any], int | None]:
    """A page of a list or query set that grows only at its end, and the next page's cursor."""
    end = paging.cursor + paging.limit
    return list(rows[paging.cursor : end]), end if end < count else None
