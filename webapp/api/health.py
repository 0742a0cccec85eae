"""Whether the dashboard's parts answer. Anybody may ask, so it names no host, version or error."""

import redis
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseFault
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from kombu import Connection

from webapp.runs.models import Worker

_PATIENCE_SECONDS = 2


@login_not_required
@require_safe
@never_cache
def health(request: HttpRequest) -> JsonResponse:
    """Only the database decides the status code: pages work without the rest, and workers start later."""
    try:
        database, workers = True, Worker.any_alive()
    except DatabaseFault:
        database, workers = False, False
    parts = {"database": database, "broker": _broker_answers(), "workers": workers}
    status = "ok" if all(parts.values()) else "degraded" if database else "down"
    return JsonResponse({"status": status, **parts}, status=200 if database else 503)


def _broker_answers() -> bool:
    try:
        if settings.REDIS_URL:
            patience = {"socket_connect_timeout": _PATIENCE_SECONDS, "socket_timeout": _PATIENCE_SECONDS}
            with redis.from_url(settings.REDIS_URL, **patience) as client:
                return bool(client.ping())
        with Connection(settings.BROKER_URL) as connection:
            connection.default_channel.queue_declare(settings.BROKER_QUEUE)  # connecting alone opens no file
            return True
    except Exception:  # each transport has its own
        return False
