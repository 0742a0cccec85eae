"""The checkpoints in a run directory: which there are, whether they are sound, and removing them."""

import shutil
import zlib
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.rundir import RunDir, checkpoint_path, current_events
from rlcore.rundir.events import Event
from rlcore.rundir.fencing import locked
from rlcore.rundir.records import Checkpoint
from rlcore.stats.scores import best_step
from rlcore.system.disk import discard, remove, size_of

_CHUNK = 1 << 22
_SHARE_OF_FREE_DISK = 0.1


def kept_checkpoints(run: Path) -> list[Event[Checkpoint]]:
    """The events of the checkpoints that are on disk, oldest first."""
    return [event for event in current_events(run, "checkpoint") if checkpoint_path(run, event).exists()]


def checksums(path: Path) -> dict[str, int]:
    """The CRC-32 of each of its files. torch would load changed bytes without a word."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    with ThreadPoolExecutor() as threads:
        return dict(zip((file.name for file in files), threads.map(_crc, files), strict=True))


def latest_sound(run: Path, notify: Callable[[str], None], final: int = 0) -> Event[Checkpoint] | None:
    """The latest undamaged checkpoint. If all are damaged it refuses: a new start would supersede the run.

    `final` is the step of a final model, which stands in for any checkpoint up to that step.
    """
    kept = [event for event in kept_checkpoints(run) if (event.step or 0) >= final]
    for event in reversed(kept):
        if _is_sound(run, event):
            if event is not kept[-1]:
                notify(
                    f"The checkpoint of step {kept[-1].step} is damaged, so the run carries on from that of "
                    f"step {event.step}."
                )
            return event
    if kept and kept[-1].step == final:
        notify(f"The checkpoint of step {final} is damaged.")
    elif kept:
        paths = ", ".join(str(checkpoint_path(run, event)) for event in kept)
        otherwise = f"go back to step {final}" if final else "start over"
        raise UserError(
            f"Every checkpoint is damaged: {paths}. Restore one from a backup, or delete them to {otherwise}."
        )
    return None


def remove_checkpoints(run: Path, keep: Container[Path], drafts: Path | None) -> None:
    """Remove all but those to keep. Only a finished run's may go without an attempt's `drafts`."""
    for path in list(run.glob("attempts/*/checkpoint-*")):
        if path not in keep:
            discard(path, drafts) if drafts else remove(path)


def last_checkpoint(run: Path, steps: int) -> Path | None:
    """That of a run's last step, if it is on disk with the optimizer that an extension needs."""
    kept = kept_checkpoints(run) if any(run.glob(f"attempts/*/checkpoint-{steps}*")) else []
    events = (event for event in reversed(kept) if event.step == steps and event.data.get("has_optimizer"))
    return next((checkpoint_path(run, event) for event in events), None)


def is_worth_keeping(run: Path, size: int, to_be_freed: int = 0) -> bool:
    """Whether a last checkpoint of so many bytes may outlast its run."""
    return size < _SHARE_OF_FREE_DISK * (shutil.disk_usage(run).free + to_be_freed)


def free_last_checkpoint(run: RunDir) -> None:
    with locked(run.path, None):
        if not run.finished:
            raise UserError("It has not finished, and needs its checkpoints to resume.")
        if path := last_checkpoint(run.path, run.config.steps):
            remove(path)


def kept_when_finished(run: Path, config: RunConfig) -> list[Path]:
    """The checkpoints that outlast a run: its last if there is room, and its best if that is asked for."""
    kept, last = _best_earlier(run, config), last_checkpoint(run, config.steps)
    going = sum(size_of(path) for path in run.glob("attempts/*/checkpoint-*") if path not in (*kept, last))
    return [*kept, last] if last and is_worth_keeping(run, size_of(last), going) else kept


def _best_earlier(run: Path, config: RunConfig) -> list[Path]:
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
