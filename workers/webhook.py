"""Sends the webhook's notifications, in a thread that nothing waits for. Its address is a secret."""

import hashlib
import hmac
import logging
import os
import threading
from dataclasses import dataclass, field
from datetime import timedelta

import httpx2
from django.db import connection
from django.utils import timezone

from rlcore.system.connections import proxy_options
from webapp.api.models import Notification
from workers.news import note_news

_LOOK_SECONDS = 2.0
_TIMEOUT_SECONDS = 5.0
# The wait after each try but the last. The first outlasts a try, so no second worker sends it meanwhile.
_WAITS = [timedelta(seconds=seconds) for seconds in (30, 120, 600, 3600)]
_PASSING = (408, 429)  # the refusals that are worth another try
logger = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # below that, it logs each address


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    secret: str = field(default="", repr=False)

    def send_due(self) -> None:
        while due := Notification.objects.filter(due_at__lte=timezone.now()).order_by("pk").first():
            this = Notification.objects.filter(pk=due.pk)
            again = timezone.now() + _WAITS[due.tries] if due.tries < len(_WAITS) else None
            # The next try is booked before this one is made: that is the claim, and it survives a crash.
            if not this.filter(tries=due.tries).update(tries=due.tries + 1, due_at=again):
                continue
            problem, lasting = self._post(due.body.encode())
            if not problem or lasting:
                this.update(due_at=None)
            if problem:
                outlook = "It will be tried again." if again and not lasting else "This message is dropped."
                logger.warning("The webhook %s. %s Check ROLLSCOPE_WEBHOOK_URL.", problem, outlook)

    def _post(self, body: bytes) -> tuple[str, bool]:
        """What went wrong, if anything, and whether it would again."""
        headers = {"Content-Type": "application/json", "User-Agent": "Rollscope"}
        if self.secret:
            signature = hmac.new(self.secret.encode(), body, hashlib.sha256).hexdigest()
            headers["X-Rollscope-Signature"] = f"sha256={signature}"
        try:
            with httpx2.stream(
                "POST",
                self.url,
                content=body,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                **proxy_options(self.url),
            ) as reply:
                status = reply.status_code
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError):
            return "has no valid http:// or https:// address", True
        except httpx2.HTTPError as error:  # its message may hold the address
            return f"could not be reached ({type(error).__name__})", False
        if 200 <= status < 300:
            return "", False
        return f"answered with status {status}", status < 500 and status not in _PASSING


def keep_notifying(shutting_down: threading.Event) -> None:
    if not (url := os.environ.get("ROLLSCOPE_WEBHOOK_URL", "").strip()):
        return
    webhook, failing = Webhook(url, os.environ.get("ROLLSCOPE_WEBHOOK_SECRET", "")), False
    while not shutting_down.is_set():
        try:
            note_news()
            webhook.send_due()
            failing = False
        except Exception as error:  # mostly a database that is restarting; the news keeps
            if not failing:
                logger.warning("The webhook's messages must wait (%s).", type(error).__name__)
            failing = True
            connection.close()
        shutting_down.wait(_LOOK_SECONDS)
