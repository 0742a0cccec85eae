"""Checks that the trackers can run, and gives each a process, so that its crash or hang spares training."""

import logging
import netrc
import os
import subprocess
import time
from collections.abc import Container
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from rlcore.config import RunConfig
from rlcore.config.schema import TrackingConfig
from rlcore.errors import UserError
from rlcore.rundir.events import Event
from rlcore.system.children import end_child, start_child

TITLES = {"tensorboard": "TensorBoard", "wandb": "Weights & Biases"}  # by setting, package and extra


def wanted(tracking: TrackingConfig) -> list[str]:
    return [name for name in TITLES if getattr(tracking, name)]


def wandb_mode(tracking: TrackingConfig) -> Literal["online", "offline", "disabled"]:
    """A machine that is set to send nothing sends nothing, whatever a config says."""
    machine = os.environ.get("WANDB_MODE", "")
    if machine == "disabled":
        return "disabled"
    return "offline" if tracking.wandb_offline or machine in ("offline", "dryrun") else "online"


def absent_trackers() -> list[str]:
    return [name for name in TITLES if not find_spec(name)]


def missing_trackers(config: RunConfig, absent: Container[str]) -> list[UserError]:
    return [
        UserError(
            f"Logging to {TITLES[name]} needs the package {name}, which is not installed. "
            f"Run `pip install {name}` where the run trains, or turn this off.",
            f"tracking.{name}",
        )
        for name in wanted(config.tracking)
        if name in absent
    ]


def require_trackers(config: RunConfig) -> None:
    """On the machine that trains, which alone need have a key."""
    if missing := missing_trackers(config, absent_trackers()):
        raise missing[0]
    if config.tracking.wandb and wandb_mode(config.tracking) == "online" and not _has_wandb_key():
        raise UserError(
            "This machine has no key for Weights & Biases. "
            "Set WANDB_API_KEY or run `wandb login` where the run trains, or turn on tracking.wandb_offline.",
            "tracking.wandb",
        )


def _has_wandb_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        # Any of W&B's hosts will do: which one counts may be in a settings file that only wandb reads.
        logins = netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    own = urlsplit(os.environ.get("WANDB_BASE_URL", "")).netloc
    return any("wandb" in host or host == own or login == "user" for host, (login, _, _) in logins.items())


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
