"""Removes a deleted run's rows. Taking a million out of the search index is too slow for a request."""

import threading
import time

from django.db import connection, transaction

from webapp.runs.models import DELETED, Run

_ROWS_PER_DELETE = 5_000
_PAUSE_SECONDS = 0.15  # SQLite has one writer, and those that wait for it look every 0.1 seconds
_purging = threading.Lock()


def discard(run: Run) -> None:
    """Deletes a run's rows: a short run's at once, and a long one's in the background."""
    with transaction.atomic():
        Run.objects.filter(pk=run.pk).update(status=DELETED, archived=True, grid="", tags=[], parent=None)
        run.children.update(parent=None)
    _remove_some(run)
    resume()


def resume() -> None:
    """Starts removing deleted runs' rows, also those left when the dashboard last stopped."""
    if not _purging.locked() and Run.objects.filter(status=DELETED).exists():
        transaction.on_commit(threading.Thread(target=_in_background, daemon=True).start)


def purge() -> None:
    while run := Run.objects.filter(status=DELETED).first():
        _remove_some(run)
        time.sleep(_PAUSE_SECONDS)


def _in_background() -> None:
    with _purging:
        try:
            purge()
        finally:
            connection.close()


def _remove_some(run: Run) -> None:
    """One batch of rows or, when they are few, the run with all the rest."""
    for rows in (run.rollouts, run.answers):
        steps = rows.order_by("step").values_list("step", flat=True)
        if last := list(steps[_ROWS_PER_DELETE : _ROWS_PER_DELETE + 1]):
            rows.filter(step__lte=last[0]).delete()
            return
    Run.objects.filter(pk=run.pk).delete()
