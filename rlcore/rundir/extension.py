"""Giving a run more steps than it began with: whether that can be done, and how it is recorded."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.rundir import CONFIG, RunDir, current_events
from rlcore.rundir.checkpoints import kept_checkpoints
from rlcore.rundir.events import Event
from rlcore.rundir.finals import latest_final
from rlcore.system.disk import publish


def is_done(run: RunDir, config: RunConfig) -> bool:
    """Whether the run has finished, and the config asks for no more steps."""
    return run.finished and config.steps <= run.config.steps


def require_extendable(run: RunDir, steps: int) -> None:
    """Refuse fewer steps than the run has, and more for one that has finished and lost its weights."""
    had = run.config.steps
    if steps < had:
        raise UserError(
            f"The run in {run.path} has {had:,} steps, and a run can only be made longer. Use {had:,} or "
            f"more, or start a new run for {steps:,}.",
            "steps",
        )
    if steps > had and run.finished:
        final = latest_final(run)
        if had not in (final and final[0], *(event.step for event in kept_checkpoints(run.path))):
            raise UserError(
                f"The run in {run.path} has neither its final model nor its last checkpoint, so it cannot be "
                "extended. Restore its model/ folder, or start a new run."
            )


def record_steps(run: RunDir, steps: int, drafts: Path) -> None:
    """Change `steps` in the run's config, and nothing else."""
    data = tomllib.loads((run.path / CONFIG).read_text(encoding="utf-8")) | {"steps": steps}
    (drafts / CONFIG).write_text(tomli_w.dumps(data), encoding="utf-8")
    publish(drafts / CONFIG, run.path / CONFIG)


def drawn_until(run: Path, step: int) -> int:
    """How many prompts, rows or pairs the run had drawn after the step, for when no checkpoint says."""
    events: Sequence[Event] = current_events(run, "step")
    skipped = sum(e.data.get("skipped", 0) for e in events if (e.step or 0) <= step)
    return skipped + sum(
        e.data.get("groups") or e.data.get("rows") or e.data["pairs"] for e in events if (e.step or 0) <= step
    )
