"""The API's refusals, which have one shape: a code for programs, and the cause and the fix for people."""

import logging
from collections.abc import Iterable
from dataclasses import asdict

from django.core.exceptions import PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, JsonResponse
from django.http.multipartparser import MultiPartParserError
from ninja.errors import HttpError, ValidationError

from rlcore.errors import ConfigError, UserError
from rlcore.preflight.findings import Finding, from_error
from rlcore.rundir.events import storable

STATUSES = {
    "bad_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "too_large": 413,
    "invalid_request": 422,
    "invalid_config": 422,
    "preflight_failed": 422,
    "cannot_start": 422,
    "server_error": 500,
    "unavailable": 503,
}
SEE_DOCS = "See /api/docs for what each operation takes."
logger = logging.getLogger("django.request")


class Refusal(Exception):
    """An error that the API answers with. Its code decides the HTTP status."""

    def __init__(self, code: str, message: str, fix: str, findings: Iterable[Finding] = ()) -> None:
        super().__init__(f"{message} {fix}")
        self.code, self.message, self.fix, self.findings = code, message, fix, list(findings)

    @classmethod
    def of(cls, code: str, error: Exception, otherwise: str = SEE_DOCS) -> "Refusal":
        """Of an error whose last sentence is its fix, if it has several."""
        split = from_error(UserError(text := str(error)), code)
        return cls(code, split.message, otherwise if split.message == text else split.fix)

    def response(self) -> JsonResponse:
        error = {"code": self.code, "message": self.message, "fix": self.fix}
        return JsonResponse(
            {"error": storable(error | {"findings": list(map(asdict, self.findings))})},
            status=STATUSES[self.code],
            headers={"WWW-Authenticate": "Bearer"} if self.code == "unauthenticated" else None,
        )


def answer(request: HttpRequest, error: Exception) -> JsonResponse:
    return _refusal(request, error).response()


def config_findings(error: UserError) -> list[Finding]:
    errors = error.errors if isinstance(error, ConfigError) else [error]
    return [from_error(each, "invalid_config") for each in errors]


def invalid_config(error: UserError) -> Refusal:
    findings = config_findings(error)
    return Refusal("invalid_config", causes(findings), fixes(findings), findings)


def causes(findings: list[Finding]) -> str:
    return " ".join(f"{each.key}: {each.message}" if each.key else each.message for each in findings)


def fixes(findings: list[Finding]) -> str:
    return " ".join(dict.fromkeys(each.fix for each in findings))


def _refusal(request: HttpRequest, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case PermissionDenied():
            return Refusal.of("forbidden", error, "Ask an administrator.")
        case ConfigError():
            return invalid_config(error)
        case UserError():
            return Refusal.of("invalid_request", error)
        case ValidationError():
            faults = [
                f"{_place(each['loc'])}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors
            ]
            return Refusal("invalid_request", "; ".join(faults[:10]).rstrip(".") + ".", SEE_DOCS)
        case RequestDataTooBig() | HttpError(__cause__=RequestDataTooBig()):
            return Refusal("too_large", "The body is too large.", "Upload data to /api/datasets instead.")
        case HttpError() | MultiPartParserError() | SuspiciousOperation() | RecursionError():
            fix = "Send one JSON object, or for an upload multipart/form-data."
            return Refusal("bad_request", "The body cannot be read.", fix)
    logger.error("The API failed at %s %r.", request.method, request.path, exc_info=error)
    if isinstance(error, OperationalError | InterfaceError):
        return Refusal("unavailable", "The dashboard's database is not answering.", "Try again shortly.")
    return Refusal(
        "server_error", "The dashboard failed.", "Its log says why: show that to an administrator."
    )


def _place(location: tuple[str | int, ...]) -> str:
    """Without the name that the function gives its body."""
    kind, *path = location
    return ".".join(map(str, path[1:] if kind == "body" else path)) or str(kind)
