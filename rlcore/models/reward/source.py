"""Finds the files of the reward model that a verifier names, and tells when they have changed."""

import hashlib
import os
from pathlib import Path

from rlcore.errors import UserError
from rlcore.models.adapters import is_adapter
from rlcore.models.hashes import file_hash
from rlcore.models.hub import DownloadProgress, find_model, model_files
from rlcore.rundir import MANIFEST, RunDir
from rlcore.rundir.finals import final_notes


def find_reward_model(name: str, *, weights: bool = True, progress: DownloadProgress | None = None) -> Path:
    """The folder of a reward model, given a run's directory, a folder or a hub id."""
    if os.path.isdir(name):  # noqa: PTH112 - Path.is_dir raises on an over-long name
        if Path(name, MANIFEST).exists():
            name = str(_final_model(RunDir(name)))
        elif not Path(name, "config.json").exists() and Path(name, "model/config.json").exists():
            name = str(Path(name, "model"))  # what is kept of a deleted run
        elif not (Path(name, "config.json").exists() or is_adapter(Path(name))):
            raise UserError(
                f"{name} holds neither a run nor a model. Name the directory of a reward-model run, or a "
                "sequence classifier's folder, which has a config.json."
            )
    return find_model(name, weights=weights, progress=progress)


def identity(name: str, folder: Path) -> str:
    """The hub's commit, or the SHA-256 of a folder's files."""
    if not os.path.isdir(name):  # noqa: PTH112
        return folder.name
    whole = hashlib.sha256()
    for path in model_files(folder):
        whole.update(os.fsencode(path.name) + bytes.fromhex(file_hash(path)))
    return whole.hexdigest()


def _final_model(run: RunDir) -> Path:
    if run.config.kind != "reward_model":
        raise UserError(
            f'{run.path} is a run that trained no reward model. Name one with kind = "reward_model".'
        )
    if not (run.finished or final_notes(run.path)):  # model/ stays while it is being extended
        raise UserError(
            f"The reward-model run in {run.path} has not finished. Wait for it or resume it, or name the "
            "folder of one of its snapshots."
        )
    if not run.model_path.is_dir():
        raise UserError(f"The run in {run.path} no longer has its model/ folder. Restore it, or train again.")
    return run.model_path
