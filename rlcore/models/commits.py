"""Holds each hub model to one commit, so that a branch which moves changes nothing under a run.

Another run's `model/` moves too, when that run is extended. It is held to its step in the same way.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.rundir import RunDir, began_with
from rlcore.rundir.finals import final_at, run_of_final, step_in_model

Commits = dict[str, str]  # by `reference`

_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})")
FINAL = "final"  # the revision that a run's model/ stands for. Its commits are written as in "step-100"
_FIRST_FINAL = "step-0"
_pinned: ContextVar[Commits] = ContextVar("pinned")


def reference(name: str, revision: str | None = None) -> str:
    return f"{name}@{revision or 'main'}"


@contextmanager
def pinned(commits: Mapping[str, str]) -> Iterator[None]:
    """Within it, a reference stands for the commit given here, or else for the first that is found."""
    token = _pinned.set(pins())  # an inner block adds to the outer one's
    pins().update(commits)
    try:
        yield
    finally:
        _pinned.reset(token)


def pins() -> Commits:
    """The commits that are held now. Outside `pinned`, what is added to them is forgotten."""
    return _pinned.get({})


def hub_origin(folder: str | Path) -> tuple[str, str] | None:
    """The hub id and the commit of a folder in one of the hub's caches."""
    found = _SNAPSHOT.fullmatch(os.path.realpath(folder))
    return (found[1].replace("--", "/"), found[2]) if found else None


def commits_of(run: RunDir) -> Commits:
    """The commits that a run has used. One that has no results yet is bound to none."""
    if not (began := began_with(run)):
        return {}
    # One that recorded no step for a run's model began before runs could be extended.
    rewards = began.get("reward_models", {})
    names = [run.config.model.name, *rewards, *(f"{name}/model" for name in rewards)]
    return {reference(name, FINAL): _FIRST_FINAL for name in names if run_of_final(name)} | began["commits"]


def final_commit(name: str | Path) -> str | None:
    """What a run's `model/` is at now. Any other folder has none."""
    return f"step-{step_in_model(run)}" if (run := run_of_final(name)) else None


def final_folder(name: str, commit: str | None) -> Path:
    """Where the weights are that a run's `model/` had at that commit. Any other folder is itself."""
    step = re.fullmatch(r"step-(\d+)", commit or "")
    return final_at(name, int(step[1])) if step else Path(name)


def held_folder(name: str) -> str:
    """A model's name, or if it is a run's `model/` that has moved on, the folder of the pinned weights."""
    if not (commit := final_commit(name)):
        return name
    folder = final_folder(name, pins().setdefault(reference(name, FINAL), commit))
    if folder != Path(name) and not folder.is_dir():
        raise UserError(
            f"The run that made {name} has been extended since, and the weights that it had then are gone. "
            f"Restore {folder}.",
            "model.name",
        )
    return str(folder)


def starting_model(config: RunConfig, ready: Mapping[str, Any]) -> str:
    """A run's `model.name`, or the folder that those weights have moved to, given its `ready` event."""
    name = config.model.name
    if not (ready and run_of_final(name)):
        return name
    return str(final_folder(name, ready.get("commits", {}).get(reference(name, FINAL), _FIRST_FINAL)))


def starting_model_folder(config: RunConfig, ready: Mapping[str, Any]) -> Path | None:
    """Where a run found its starting model, or where those weights have moved to."""
    name = starting_model(config, ready)
    folder = ready.get("model_folder") if name == config.model.name else name
    return Path(folder) if folder else None


def at_commit(config: RunConfig, ready: Mapping[str, Any]) -> RunConfig:
    """A run's config with its model and any teacher at their first commits, given its `ready` event."""
    model = config.model
    commit = ready.get("commits", {}).get(reference(model.name, model.revision), model.revision)
    held = {"name": starting_model(config, ready), "revision": commit}
    tables: dict[str, Any] = {"model": model.model_copy(update=held)}
    if name := (teacher := config.teacher).name:
        commits = ready.get("commits", {})
        held = {
            "name": str(final_folder(name, commits.get(reference(name, FINAL))))
            if run_of_final(name)
            else name,
            "revision": commits.get(reference(name, teacher.revision), teacher.revision),
        }
        tables["teacher"] = teacher.model_copy(update=held)
    return config.model_copy(update=tables)
