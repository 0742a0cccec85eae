"""Who may open a WebSocket, and for how long."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from channels.auth import AuthMiddlewareStack, get_user
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db import Error
from django.http.request import split_domain_port, validate_host

from webapp.accounts.access import allows

Application = Callable[[dict[str, Any], Any, Any], Coroutine[Any, Any, None]]
RECHECK_SECONDS = 3.0
SIGNED_OUT = 4401  # the code that such a socket is closed with

_verdicts: dict[str, bool] = {}  # by session, for a moment, as one person may have many tabs


def signed_in_only(application: Application) -> Application:
    async def guard(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if not (allows(scope["user"], "view") and _is_our_origin(dict(scope["headers"]))):
            await WebsocketDenier.as_asgi()(scope, receive, send)
            return
        serving = asyncio.create_task(application(scope, receive, send))
        try:
            while not (await asyncio.wait([serving], timeout=RECHECK_SECONDS))[0]:
                if not await _is_still_allowed(scope["session"].session_key) and serving.cancel():
                    with suppress(OSError, RuntimeError):  # it has just closed
                        await send({"type": "websocket.close", "code": SIGNED_OUT})
                    return
            await serving
        finally:
            serving.cancel()

    return AuthMiddlewareStack(guard)


async def _is_still_allowed(key: str) -> bool:
    """Asks the database, since the sign-out may have gone to another process."""
    if key not in _verdicts:
        try:
            user = await get_user({"session": SessionStore(key)})
        except Error:  # nothing can be read for it either, until the database is back
            return True
        _verdicts[key] = allows(user, "view")
        asyncio.get_running_loop().call_later(RECHECK_SECONDS / 2, _verdicts.pop, key, None)
    return _verdicts[key]


def _is_our_origin(headers: dict[bytes, bytes]) -> bool:
    # Channels' own check ignores the port, yet any page on another port of this host gets our cookie.
    origin, host = (headers.get(name, b"").decode("latin-1") for name in (b"origin", b"host"))
    if settings.PUBLIC_URL and origin == settings.PUBLIC_URL:
        return True
    if settings.SESSION_COOKIE_SECURE or not validate_host(
        split_domain_port(host)[0], settings.ALLOWED_HOSTS
    ):
        return False
    try:
        return bool(host) and urlsplit(origin).netloc == host
    except ValueError:
        return False
