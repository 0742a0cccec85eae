"""Slows a run down while its MCP or OpenEnv server is down. Its steps would otherwise pass in no time."""

import time
from collections.abc import Sequence

from rlcore.config import RunConfig
from rlcore.config.episodes import is_server
from rlcore.rollouts.collector import PhaseProgress
from rlcore.system.stopping import interruptible
from rlcore.types import Group

FIRST_SECONDS, _MOST_SECONDS = 5.0, 40.0
_LOOK_SECONDS = 0.25


class Backoff:
    def __init__(self, config: RunConfig) -> None:
        self._has_server = [any(map(is_server, task.episode_parts.values())) for task in config.tasks]
        self._seconds = 0.0

    def see(self, groups: Sequence[Group]) -> None:
        """The wait doubles with each step in a row whose episodes all had a server, and all crashed."""
        episodes = [
            (group.prompt.task, each.completion.episode) for group in groups for each in group.rollouts
        ]
        is_down = all(self._has_server[task] and each and each.ending == "crash" for task, each in episodes)
        self._seconds = min(2 * self._seconds or FIRST_SECONDS, _MOST_SECONDS) if is_down else 0.0

    def wait(self, progress: PhaseProgress) -> None:
        until = time.monotonic() + self._seconds
        while time.monotonic() < until:
            with interruptible():
                progress("waiting for the tools' server", 0)
                time.sleep(_LOOK_SECONDS)
