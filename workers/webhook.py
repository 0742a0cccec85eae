"""Tells the webhook of runs' endings and alerts, in a thread that nothing waits for."""

import hashlib
import hmac
import html
import json
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import httpx2
from django.conf import settings
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from rlcore.stats.verdict import conclusion_of, describe
from rlcore.system.connections import proxy_options
from webapp.api.models import Notification
from webapp.runs.models import Event, Run

_LOOK_SECONDS = 2.0
_TIMEOUT_SECONDS = 5.0
# The wait after each try but the last. The first outlasts a try, so no second worker sends it meanwhile.
_WAITS = [timedelta(seconds=seconds) for seconds in (30, 120, 600, 3600)]
_PASSING = (408, 429)  # the refusals that are worth another try
_ENDED = (Run.Status.FINISHED, Run.Status.STOPPED, Run.Status.FAILED)
_STALE = timedelta(days=1)
_LONGEST_REASON = 500
logger = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # below that, it logs each address


@dataclass(frozen=True)
class Webhook:
    """Where notifications are sent. Its address is a secret."""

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
        """Send it, and return what went wrong, if anything, and whether it would again."""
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
            queue_notifications()
            webhook.send_due()
            failing = False
        except Exception as error:  # mostly a database that is restarting; the notifications keep
            if not failing:
                logger.warning("The webhook's messages must wait (%s).", type(error).__name__)
            failing = True
            connection.close()
        shutting_down.wait(_LOOK_SECONDS)


def queue_notifications() -> None:
    """Add a notification for each ending and alert that has none.

    They are read from the database, not passed on as they happen, so a worker that dies meanwhile loses none.
    """
    now = timezone.now()
    # The table's first row marks when a webhook was first set: the runs that had ended by then are left out.
    first, _ = Notification.objects.get_or_create(key="first")
    recent = Q(ended_at__gte=max(first.created_at, now - _STALE))
    # An imported run has a heartbeat only while it is followed. Otherwise its alerts are history.
    going = Q(ended_at=None, heartbeat_at__isnull=False) | Q(ended_at=None, external_path="")
    runs = Run.existing().filter(recent | going).select_related("owner").defer("log_tail")
    happened = dict(_endings_and_alerts({run.pk: run for run in runs}))
    known = set(Notification.objects.filter(key__in=happened).values_list("key", flat=True))
    new = [
        Notification(
            key=key, body=json.dumps({"id": key, "time": now.isoformat(), **_body(*what)}), due_at=now
        )
        for key, what in happened.items()
        if key not in known
    ]
    Notification.objects.bulk_create(new, ignore_conflicts=True)  # another worker may have been quicker


def _endings_and_alerts(runs: dict[int, Run]) -> Iterator[tuple[str, tuple[Run, dict[str, Any] | None]]]:
    alerts = Event.objects.filter(run__in=runs, kind="alert").order_by("pk")
    for pk, step, data in alerts.values_list("run", "step", "data"):
        # Not by the event's number: a resumed run raises the alerts of the steps that it does again.
        yield _key(runs[pk], step, data["code"], data["subject"]), (runs[pk], {"step": step, **data})
    for run in runs.values():
        if run.status in _ENDED:
            yield _key(run, run.status, run.ended_at), (run, None)


def _key(run: Run, *parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, [run.folder, *parts])).encode()).hexdigest()[:32]


def _body(run: Run, alert: dict[str, Any] | None) -> dict[str, Any]:
    url = settings.PUBLIC_URL + run.get_absolute_url() if settings.PUBLIC_URL else None
    verdict = (run.evaluation or {}).get("verdict")
    if alert:
        subject = f" ({alert['subject']})" * bool(alert["subject"])
        summary = f"at step {alert['step']}, {alert['severity']}: {alert['title']}{subject}. {alert['seen']}"
    elif run.status == Run.Status.FINISHED and run.reason:
        summary = f"was not extended. {run.reason[:_LONGEST_REASON]}"
    elif run.status == Run.Status.FINISHED:
        summary = "finished." + (
            f" Verdict: {conclusion_of(verdict)}. {describe(verdict)}." if verdict else ""
        )
    else:
        reason = run.reason[:_LONGEST_REASON]
        summary = f"{run.status} after {run.step} step{'s' * (run.step != 1)}. {reason}"
    # Slack reads <...> as a mention or a link, and a run's name is anybody's text.
    text = html.escape(f'Run {run.pk}, "{run.name}", {summary}'.strip(), quote=False)
    return {
        "event": "run.alert" if alert else f"run.{run.status}",
        "text": f"{text}\n{url}" if url else text,
        "run": {
            "id": run.pk,
            "name": run.name,
            "owner": run.owner and run.owner.get_username(),
            "status": run.status,
            "reason": run.reason,
            "step": run.step,
            "url": url,
        },
        "alert": alert,
        "verdict": None if alert else verdict,
    }
