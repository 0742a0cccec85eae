"""Holds each hub model to one commit, so that a branch which moves changes nothing under a run."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.rundir import RunDir, began_with

Commits = dict[str, str]  # by `reference`

_SNAPSHOT = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})")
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
    return began_with(run).get("commits", {})


def at_commit(config: RunConfig, ready: Mapping[str, Any]) -> RunConfig:
    """A run's config with the commit that it began from as `model.revision`, given its `ready` event."""
    model = config.model
    commit = ready.get("commits", {}).get(reference(model.name, model.revision), model.revision)
    return config.model_copy(update={"model": model.model_copy(update={"revision": commit})})
