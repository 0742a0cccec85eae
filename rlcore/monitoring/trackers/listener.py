"""Gives each tracker a process of its own, so that its crash or hang never touches training."""

import logging
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.monitoring.trackers.requirements import TITLES, wanted
from rlcore.rundir.events import Event
from rlcore.system.children import end_child, start_child

_FINISHING_SECONDS = 60.0  # for all of them to send what is left
logger = logging.getLogger(__name__)


class Trackers:
    """A listener for one attempt's recorder. The processes read the run directory themselves."""

    def __init__(self, config: RunConfig, run: Path) -> None:
        self._tracking, self._run = config.tracking, run
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def __call__(self, event: Event) -> None:
        if event.kind == "ready":
            self._start(event.attempt)
        elif event.kind == "end":
            self._finish()

    def _start(self, attempt: int) -> None:
        arguments = [str(self._run.absolute()), str(attempt), self._tracking.model_dump_json()]
        for name in wanted(self._tracking):
            try:
                self._children[name] = start_child("rlcore.monitoring.trackers.follower", name, *arguments)
            except OSError as error:
                logger.warning("Logging to %s could not start (%s). Training goes on.", TITLES[name], error)

    def _finish(self) -> None:
        deadline = time.monotonic() + _FINISHING_SECONDS
        while self._children:
            name, child = self._children.popitem()
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):  # the run's ending is recorded
                child.wait(max(0.0, deadline - time.monotonic()))
            if child.poll() is None:
                logger.warning("%s may lack the last steps: it did not finish in time.", TITLES[name])
            end_child(child, grace=1)
