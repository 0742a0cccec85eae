"""Progress for the commands that have no bar."""

import sys

from rlcore.types import Progress


def announcer(enabled: bool = True) -> Progress:
    """A `Progress` that names each activity once, on stderr."""
    shown: set[str] = set()

    def progress(activity: str, done: int | None = None, total: int | None = None, unit: str = "") -> None:
        if enabled and activity not in shown:
            shown.add(activity)
            print(f"{activity}...", file=sys.stderr)

    return progress
