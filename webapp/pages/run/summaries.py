"""A run's header, alerts and sidebar, which the pages and the live feed both show."""

from statistics import fmean
from typing import Any

from django.urls import reverse
from django.utils.http import urlencode

from rlcore.monitoring.alerts.rules import LEVELS
from webapp.runs.models import Run
from webapp.scheduler.extending import last_checkpoint_of
from webapp.scheduler.plan import placement_of
from webapp.scheduler.resuming import on_resuming

_LATEST_ALERTS = 200


def header(run: Run) -> dict[str, Any]:
    """Returns the context of a run's header, which all of its tabs need."""
    return {
        "run": run,
        "scored": run.scored,
        "alerts": _alerts(run),
        "seconds_left": _seconds_left(run),
        "notices": notices_of(run, current=True),
        "turn": placement_of(run),
        "on_resuming": on_resuming(run) if run.resumable else "",
        "last_checkpoint": last_checkpoint_of(run),
    }


def notices_of(run: Run, current: bool = False) -> list[str]:
    """Each once, since a resumed run repeats them. A routine one is `current` until the next result."""
    notices = list(run.events.filter(kind="notice").order_by("seq").values_list("seq", "data"))
    if current and any(data.get("routine") for _, data in notices):
        results = run.events.filter(kind__in=("step", "eval", "set")).order_by("seq")
        latest = results.values_list("seq", flat=True).last() or 0
        notices = [(seq, data) for seq, data in notices if seq > latest or not data.get("routine")]
    return list(dict.fromkeys(data["message"] for _, data in notices))


def sidebar(run: Run) -> tuple[str, dict[str, Any]]:
    """Returns the template and context of what the overview shows beside its charts."""
    return run.display.template, {"run": run, "slot": "sidebar", "scored": run.scored}


def sidebar_version(run: Run) -> tuple[Any, ...]:
    """Returns a value that changes whenever the sidebar does."""
    numbers = run.events.filter(seq__lte=run.seq).order_by("seq").values_list("seq", flat=True)
    return run.active, *(numbers.filter(kind=kind).last() for kind in run.display.sidebar_events)


def _seconds_left(run: Run) -> float | None:
    if run.status != Run.Status.RUNNING or not run.kind.is_ours or not 0 < run.step < run.config.steps:
        return None
    recent = run.events.filter(kind="step").order_by("-seq").values_list("data", flat=True)[:10]
    steps, every = run.config.steps, run.config.eval.every
    seconds = fmean([metrics["seconds"] for metrics in recent] or [0]) * (steps - run.step)
    if run.evaluation:
        evaluations = 1 + ((steps - 1) // every - run.evaluation["step"] // every if every else 0)
        seconds += evaluations * run.evaluation["seconds"]
    latest = {
        data["set"]: data for data in run.events.filter(kind="set", step=0).values_list("data", flat=True)
    }
    for label, each in zip(run.config.set_labels, run.config.eval.sets, strict=True):
        own = every if each.every is None else each.every
        evaluations = 1 + ((steps - 1) // own - run.step // own if own else 0)
        seconds += evaluations * latest.get(label, {}).get("seconds", 0)
    return seconds


def _alerts(run: Run) -> list[dict[str, Any]]:
    """The latest of each kind, worst first."""
    recorded = run.events.filter(kind="alert").order_by("-seq").values_list("step", "data")[:_LATEST_ALERTS]
    latest = {(data["code"], data["subject"]): {"step": step, **data} for step, data in reversed(recorded)}
    alerts = sorted(latest.values(), key=lambda alert: (-LEVELS[alert["severity"]], -alert["step"]))
    return [alert | {"evidence": _evidence(run, alert)} for alert in alerts]


def _evidence(run: Run, alert: dict[str, Any]) -> str:
    first, last = alert["steps"]
    if alert["code"] == "evaluation_worse":
        page, query = "evaluation", {"before": first, "after": last, "set": alert["subject"]}
    else:
        page, query = "explorer", {"from": first, "to": last}
    return f"{reverse(page, args=[run.pk])}?{urlencode(query | alert['show'])}"
