"""Logs to Weights & Biases, as one W&B run for all attempts."""

import os
import secrets
import shutil
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from rlcore.config import to_data
from rlcore.config.schema import TrackingConfig
from rlcore.monitoring.trackers.listener import wandb_mode
from rlcore.monitoring.trackers.points import Point
from rlcore.rundir import RunDir, current_events

_EXIT_CODES = {"finished": 0, "stopped": 255}  # the latter is what wandb itself reports after Ctrl-C
# W&B gets the config and the metrics, and nothing about the machine, its code or its terminal.
_PRIVATE = {
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,  # its monitor would also ask a cloud for the metadata of the machine
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "host": "rollscope",
}


def write(run: Path, folder: Path, tracking: TrackingConfig, points: Iterable[Point]) -> None:
    os.environ["WANDB_ERROR_REPORTING"] = "false"  # read on import; it covers their usage analytics too
    import wandb

    mode, identity, directory = wandb_mode(tracking), _identity(folder), RunDir(run)
    # Offline there is nothing to carry on from, so one whole record takes the place of the earlier ones.
    for earlier in folder.glob(f"offline-run-*-{identity}"):
        shutil.rmtree(earlier)
    logged = wandb.init(
        id=identity,
        name=run.name,
        project=tracking.wandb_project or os.environ.get("WANDB_PROJECT") or "rollscope",
        entity=tracking.wandb_entity,
        config=to_data(directory.config),
        dir=run,
        mode=mode,
        resume="allow" if mode == "online" else None,
        settings=wandb.Settings(silent=True, symlink=False, **_PRIVATE),
    )
    # W&B's own step counts rows, which come in the same order in every attempt. Its history only grows,
    # so the rows that its server already has are skipped.
    logged.define_metric("step")
    logged.define_metric("*", step_metric="step")
    for point in islice(points, logged.step, None):
        logged.log({"step": point.step, **point.scalars})
    endings = current_events(run, "start", "end")
    logged.finish(exit_code=_EXIT_CODES.get(endings[-1].data.get("status", ""), 1))


def _identity(folder: Path) -> str:
    path = folder / "run-id"
    if not (path.exists() and path.stat().st_size):
        path.write_text(secrets.token_hex(8))
    return path.read_text()
