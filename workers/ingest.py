"""Copies what is new in a run's directory into the database, then rings its pages."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from rlcore.errors import UserError
from rlcore.rundir import EVENTS, Cursor, RunDir, attempt_path, read_events, read_rows
from rlcore.rundir.ending import Ending
from rlcore.rundir.events import Event, storable
from rlcore.rundir.transcript import transcript_of
from rlcore.system.secrets import redact
from webapp.runs import models
from webapp.runs.columns import pack_metrics
from webapp.runs.doorbell import ring
from webapp.runs.episode_tags import tags_of
from webapp.runs.rows import row_offsets
from workers.outages import brief_transaction

_EVENTS_PER_TRANSACTION = 50
_ROW_BYTES_PER_TRANSACTION = 8_000_000  # heartbeats wait for it
_ROWS_PER_DELETE = 5_000
_LOG_TAIL_BYTES = 16_000
_INGESTED = ["attempt", "offset", "seq", "step", "progress", "evaluation", "log_tail"]

S = TypeVar("S", models.Rollout, models.Answer)


def ingest(run: models.Run, batches: int | None = None) -> None:
    """Index the run's new events, in at most that many transactions.

    It is safe to repeat, and to race: a batch counts only if the stored cursor is still where it began.
    """
    for _ in range(batches) if batches else count():
        events, log_tail = _next_batch(run), _log_tail(run)
        if not events and log_tail == run.log_tail:
            return
        with brief_transaction():
            stored = models.Run.objects.select_for_update().get(pk=run.pk)
            if 0 < run.claim < stored.claim:  # it has been taken from this worker
                return
            if (stored.attempt, stored.offset) == (run.attempt, run.offset):
                for event, cursor in events:
                    _apply(stored, event)
                    stored.attempt, stored.offset = cursor.attempt, cursor.offset
                pack_metrics(stored)
                stored.log_tail = log_tail
                stored.save(update_fields=_INGESTED)
        for field in _INGESTED:
            setattr(run, field, getattr(stored, field))
        ring(run.pk)


def is_behind(run: models.Run) -> bool:
    """Whether `ingest` may find new events. It reads no file, so it can be asked often."""
    this, following = (attempt_path(run.path, run.attempt + ahead) for ahead in (0, 1))
    try:
        return following.exists() or (this / EVENTS).stat().st_size > run.offset
    except OSError:  # not written yet
        return False


def last_ending(run: models.Run, after: int = 0) -> Ending | None:
    """How the run's latest attempt ended, going by the indexed events after that sequence number.

    One process may make several attempts, when ranks run out of memory.
    """
    last = run.events.filter(kind__in=("start", "end"), seq__gt=after).order_by("seq").last()
    return Ending.recorded(last.data) if last and last.kind == "end" else None


def forget(run: models.Run) -> None:
    """Empty the run's index, for `ingest` to fill again. Notes stay, and sequence numbers go on rising."""
    for event, _ in read_events(RunDir(run.path).path, Cursor()):
        read_rows(run.path, event)  # a directory that cannot be read must not cost the index too
    file = attempt_path(run.path, run.attempt) / EVENTS
    earlier = [attempt_path(run.path, attempt) / EVENTS for attempt in range(1, run.attempt)]
    if run.offset and not (all(map(Path.exists, [*earlier, file])) and file.stat().st_size >= run.offset):
        raise UserError(
            f"{run.path} has lost events that the index holds, so the index is left as it is. "
            "Restore its attempts/ folder first."
        )
    for rows in (run.rollouts, run.answers):  # the bulk goes in pieces, as SQLite has one writer
        steps = rows.order_by("step").values_list("step", flat=True)
        while last := list(steps[_ROWS_PER_DELETE : _ROWS_PER_DELETE + 1]):
            rows.filter(step__lte=last[0]).delete()
    with brief_transaction():
        this = models.Run.objects.filter(pk=run.pk)
        this.select_for_update().get()
        for everything in (run.events, run.rollouts, run.answers, run.stretches):
            everything.all().delete()
        this.update(attempt=1, offset=0, step=0, evaluation=None)
    run.refresh_from_db()


def _next_batch(run: models.Run) -> list[tuple[Event, Cursor]]:
    events, size = read_events(run.path, Cursor(run.attempt, run.offset), _EVENTS_PER_TRANSACTION), 0
    for taken, (event, _) in enumerate(events, 1):
        size += event.rows[1] - event.rows[0] if event.rows else 0
        if size > _ROW_BYTES_PER_TRANSACTION:
            return events[:taken]
    return events


def _apply(run: models.Run, event: Event) -> None:
    if event.kind == "progress":
        run.progress = event.data
        return
    if event.kind == "ready":
        _supersede(run, event)
    elif event.kind == "step":
        rows = [
            {**row, "prompt": "" if row["sample"] else row["prompt"], "attempt": event.attempt, "offset": at}
            for row, at in zip(read_rows(run.path, event), row_offsets(run.path, event), strict=True)
        ]
        _store(models.Rollout, run, rows)
        run.step = event.step or 0
    elif event.kind in ("eval", "set"):
        _store(models.Answer, run, list(map(_answer, read_rows(run.path, event))))
        if event.kind == "eval":
            run.evaluation = {"step": event.step, **event.data}
    run.seq += 1
    run.events.create(seq=run.seq, kind=event.kind, step=event.step, data=event.data)


def _answer(row: dict[str, Any]) -> dict[str, Any]:
    lengths = {f"{reply}_length": len(row[reply]) for reply in ("chosen", "rejected") if reply in row}
    return {**row, **lengths, "set": row.get("set") or ""}


def _supersede(run: models.Run, ready: Event) -> None:
    """Drop what was indexed after the new attempt's checkpoint, as it does those steps again."""
    # Not "above -1": Django drops that condition on an unsigned column, and events with no step would go too.
    first = 0 if ready.step is None else ready.step + 1
    for rows in (run.events, run.rollouts, run.answers, run.stretches):
        rows.filter(step__gte=first).delete()
    last = run.events.filter(kind="eval").order_by("seq").last()
    run.step, run.evaluation = ready.step or 0, last and {"step": last.step, **last.data}


def _store(model: type[S], run: models.Run, rows: list[dict[str, Any]]) -> None:
    names = {field.name for field in model._meta.fields}
    whole = (row | _episode(row) for row in rows)
    model.objects.bulk_create(
        [model(run=run, **{key: value for key, value in row.items() if key in names}) for row in whole], 500
    )


def _episode(row: dict[str, Any]) -> dict[str, str]:
    if not (transcript := transcript_of(row)):
        return {}
    stored = json.dumps(transcript.fields, ensure_ascii=False, separators=(",", ":"))
    return {"episode": stored, "tags": tags_of(transcript.fields), "searched": transcript.searched()}


def _log_tail(run: models.Run) -> str:
    try:
        with run.log_path.open("rb") as log:
            start = log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            text = log.read(_LOG_TAIL_BYTES).decode(errors="replace")
    except OSError:  # not written yet, or the run's directory could not be made
        return ""
    return redact(storable(text.split("\n", 1)[-1] if start else text))
