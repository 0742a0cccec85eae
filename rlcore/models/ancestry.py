"""What a model's folder was made from: the runs that trained it, and an adapter's base."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.models.adapters import is_adapter, read_adapter
from rlcore.models.commits import (
    FINAL,
    commits_of,
    final_folder,
    held_folder,
    hub_origin,
    reference,
    starting_model,
    starting_model_folder,
)
from rlcore.rundir import MANIFEST, RunDir, current_events, last_ready, read_rows
from rlcore.rundir.events import Event
from rlcore.rundir.finals import lasting_path, run_of_final


def base_of(model: str | Path) -> str | None:
    """The hub id or folder of the model that it adapts, if it is an adapter's folder that can be read."""
    try:
        return read_adapter(Path(model))["base_model_name_or_path"] if is_adapter(Path(model)) else None
    except (UserError, OSError):
        return None


def portable_adapter(folder: Path) -> dict[str, Any]:
    """An adapter's settings for other programs, with its base under a name that never means other weights."""
    name, revision = base_origin(folder)
    if run_of_final(name):
        name, revision = str(lasting_path(name)), None
    return read_adapter(folder) | {"base_model_name_or_path": name, "revision": revision}


def base_origin(folder: Path) -> tuple[str, str | None]:
    """The name and the revision of an adapter's base: a hub id and a commit wherever those are known."""
    settings = read_adapter(folder)
    name, revision = settings["base_model_name_or_path"], settings.get("revision")
    if run_of_final(name):
        revision = revision or _recorded_commit(folder, reference(name, FINAL))
        if (held := final_folder(name, revision)) != Path(name):
            name, revision = str(held), None
    elif name.startswith("/"):
        name, revision = hub_origin(name) or (name, None)
    elif not revision:
        revision = _recorded_commit(folder, reference(name))
    return name, revision


def _recorded_commit(adapter: Path, base: str) -> str | None:
    with suppress(UserError):  # a damaged run cannot tell
        return next(
            filter(None, (commits_of(run).get(base) for run in makers_of(str(adapter.absolute())))), None
        )
    return None


def makers_of(model: str) -> Iterator[RunDir]:
    """The run whose model it is, then the one that it forked from, and so on, as far as they are here."""
    seen = set()
    while model.startswith("/") and model not in seen:
        seen.add(model)
        above = (each for each in Path(model).parents[:3] if os.path.exists(each / MANIFEST))  # noqa: PTH110
        try:
            run = RunDir(next(above))
            model = run.config.model.name
        except (StopIteration, UserError):  # an adapter that was copied out of its run still names its base
            model = base_of(model) or ""
        else:
            yield run


def trained_from(model: Path) -> Iterator[Path]:
    """The folders that the runs which made the model started from, as far as they are whole models."""
    for run in makers_of(str(model)):
        with suppress(UserError):  # a damaged run cannot tell
            folder = starting_model_folder(run.config, last_ready(run))
            if folder and (folder / "config.json").is_file():
                yield folder


def problems_trained_on(model: str) -> set[str]:
    """The ids of the problems that the runs which made the model drew, up to the step that it is from."""
    problems, model = set(), held_folder(model)
    for run in makers_of(model):
        snapshot = re.fullmatch(r"snapshot-(\d+)", Path(model).name)
        model = run.config.model.name
        with suppress(UserError):  # a damaged run cannot tell
            model = starting_model(run.config, last_ready(run))
            steps: list[Event] = current_events(run.path, "step")
            for event in steps:
                if not snapshot or (event.step or 0) <= int(snapshot[1]):
                    problems |= {row["problem_id"] for row in read_rows(run.path, event)}
                    problems.update(event.data.get("problem_ids", ()))
    return problems
