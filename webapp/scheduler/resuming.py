"""Queues a paused, stopped or failed run again, perhaps for other hardware."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from rlcore.config import RunConfig, to_data, to_toml, validate
from rlcore.config.fields import Setting, settings_of, tables
from rlcore.errors import UserError, suggest
from rlcore.rundir import MANIFEST
from rlcore.rundir.finals import final_notes
from rlcore.units import counted
from webapp.runs.doorbell import ring
from webapp.runs.models import Run
from webapp.scheduler.queue import wake_a_worker
from webapp.scheduler.waiting import awaited_by, waiting_for

_SETTINGS = {s.key: s for name, table in tables().items() for s in settings_of(table, f"{name}.")}
_TRAINING = ["optimizer.micro_batch_tokens", "optimizer.gradient_checkpointing", "alerts.stop_on_severe"]
_PLACEMENT = [key for table in ("hardware.", "engine.") for key in _SETTINGS if key.startswith(table)]
_TRACKING = [key for key in _SETTINGS if key.startswith("tracking.")]
_ROOM = ["checkpoint.keep", "checkpoint.keep_best", "checkpoint.snapshots", "sampling.token_detail"]
# A run's directory lets these differ from one attempt to the next.
CHANGEABLE = _PLACEMENT + _TRAINING + _ROOM + _TRACKING


def changeable(run: Run) -> list[Setting]:
    """The settings that may change on resuming. Until the run has results, its device is one."""
    keys = ["model.device"] * (not run.has_results) + (
        CHANGEABLE if run.kind.trains else _PLACEMENT + _TRACKING
    )
    unused = () if run.kind.samples else ("engine.", "sampling.")
    return [_SETTINGS[key] for key in keys if not key.startswith(unused)]


def changed(run: Run, values: Mapping[str, Any]) -> RunConfig:
    """The run's config with these values by dotted key, where "" is the default."""
    data, allowed = to_data(run.config), [setting.key for setting in changeable(run)]
    for key, value in values.items():
        if key not in allowed:
            fix = "Extend the run instead." if key == "steps" else suggest(key, allowed)
            raise UserError(f"This cannot change on resuming. {fix}", key)
        table, name = key.split(".")
        data[table].pop(name, None)
        if value != "":
            data[table][name] = value
    return validate(data)


def on_resuming(run: Run) -> str:
    """A sentence that says what resuming the run would do."""
    if not run.kind.trains:
        return "Resuming keeps the sets that it has finished, and evaluates the rest."
    checkpoint = run.events.filter(kind="checkpoint").order_by("seq").last()
    is_kept = checkpoint and any(run.path.glob(f"attempts/*/{checkpoint.data['file']}"))
    saved, final = (
        checkpoint.step or 0 if checkpoint and is_kept else 0,
        max(final_notes(run.path), default=0),
    )
    if not (saved or final):
        return "It has no checkpoint, so resuming starts over from step 1."
    again = run.step - max(saved, final)
    start = f"checkpoint of step {saved:,}" if saved >= final else f"weights of step {final:,}"
    return f"Resuming carries on from its {start}" + (
        f", and does the {counted(again, 'step')} since then again." if again > 0 else "."
    )


def obstacle(run: Run) -> str:
    """Why the run can be neither resumed nor changed, or "" if it can."""
    if run.config.python_objects:
        return "Its rewards or tools were given from Python, so it is resumed there: call rlcore.train again."
    if run.external_path:
        return "It is trained outside the dashboard. To resume it, repeat the command that started it."
    if run.status == Run.Status.RUNNING:
        return "It is running. To move it to other hardware, pause it first."
    if run.status == Run.Status.FINISHED:
        return "It has finished. Extend it with more steps, or fork it to train on with other settings."
    if run.step and not (run.path / MANIFEST).exists():
        return f"Its directory, {run.path}, is gone. Restore that, or clone the run to start anew."
    return ""


def resume_run(run: Run, changes: Mapping[str, Any] | None = None) -> None:
    """Queue the run again, with `changes` by dotted key. Raises `UserError` with the reason if it cannot."""
    if reason := obstacle(run):
        raise UserError(reason)
    requeue(run, changed(run, changes or {}))


@transaction.atomic
def requeue(run: Run, config: RunConfig) -> None:
    """Put the run back in its old place in the queue. One that is already there only gets the config.

    So are the supervised start that it waits for, and the runs that wait for it.
    """
    start, waiting = awaited_by(run), waiting_for(run)
    if start and start.status == Run.Status.RUNNING and (start.stop_requested or start.pause_requested):
        raise UserError(f"Its supervised start, run #{start.pk}, is still saving. Try again in a moment.")
    _requeue(run, config)
    run.children.filter(pk__in=[each.pk for each in waiting]).update(parent_step=config.steps)
    for each in filter(None, [start, *waiting]):
        if each.resumable:
            _requeue(each, each.config)


def _requeue(run: Run, config: RunConfig) -> None:
    fields: dict[str, Any] = {}
    if to_data(config) != to_data(run.config):
        fields["config_toml"] = to_toml(config)
    if not run.active:
        fields |= {"reason": "", "stop_requested": False, "stop_now": False, "pause_requested": False}
        fields |= {"started_at": None, "ended_at": None, "earlier_seconds": run.seconds, "interruptions": []}
    if not Run.managed(run.status).filter(pk=run.pk).update(status=Run.Status.QUEUED, **fields):
        raise UserError("It has just started or been resumed, so nothing was changed. Look at it first.")
    ring(run.pk)
    transaction.on_commit(wake_a_worker)
