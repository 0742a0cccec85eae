"""Finds what a run directory's record has lost."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rlcore.errors import UserError
from rlcore.rundir import current_events, read_row_bytes

_NAMED = 8


def missing_steps(run: Path) -> str | None:
    """Says which steps have no event, although a later step, evaluation or checkpoint has."""
    events = current_events(run, "step", "eval", "set", "checkpoint", "ready")
    if any(event.kind == "ready" and "logs" in event.data for event in events):  # of only some steps
        return None
    events = [event for event in events if event.kind != "ready"]
    last = max((event.step or 0 for event in events), default=0)
    missing = sorted({*range(1, last + 1)} - {event.step for event in events if event.kind == "step"})
    if not missing:
        return None
    return f"The record lacks {_steps(missing)}. Restore the run's attempts/ folder from a backup."


def losses(run: Path) -> Iterator[str]:
    """Each kind of loss, in words. It reads every row once."""
    if missing := missing_steps(run):
        yield missing
    damaged: dict[str, list[int]] = {}
    for event in current_events(run, "step", "eval", "set"):
        try:
            read_row_bytes(run, event)
        except UserError:
            kind = "rollouts" if event.kind == "step" else "evaluation answers"
            damaged.setdefault(f"{kind} in attempts/{event.attempt}/rows.jsonl", []).append(event.step or 0)
    for what, steps in damaged.items():
        verdict = " Without the first answers there is no verdict." * (0 in steps)
        yield (
            f"The {what} are damaged or missing, for {_steps(sorted(set(steps)))}. Training does not need "
            f"them.{verdict} Restore that file from a backup."
        )


def _steps(steps: Sequence[int]) -> str:
    more = len(steps) - _NAMED
    named = ", ".join(map(str, steps[:_NAMED])) + f" and {more:,} more" * (more > 0)
    return f"step{'s' * (len(steps) > 1)} {named}"
