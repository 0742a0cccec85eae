"""The checkpoints in a run directory: which there are, whether they are sound, and removing them."""

import zlib
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.rundir import checkpoint_path, current_events
from rlcore.rundir.events import Event
from rlcore.rundir.records import Checkpoint
from rlcore.stats.scores import best_step
from rlcore.system.disk import discard, remove

_CHUNK = 1 << 22


def kept_checkpoints(run: Path) -> list[Event[Checkpoint]]:
    """The events of the checkpoints that are on disk, oldest first."""
    return [event for event in current_events(run, "checkpoint") if checkpoint_path(run, event).exists()]


def checksums(path: Path) -> dict[str, int]:
    """The CRC-32 of each of its files. torch would load changed bytes without a word."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    with ThreadPoolExecutor() as threads:
        return dict(zip((file.name for file in files), threads.map(_crc, files), strict=True))


def latest_sound(run: Path, notify: Callable[[str], None]) -> Event[Checkpoint] | None:
    """The latest undamaged checkpoint. If all are damaged it refuses: a new start would supersede the run."""
    kept = kept_checkpoints(run)
    for event in reversed(kept):
        if _is_sound(run, event):
            if event is not kept[-1]:
                notify(
                    f"The checkpoint of step {kept[-1].step} is damaged, so the run carries on from that of "
                    f"step {event.step}."
                )
            return event
    if kept:
        paths = ", ".join(str(checkpoint_path(run, event)) for event in kept)
        raise UserError(
            f"Every checkpoint is damaged: {paths}. Restore one from a backup, or delete them to start over."
        )
    return None


def remove_checkpoints(run: Path, keep: Container[Path], drafts: Path | None) -> None:
    """Remove all but those to keep. Only a finished run's may go without an attempt's `drafts`."""
    for path in list(run.glob("attempts/*/checkpoint-*")):
        if path not in keep:
            discard(path, drafts) if drafts else remove(path)


def kept_when_finished(run: Path, config: RunConfig) -> list[Path]:
    """The checkpoints that outlast a run: its best, if that is asked for and is not the final model."""
    if not config.checkpoint.keep_best:
        return []
    earlier = {e.step: checkpoint_path(run, e) for e in kept_checkpoints(run) if e.step != config.steps}
    evaluations = current_events(run, "eval")
    best = best_step({e.step or 0: e.data for e in evaluations if e.step in (*earlier, config.steps)})
    return [earlier[best]] if best in earlier else []


def _is_sound(run: Path, event: Event[Checkpoint]) -> bool:
    try:
        return event.data["checksums"].items() <= checksums(checkpoint_path(run, event)).items()
    except OSError:
        return False


def _crc(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            value = zlib.crc32(chunk, value)
    return value
