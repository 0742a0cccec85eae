"""Who may open a WebSocket."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from channels.auth import AuthMiddlewareStack
from channels.security.websocket import WebsocketDenier

Application = Callable[[dict[str, Any], Any, Any], Awaitable[None]]


def signed_in_only(application: Application) -> Application:
    async def guard(scope: dict[str, Any], receive: Any, send: Any) -> None:
        allowed = scope["user"].is_authenticated and _same_origin(dict(scope["headers"]))
        await (application if allowed else WebsocketDenier.as_asgi())(scope, receive, send)

    return AuthMiddlewareStack(guard)


def _same_origin(headers: dict[bytes, bytes]) -> bool:
    # Channels' own check ignores the port, yet any page on another port of this host gets our cookie.
    try:
        return urlsplit(headers[b"origin"]).netloc == headers[b"host"]
    except (KeyError, ValueError):
        return False
