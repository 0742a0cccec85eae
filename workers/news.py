"""Finds the endings and alerts that the webhook has not been told of, and words them.

They are read from the database, not passed on as they happen, so a worker that dies in between loses none.
"""

import hashlib
import html
import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from rlcore.stats.verdict import conclusion_of, describe
from webapp.api.models import Notification
from webapp.runs.models import Event, Run

_ENDED = (Run.Status.FINISHED, Run.Status.STOPPED, Run.Status.FAILED)
_STALE = timedelta(days=1)
_LONGEST_REASON = 500


def note_news() -> None:
    now = timezone.now()
    # The table's first row marks when a webhook was first set: the runs that had ended by then are no news.
    first, _ = Notification.objects.get_or_create(key="first")
    recent = Q(ended_at__gte=max(first.created_at, now - _STALE))
    # An imported run has a heartbeat only while it is followed. Otherwise its alerts are history.
    going = Q(ended_at=None, heartbeat_at__isnull=False) | Q(ended_at=None, external_path="")
    runs = Run.existing().filter(recent | going).select_related("owner").defer("log_tail")
    happened = dict(_happenings({run.pk: run for run in runs}))
    known = set(Notification.objects.filter(key__in=happened).values_list("key", flat=True))
    news = [
        Notification(
            key=key, body=json.dumps({"id": key, "time": now.isoformat(), **_told(*what)}), due_at=now
        )
        for key, what in happened.items()
        if key not in known
    ]
    Notification.objects.bulk_create(news, ignore_conflicts=True)  # another worker may have been quicker


def _happenings(runs: dict[int, Run]) -> Iterator[tuple[str, tuple[Run, dict[str, Any] | None]]]:
    alerts = Event.objects.filter(run__in=runs, kind="alert").order_by("pk")
    for pk, step, data in alerts.values_list("run", "step", "data"):
        # Not by the event's number: a resumed run raises the alerts of the steps that it does again.
        yield _key(runs[pk], step, data["code"], data["subject"]), (runs[pk], {"step": step, **data})
    for run in runs.values():
        if run.status in _ENDED:
            yield _key(run, run.status, run.ended_at), (run, None)


def _key(run: Run, *parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, [run.folder, *parts])).encode()).hexdigest()[:32]


def _told(run: Run, alert: dict[str, Any] | None) -> dict[str, Any]:
    url = settings.PUBLIC_URL + run.get_absolute_url() if settings.PUBLIC_URL else None
    verdict = (run.evaluation or {}).get("verdict")
    if alert:
        subject = f" ({alert['subject']})" * bool(alert["subject"])
        news = f"at step {alert['step']}, {alert['severity']}: {alert['title']}{subject}. {alert['seen']}"
    elif run.status == Run.Status.FINISHED:
        news = "finished." + (f" Verdict: {conclusion_of(verdict)}. {describe(verdict)}." if verdict else "")
    else:
        news = f"{run.status} after {run.step} step{'s' * (run.step != 1)}. {run.reason[:_LONGEST_REASON]}"
    # Slack reads <...> as a mention or a link, and a run's name is anybody's text.
    text = html.escape(f'Run {run.pk}, "{run.name}", {news}'.strip(), quote=False)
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
