"""The ASGI application: pages over HTTP, and each run's live feed over a WebSocket."""

import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path, re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
pages = get_asgi_application()  # sets Django up, which the imports below need

from channels.security.websocket import WebsocketDenier  # noqa: E402

from webapp.accounts.sockets import signed_in_only  # noqa: E402
from webapp.datasets.limits import limit_bodies  # noqa: E402
from webapp.live.consumers import RunConsumer  # noqa: E402

sockets = URLRouter(
    [path("ws/runs/<int:pk>/", RunConsumer.as_asgi()), re_path("", WebsocketDenier.as_asgi())]
)
application = ProtocolTypeRouter({"http": limit_bodies(pages), "websocket": signed_in_only(sockets)})
