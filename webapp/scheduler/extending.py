"""Gives a run more steps, and looks after the last checkpoint that a finished run keeps for that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore.config import to_data, validate
from rlcore.errors import UserError
from rlcore.rundir import MANIFEST, RunDir
from rlcore.rundir.checkpoints import free_last_checkpoint, is_worth_keeping
from rlcore.rundir.extension import require_extendable
from rlcore.system.disk import size_of
from webapp.runs.doorbell import ring
from webapp.runs.footprint import forget_footprints
from webapp.runs.models import Run
from webapp.scheduler import resuming


@dataclass(frozen=True)
class LastCheckpoint:
    """What lets a finished run be extended exactly."""

    path: Path
    bytes: int


def last_checkpoint_of(run: Run) -> LastCheckpoint | None:
    if run.status != Run.Status.FINISHED:
        return None
    data = (
        run.events.filter(kind="checkpoint", step=run.step)
        .order_by("seq")
        .values_list("data", flat=True)
        .last()
    )
    paths = run.path.glob(f"attempts/*/{data['file']}") if data and data.get("has_optimizer") else ()
    return next((LastCheckpoint(path, size_of(path)) for path in paths), None)


def obstacle(run: Run) -> str:
    """Why the run cannot be extended from here, or "" if it can."""
    if not run.kind.trains:
        return "An evaluation has no steps to add to. Start another one."
    if run.config.python_objects:
        return "Its rewards or tools were given from Python. Call rlcore.train again, with a larger steps."
    if run.external_path:
        return "It is trained outside the dashboard. Repeat the command that started it, with a larger steps."
    if run.status == Run.Status.RUNNING:
        return "It is running. Pause it first, or wait until it has finished."
    if run.step and not (run.path / MANIFEST).exists():
        return f"Its directory, {run.path}, is gone. Restore that, or clone the run to start anew."
    return ""


def extend_run(run: Run, steps: Any, changes: Mapping[str, Any]) -> None:
    """Queue the run for `steps` in all, with `changes` as on resuming. Raises `UserError` if it cannot be."""
    if reason := obstacle(run):
        raise UserError(reason)
    config = validate(to_data(resuming.changed(run, changes)) | {"steps": steps})
    if config.steps <= (had := run.config.steps):
        raise UserError(
            f"The run has {had:,} steps, and can only be made longer. Give the new total, above {had:,}.",
            "steps",
        )
    if run.has_results:
        require_extendable(RunDir(run.path), config.steps)
    resuming.requeue(run, config)


def free_checkpoint(run: Run) -> None:
    if run.external_path:
        raise UserError(
            "It is trained outside the dashboard, which removes none of its files. Delete it there."
        )
    if run.status != Run.Status.FINISHED:
        raise UserError("It has not finished, and needs its checkpoints to resume.")
    try:
        free_last_checkpoint(RunDir(run.path))
    except OSError as error:
        raise UserError(
            f"Its checkpoint cannot be removed: {error.strerror}. Check who may write there."
        ) from None
    forget_footprints()
    ring(run.pk)


def free_outgrown_checkpoints() -> None:
    """Free those last checkpoints, oldest first, that the disk has become too full to spare room for."""
    for run in Run.managed(Run.Status.FINISHED).defer("log_tail"):
        with suppress(UserError, OSError):  # it is another run's turn, which this must not fail
            kept = any(run.path.glob("attempts/*/checkpoint-*")) and last_checkpoint_of(run)
            if kept and not is_worth_keeping(run.path, kept.bytes):
                free_checkpoint(run)
