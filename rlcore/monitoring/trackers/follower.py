"""The process that feeds one tracker from the run directory, for one attempt.

It always begins with the run's whole history, less the steps that this attempt does again. So whatever an
earlier attempt's tracker had not written when it was killed is made up for.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

from filelock import FileLock

from rlcore.config.schema import TrackingConfig
from rlcore.monitoring.trackers.listener import TITLES
from rlcore.monitoring.trackers.points import TRACKED, Point
from rlcore.rundir import Cursor, read_events
from rlcore.rundir.events import Event
from rlcore.system.children import follow_parent
from rlcore.system.secrets import redact

# Each takes the run directory, its own folder there, the settings and the points.
_WRITERS = {
    "tensorboard": "rlcore.monitoring.trackers.tensorboard:write",
    "wandb": "rlcore.monitoring.trackers.weights_and_biases:write",
}
_LOOK_SECONDS = 0.2
_EVENTS_AT_ONCE = 500


def points(run: Path, attempt: int, orphaned: threading.Event) -> Iterator[Point]:
    """Until the attempt ends, or a later one begins."""
    history: list[Event] = []
    ready = False
    for event in _events(run, orphaned):
        if event.attempt > attempt or (event.attempt == attempt and event.kind == "end"):
            return
        if event.kind == "ready":
            history = [earlier for earlier in history if not earlier.superseded_by(event)]
            ready = event.attempt == attempt
        elif event.kind in TRACKED:
            history.append(event)
        if ready:
            yield from map(Point.of, history)
            history = []


def _events(run: Path, orphaned: threading.Event) -> Iterator[Event]:
    cursor = Cursor()
    while True:
        last_look = orphaned.is_set()
        if events := read_events(run, cursor, _EVENTS_AT_ONCE):
            cursor = events[-1][1]
            yield from (event for event, _ in events)
        elif last_look:
            return
        else:
            orphaned.wait(_LOOK_SECONDS)


def _follow(name: str, run: Path, attempt: int, tracking: TrackingConfig) -> None:
    orphaned = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: orphaned.set())
    follow_parent()
    try:
        (folder := run / name).mkdir(exist_ok=True)
        with FileLock(folder / ".lock"):  # a killed attempt's follower may still be finishing
            resolve_name(_WRITERS[name])(run, folder, tracking, points(run, attempt, orphaned))
    except Exception as error:  # each library has its own
        cause = redact(f"{type(error).__name__}: {error}")
        sys.exit(
            f"Warning: logging to {TITLES[name]} has stopped ({cause}). "
            "Training goes on, and the run directory keeps every step. Pause and resume the run to catch up."
        )


if __name__ == "__main__":
    _follow(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), TrackingConfig.model_validate_json(sys.argv[4]))
