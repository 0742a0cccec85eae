"""The functions of the manual's Python page."""

import os
from collections.abc import Callable
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.run import run_attempt, take_part
from rlcore.rundir import RunDir
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import claim_directory
from rlcore.system.disk import lack_of_disk
from rlcore.system.torchrun import follows, under_torchrun


def train(
    config: RunConfig, out: str | os.PathLike[str], *, on_event: Callable[[Event], None] | None = None
) -> RunDir:
    """Train in the directory `out`. An unfinished run there is resumed; a finished one is left alone."""
    if follows():
        from rlcore.distributed.joining import follow

        follow(config)
        return RunDir(out)
    with claim_directory(Path(out), config) as run:
        if not run.finished:
            try:
                run_attempt(config, run, on_event)
            except OSError as error:  # there was no room even to record it
                if known := lack_of_disk(error):
                    raise UserError(known) from error
                raise
        elif under_torchrun():
            take_part(config, run, None)  # the other ranks wait to hear it
        return run
