"""What one open page of a run has not been sent yet."""

from typing import Any

from django.template.loader import render_to_string

from webapp.pages.run.summaries import header, sidebar, sidebar_version
from webapp.runs.models import Run
from webapp.scheduler.plan import placement_of

_EVENTS_PER_MESSAGE = 500
_CHARTED = ("ready", "step", "eval", "set")


class Feed:
    """An overview is told of each new `seq`, and asks for its charts. With `after`, it gets every event."""

    def __init__(self, run_id: int, after: int | None, overview: bool) -> None:
        self._run_id, self._after, self._overview = run_id, after, overview
        self._sent: dict[str, object] = {}

    def next_message(self) -> dict[str, Any] | None:
        run = Run.existing().get(pk=self._run_id)
        message: dict[str, Any] = {}
        if self._after is not None and run.seq > self._after:
            unsent = run.events.filter(kind__in=_CHARTED, seq__gt=self._after, seq__lte=run.seq).order_by(
                "seq"
            )
            events = message["events"] = list(
                unsent.values("seq", "kind", "step", "data")[:_EVENTS_PER_MESSAGE]
            )
            self._after = events[-1]["seq"] if len(events) == _EVENTS_PER_MESSAGE else run.seq
        if self._overview and self._changed("seq", run.seq):
            message["seq"] = run.seq

        html = {}
        state = (
            run.seq,
            run.name,
            run.tags,
            run.notes,
            run.archived,
            run.status,
            run.progress,
            run.stop_requested,
            run.pause_requested,
            run.silent,
            run.position,
            placement_of(run),
        )
        if self._changed("header", state):
            html["run-header"] = render_to_string("run/_header.html", header(run))
        moved = self._overview and self._changed("place", (run.seq, run.step, run.active))
        if moved and self._changed("latest", sidebar_version(run)):
            html["latest"] = render_to_string(*sidebar(run))
        if html:
            message["html"] = html
        if self._overview and self._changed("log", run.log_tail):
            message["log"] = run.log_tail
        return message or None

    def _changed(self, part: str, state: object) -> bool:
        changed, self._sent[part] = self._sent.get(part) != state, state
        return changed
