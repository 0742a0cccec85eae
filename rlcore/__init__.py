"""Rollscope's training library.

The names in `__all__` are the public API, described in docs/python.md. Every module below this
one is internal and may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcore.system import telemetry as _telemetry

if TYPE_CHECKING:
    from rlcore.api import check, train
    from rlcore.config import RunConfig, load_config
    from rlcore.errors import UserError
    from rlcore.preflight.findings import Finding
    from rlcore.rundir import RunDir
    from rlcore.rundir.events import Event

__all__ = ["Event", "Finding", "RunConfig", "RunDir", "UserError", "check", "load_config", "train"]

_telemetry.turn_off()  # here, since every way into Rollscope imports this package

# Imported on first use, so that grading processes and the command line start quickly.
_MODULES = {
    "Event": "rlcore.rundir.events",
    "Finding": "rlcore.preflight.findings",
    "RunConfig": "rlcore.config",
    "RunDir": "rlcore.rundir",
    "UserError": "rlcore.errors",
    "check": "rlcore.api",
    "load_config": "rlcore.config",
    "train": "rlcore.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rlcore' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
