"""A run's alerts, each with the address of its evidence."""

from typing import Any

from django.urls import reverse
from django.utils.http import urlencode

from rlcore.monitoring.alerts.rules import RANKS
from webapp.runs.models import Run

_LATEST = 200


def alerts_of(run: Run) -> list[dict[str, Any]]:
    """The latest of each kind, worst first."""
    recorded = run.events.filter(kind="alert").order_by("-seq").values_list("step", "data")[:_LATEST]
    latest = {(data["code"], data["subject"]): {"step": step, **data} for step, data in reversed(recorded)}
    alerts = sorted(latest.values(), key=lambda alert: (-RANKS[alert["severity"]], -alert["step"]))
    return [alert | {"evidence": _evidence(run, alert)} for alert in alerts]


def _evidence(run: Run, alert: dict[str, Any]) -> str:
    first, last = alert["steps"]
    if alert["code"] == "evaluation_worse":
        page, query = "evaluation", {"before": first, "after": last, "set": alert["subject"]}
    else:
        page, query = "explorer", {"from": first, "to": last}
    return f"{reverse(page, args=[run.pk])}?{urlencode(query | alert['show'])}"
