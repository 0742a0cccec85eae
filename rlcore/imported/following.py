"""A run's records as they come, for `rollscope export --follow`."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rlcore.imported import converter_for, find_logs
from rlcore.imported.logs import Unreadable
from rlcore.rundir import MANIFEST, Cursor, RunDir, current_events, read_events, read_rows
from rlcore.rundir.events import Event

# The kinds of event that each export is made of.
FOLLOWED = {
    "metrics": ("step",),
    "rollouts": ("step",),
    "evals": ("eval", "set"),
    "sets": ("set",),
    "alerts": ("alert",),
}


def followed(
    folder: Path, what: str, say: Callable[[str], None], wait: Callable[[], None] = lambda: time.sleep(1)
) -> Iterator[dict[str, Any]]:
    """The rows of an export, until the run has finished. A step's come again if they have changed."""
    cursor, given = Cursor(), dict[object, int]()
    for run in _looks(folder, say, wait):
        if not (new := read_events(run, cursor)):
            continue
        if any(event.kind == "ready" for event, _ in new):  # some of them may be superseded already
            events = current_events(run, *FOLLOWED[what])
        else:
            events = [event for event, _ in new if event.kind in FOLLOWED[what]]
        for event in events:
            place = (event.kind, event.step, *map(event.data.get, ("set", "code", "subject")))
            content = event.checksum if what in ("rollouts", "evals") else str(event.data)
            if given.get(place) != hash((content,)):
                given[place] = hash((content,))
                yield from _rows(run, event, what)
        last, cursor = new[-1]
        if last.kind == "end" and last.data["status"] == "finished":
            return


def _rows(run: Path, event: Event, what: str) -> list[Any]:
    return read_rows(run, event) if what in ("rollouts", "evals") else [{"step": event.step, **event.data}]


def _looks(folder: Path, say: Callable[[str], None], wait: Callable[[], None]) -> Iterator[Path]:
    """The run directory, each time that it has been brought up to date."""
    said: list[str] = []
    while True:
        run, news = None, []
        try:
            if logs := find_logs(folder):
                converter = converter_for(logs)
                run, news = converter.path, converter.update()
            elif (folder / MANIFEST).exists() or folder.is_file() or _holds_other_files(folder):
                run = RunDir(folder).path
            else:
                news = [f"Waiting for a run in {folder}."]
        except Unreadable as error:
            run, news = None, [f"Waiting. {error}"]
        for each in news:
            if each not in said:
                say(each)
        said = news
        if run:
            yield run
        wait()


def _holds_other_files(folder: Path) -> bool:
    return any(folder.glob("[!.]*")) and not (folder / "completions").is_dir()
