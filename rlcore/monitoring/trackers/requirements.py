"""What the trackers that a config asks for need of the machine."""

import netrc
import os
from collections.abc import Container
from importlib.util import find_spec
from typing import Literal
from urllib.parse import urlsplit

from rlcore.config import RunConfig
from rlcore.config.schema import TrackingConfig
from rlcore.errors import UserError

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
