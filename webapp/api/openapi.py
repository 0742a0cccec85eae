"""The API's description, and the page that shows it."""

from typing import Any

from ninja import NinjaAPI, Swagger
from ninja.openapi.schema import OpenAPISchema
from ninja.operation import Operation

from webapp.api.shapes import Failure

DESCRIPTION = (
    "Launch and follow the [dashboard's](/) runs, and read their results. "
    "Make a token on the [Account page](/account/) and send it "
    "as `Authorization: Bearer TOKEN`; on this page, being signed in is enough. Later releases add fields "
    "and values, and never rename or remove one."
)
_MODELS = "#/components/schemas/"


class LocalSwagger(Swagger):
    template = "api/docs.html"


class Described(NinjaAPI):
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
