"""Refuses an oversize request before Django, which reads a whole body to disk before it looks at it."""

import json
from collections.abc import Awaitable, Callable
from io import BytesIO
from typing import Any

from channels.db import database_sync_to_async
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.core.handlers.asgi import ASGIRequest
from django.urls import reverse

from rlcore.datasets.source import MAX_FILE_BYTES
from webapp.accounts.access import allows
from webapp.accounts.tokens import user_of_token

Application = Callable[[Any, Any, Any], Awaitable[None]]
TOO_LARGE = "The file is over the limit of 2 GB. Upload a part of it."
_NOT_A_MEMBER = "Only a member can upload a file. Sign in as one, or check the token."
_FORM_BYTES = 16_000_000


def limit_bodies(application: Application) -> Application:
    async def limited(scope: Any, receive: Any, send: Any) -> None:
        limit, message = _FORM_BYTES, "The request is over the limit of 16 MB. Send less."
        if scope["method"] == "POST" and scope["path"] in (reverse("dataset-upload"), "/api/datasets"):
            # With room for the form around the file.
            large = (MAX_FILE_BYTES + 100_000, TOO_LARGE)
            limit, message = large if await _may_upload(scope) else (limit, _NOT_A_MEMBER)
        stated = dict(scope["headers"]).get(b"content-length", b"")
        size = 0

        async def counted() -> Any:  # a chunked body states no length
            nonlocal size
            event = await receive()
            size += len(event.get("body", b""))
            return event if size <= limit else {"type": "http.disconnect"}

        if stated.isdigit() and int(stated) > limit:
            size = int(stated)
        else:
            await application(scope, counted, send)
        if size > limit:
            kind = b"text/plain; charset=utf-8"
            if scope["path"].startswith("/api/"):
                kind, message = b"application/json", _as_api_error(message)
            headers = [(b"content-type", kind), (b"connection", b"close")]
            await send({"type": "http.response.start", "status": 413, "headers": headers})
            await send({"type": "http.response.body", "body": message.encode()})

    return limited


@database_sync_to_async
def _may_upload(scope: Any) -> bool:
    request = ASGIRequest(scope, BytesIO())
    kind, _, token = request.headers.get("Authorization", "").partition(" ")
    if kind.lower() == "bearer":
        return allows(user_of_token(token.strip()), "create")
    request.session = SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    return allows(get_user(request), "create")


def _as_api_error(message: str) -> str:
    cause, _, fix = message.partition(". ")
    return json.dumps({"error": {"code": "too_large", "message": f"{cause}.", "fix": fix, "findings": []}})
