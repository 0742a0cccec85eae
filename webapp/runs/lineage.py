"""Which run's weights another starts from, and how their settings differ."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db.models import Q

from rlcore.config import RunConfig, to_data, validate
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_MODEL, NAMES_A_POLICY
from rlcore.config.imported import known_settings
from rlcore.config.overrides import as_text, locate
from rlcore.errors import UserError
from rlcore.models.commits import at_commit, final_commit, final_folder
from rlcore.rundir import RunDir, find_snapshot, pin_snapshot
from rlcore.rundir.finals import final_at, final_before
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Run
from webapp.runs.selection import with_parents

_MOST_CHILDREN = 6  # in a chain; the lineage lists them all


@dataclass(frozen=True)
class Origin:
    """The run and step that some weights are from."""

    run: Run
    step: int

    def __str__(self) -> str:
        return f"{self.run.name}, step {self.step:,}"


def snapshots(run: Run) -> dict[int, Path]:
    try:
        return RunDir(run.path).snapshots()
    except (UserError, OSError):  # it has not started, or its directory is gone
        return {}


def keep(run: Run, step: int) -> None:
    """Stop the run from removing that snapshot. An imported directory is written to only if it must be."""
    directory = RunDir(run.path)
    find_snapshot(directory, step)
    if not run.external_path:
        pin_snapshot(directory, step)
    elif run.status != Run.Status.FINISHED:
        with suppress(OSError):  # it is read-only
            pin_snapshot(directory, step)


def owner_of(path: str) -> Run | None:
    """The run whose directory holds the path."""
    if "\0" in path or not path.startswith("/"):
        return None
    parents, runs = Path(os.path.realpath(path)).parents, settings.HOME / "runs"
    # A run's directory may be a link to another disk.
    folders = [folder.name for folder in runs.glob("*") if folder.resolve() in parents]
    owners = Run.existing().filter(Q(folder__in=folders) | Q(external_path__in=[*map(str, parents)]))
    # The innermost, since a supervised start from the command line lies inside its run's directory.
    return max(owners.order_by("pk"), key=lambda run: len(run.path.resolve().parts), default=None)


def origin_of(model: str) -> Origin | None:
    """The snapshot that a model's name is, if it is one."""
    if run := owner_of(model):
        # While a run is being extended, its model/ is also among its snapshots.
        named = {Path(model).resolve(), final_folder(model, final_commit(model)).resolve()}
        for step, folder in snapshots(run).items():
            if folder.resolve() in named:
                return Origin(run, step)
    return None


def as_queued(run: Run) -> RunConfig:
    """The config of a run that has yet to begin, with the weights that its models had when it was queued.

    A run whose final model it names may have been extended while it waited.
    """
    data, queued = to_data(run.config), run.created_at.timestamp()
    for key, name in flatten(data).items():
        if key in NAMES_A_POLICY or NAMES_A_MODEL.fullmatch(key):
            step = run.parent_step if key == "model.name" else None
            for folder in (Path(name), Path(name, "model")):  # a reward model may be named by its run
                if (then := final_at(folder, step) if step else final_before(folder, queued)) != folder:
                    table, setting = locate(data, key)
                    table[setting] = str(then)
    return validate(data)


def model_label(run: Run) -> str:
    if not run.parent_step:
        return run.config.model.name
    return (
        str(Origin(run.parent, run.parent_step)) if run.parent else f"a deleted run, step {run.parent_step:,}"
    )


def differences(runs: list[Run], contents: bool = False) -> dict[str, list[str]]:
    """Each setting that is not the same in all of the runs, with its value in each.

    With `contents`, also each file and hub model that they name alike but that changed between them.
    """
    configs = [flatten(known_settings(run.config)) for run in runs]
    if contents:
        readies = list(map(ready_of, runs))
        if all(readies) and len({run.config.model.name for run in runs}) == 1:
            configs = [
                flatten(known_settings(at_commit(r.config, e))) for r, e in zip(runs, readies, strict=True)
            ]
        hashes = list(map(_hashes, runs))
        shared = {key for own in hashes for key in own if sum(key in other for other in hashes) > 1}
        configs = [
            config | {k: own[k] for k in sorted(shared & own.keys())}
            for config, own in zip(configs, hashes, strict=True)
        ]
    keys = dict.fromkeys(key for config in configs for key in config)
    table = {key: [as_text(config.get(key)) for config in configs] for key in keys}
    differing = {key: values for key, values in table.items() if len(set(values)) > 1}
    if "model.name" in differing:
        differing["model.name"] = list(map(model_label, runs))
    return differing


def _hashes(run: Run) -> dict[str, str]:
    """Of the data and the Python that it read."""
    ready = ready_of(run)
    files = dict(ready.get("files", {}))
    for used in (*ready.get("tasks", {}).values(), *ready.get("sets", {}).values()):
        files |= used["python"]
        files |= {module: digest for own in used["modules"].values() for module, digest in own.items()}
    return {f"content of {Path(name).name}": digest[:12] for name, digest in files.items()}


def family(run: Run) -> list[dict[str, Any]]:
    """Its ancestors, oldest first, then itself, then its children; each with what it changed."""
    line = [run]
    while line[0].parent:
        line.insert(0, line[0].parent)
    children = with_parents().filter(parent=run).order_by("parent_step", "pk")
    members = [*enumerate(line), *((len(line), child) for child in children)]
    return [{"run": each, "depth": min(depth, 6), "changes": _changes(each)} for depth, each in members]


def chain(run: Run) -> dict[str, Any] | None:
    """The runs whose weights led to this one's, oldest first, and those that train on from it; if any."""
    line = [run]
    while line[0].parent and line[0].parent_step:
        line.insert(0, line[0].parent)
    children = with_parents().filter(parent=run, parent_step__gt=0).order_by("-pk")[:_MOST_CHILDREN]
    later = [each for each in reversed(children) if each.kind.trains]
    if not (line[1:] or later):
        return None
    steps = [*(each.parent_step for each in line[1:]), None]
    return {
        "start": model_label(line[0]),
        "line": list(map(_link, line, steps)),
        "later": list(map(_link, later)),
    }


def _link(run: Run, left_at: int | None = None) -> dict[str, Any]:
    """With its verdict at the step whose weights the next run took, or else at its latest evaluation."""
    evaluations = run.events.filter(kind="eval", step__gt=0).order_by("seq")
    shown = (evaluations.filter(step__lte=left_at) if left_at else evaluations).last()
    return {"run": run, "step": shown and shown.step, "verdict": shown and shown.data.get("verdict")}


def _changes(run: Run) -> dict[str, list[str]]:
    if not run.parent:
        return {}
    changed = differences([run.parent, run])
    return {key: values for key, values in changed.items() if key not in ("model.name", "model.revision")}
