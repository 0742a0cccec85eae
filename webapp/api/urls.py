"""The API put together, with its OpenAPI description and the page that shows it."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import path
from django.views.generic import RedirectView
from ninja import NinjaAPI, Router, Swagger
from ninja.errors import HttpError, ValidationError
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from webapp.api import datasets, errors, rescores, results, runs, server
from webapp.api.errors import SEE_DOCS, Refusal
from webapp.api.guards import Session, Token
from webapp.api.health import health
from webapp.api.records import Failure

DESCRIPTION = (
    "Launch and follow the [dashboard's](/) runs, and read their results. "
    "Make a token on the [Account page](/account/) and send it "
    "as `Authorization: Bearer TOKEN`; on this page, being signed in is enough. Later releases add fields "
    "and values, and never rename or remove one."
)
_MODELS = "#/components/schemas/"


class LocalSwagger(Swagger):
    """Swagger UI, served without a CDN."""

    template = "api/docs.html"


class Described(NinjaAPI):
    """The API, with stable operation ids and with its refusals in its description."""

    def get_openapi_operation_id(self, operation: Operation) -> str:
        """Generated clients name their methods after it, so it must not depend on the module."""
        return operation.view_func.__name__

    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        schema = super().get_openapi_schema(**options)
        models, failure = (
            schema["components"]["schemas"],
            Failure.model_json_schema(ref_template=_MODELS + "{model}"),
        )
        models |= failure.pop("$defs") | {"Failure": failure}
        refused = {
            "description": "Refused",
            "content": {"application/json": {"schema": {"$ref": f"{_MODELS}Failure"}}},
        }
        for operations in schema["paths"].values():
            for operation in operations.values():
                operation["responses"]["default"] = refused
        for table in ("TaskConfig", "SetConfig"):  # each source adds keys of its own
            models[table]["additionalProperties"] = True
        return schema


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
for router in (runs.router, results.router, rescores.router, datasets.router, server.router, elsewhere):
    api.add_router("", router)

_routes, *_names = api.urls
for route in _routes:
    route.callback = _guarding_itself(route.callback)  # type: ignore[arg-type]

urlpatterns = [
    path("health/", health, name="health"),
    path("api/", login_not_required(RedirectView.as_view(pattern_name="api:openapi-view"))),
    path("api/", (_routes, *_names)),  # type: ignore[arg-type]
]
