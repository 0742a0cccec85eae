"""Who is asking, and whether they may. It is settled before a body is parsed, for every operation alike."""

from typing import Any, cast

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest
from ninja.security import APIKeyCookie, HttpBearer
from ninja.utils import check_csrf

from webapp.accounts.access import require
from webapp.accounts.tokens import user_of_token
from webapp.api.errors import Refusal
from webapp.runs.models import Run

_GET_A_TOKEN = "Make a token on the dashboard's Account page, and send it as Authorization: Bearer TOKEN."


class Token(HttpBearer):
    """Admits a request by its bearer token."""

    openapi_description = "A personal token, from the Account page."

    def authenticate(self, request: HttpRequest, token: str) -> User:
        if not (user := user_of_token(token.strip())):  # and no cookie makes up for that
            raise Refusal("unauthenticated", "The token is unknown or has been revoked.", _GET_A_TOKEN)
        return _admit(request, user)


class Session(APIKeyCookie):
    """Admits a request by its browser's session."""

    openapi_description = "A signed-in browser. What changes anything also needs the header X-CSRFToken."
    param_name = settings.SESSION_COOKIE_NAME

    def __init__(self) -> None:
        super().__init__(csrf=False)  # checked below, so that a stranger is told of tokens and not of CSRF

    def authenticate(self, request: HttpRequest, key: str | None) -> User:
        if not request.user.is_authenticated:
            raise Refusal("unauthenticated", "The request has no token.", _GET_A_TOKEN)
        if check_csrf(request):
            raise Refusal(
                "forbidden", "The request failed the CSRF check.", "Send X-CSRFToken, or use a token."
            )
        return _admit(request, request.user)


def user_of(request: HttpRequest) -> User:
    return cast(Any, request).auth


def find_run(run_id: int) -> Run:
    if not (run := Run.existing().filter(pk=run_id).first()):
        raise Refusal("not_found", f"There is no run {run_id}.", "Take an id from the list of runs.")
    return run


def _admit(request: HttpRequest, user: User) -> User:
    run_id = request.resolver_match.kwargs.get("run_id") if request.resolver_match else None
    run = None if run_id is None else find_run(run_id)
    require(user, "view" if request.method == "GET" else "change" if run else "create", run)
    return user
