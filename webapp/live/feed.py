"""Reads what has changed on a run's pages, as messages for their sockets."""

from typing import Any

from django.template.loader import render_to_string

from webapp.pages.run.summaries import header, sidebar, sidebar_version
from webapp.runs.models import Run
from webapp.scheduler.plan import placement_of


class Feed:
    """The changes in one run: its `seq`, its `log`, and the `html` of its header and latest rollouts.

    Curves are not among them. A page asks for those when it is told of a new `seq`.
    """

    def __init__(self, run_id: int) -> None:
        self._run_id = run_id
        self._sent: dict[str, object] = {}

    def next_message(self) -> dict[str, Any] | None:
        """What has changed since the last call, if anything."""
        run = Run.existing().get(pk=self._run_id)
        parts = {"seq": run.seq, "log": run.log_tail}
        message: dict[str, Any] = {name: part for name, part in parts.items() if self._changed(name, part)}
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
        moved = self._changed("place", (run.seq, run.step, run.active))
        if moved and self._changed("latest", sidebar_version(run)):
            html["latest"] = render_to_string(*sidebar(run))
        if html:
            message["html"] = html
        return message or None

    def _changed(self, part: str, state: object) -> bool:
        changed, self._sent[part] = self._sent.get(part) != state, state
        return changed
