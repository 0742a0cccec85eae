"""Puts the API together."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import path
from django.views.generic import RedirectView
from ninja import NinjaAPI, Router
from ninja.errors import HttpError, ValidationError

from webapp.api import datasets, errors, launching, results, server
from webapp.api.errors import SEE_DOCS, Refusal
from webapp.api.guards import Session, Token
from webapp.api.health import health
from webapp.api.openapi import DESCRIPTION, Described, LocalSwagger

View = Callable[..., HttpResponseBase]
elsewhere = Router()


@elsewhere.api_operation(["GET", "POST", "PUT", "PATCH", "DELETE"], "/{path:rest}", include_in_schema=False)
def unknown(request: HttpRequest, rest: str) -> None:
    fix = "Leave out the last slash." if rest.endswith("/") else SEE_DOCS
    raise Refusal("not_found", f"The API has nothing at {request.path[:200]}.", fix)


def _guarding_itself(view: View) -> View:
    """A stranger gets JSON from the guards, and not the sign-in page."""

    @login_not_required
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        response = view(request, **arguments)
        if response.status_code == 405:  # which django-ninja answers in plain text
            cause, allowed = f"{request.method} is not allowed here.", response["Allow"]
            response = Refusal("method_not_allowed", cause, f"Use {allowed}.").response()
            response["Allow"] = allowed
        return response

    return guarded


api: NinjaAPI = Described(
    title="Rollscope API",
    version=version("rollscope"),
    description=DESCRIPTION,
    urls_namespace="api",
    auth=[Token(), Session()],
    docs=LocalSwagger({"validatorUrl": None, "defaultModelsExpandDepth": 0}),
)
for kind in (Exception, Http404, HttpError, ValidationError):  # in place of each of its own handlers
    api.add_exception_handler(kind, errors.answer)  # type: ignore[arg-type]
for router in (launching.router, results.router, datasets.router, server.router, elsewhere):
    api.add_router("", router)

_routes, *_names = api.urls
for route in _routes:
    route.callback = _guarding_itself(route.callback)  # type: ignore[arg-type]

urlpatterns = [
    path("health/", health, name="health"),
    path("api/", login_not_required(RedirectView.as_view(pattern_name="api:openapi-view"))),
    path("api/", (_routes, *_names)),  # type: ignore[arg-type]
]
