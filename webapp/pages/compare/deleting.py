"""Deletes runs: their rows, and all of their directories that no other run depends on.

Weights that another run uses stay where they were for as long as it does. A note in the home's kept/
marks each such directory, so that no other is ever tidied away.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db.models import Sum
from django.db.models.fields import IntegerField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from rlcore.config import to_data
from rlcore.config.files import NAMES_A_FILE, NAMES_A_MODEL, each_value
from rlcore.imported import COPIES
from rlcore.models.ancestry import base_of
from rlcore.rundir.finals import LINKS, earlier_finals, final_notes
from rlcore.system.folders import real
from webapp.pages.weights.merging import remove_merges
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run
from webapp.runs.purging import discard
from webapp.runs.selection import fetch, named


@dataclass(frozen=True)
class Dependency:
    """A path that a run uses, and that must therefore stay."""

    run: Run
    path: Path
    why: str  # follows the run's name


@never_cache  # or Back would ask again about a run that has gone
def delete_runs(request: HttpRequest) -> HttpResponse:
    """Asks first. Of several runs, those that cannot go stay, with the reason."""
    runs = fetch(named(request.POST if request.method == "POST" else request.GET))
    refused = _refusals(runs)
    going = [run for run in runs if run not in refused]
    if request.method == "POST":
        refused |= _delete(going)
        if not refused:
            return redirect("runs")
        going = []
    dependencies = _dependencies_of(_others(going))
    losses = [_loss(run, dependencies) for run in going]
    sizes = ((name, _size(path, _needed_in(path, dependencies))) for path, name in _leftovers().items())
    released = [{"name": name, "bytes": freed} for name, freed in sizes if freed and going]
    context = {
        "losses": losses,
        "refused": refused,
        "released": released,
        "bytes": sum(each["bytes"] for each in (*losses, *released)),
        "any_own": any(not run.external_path for run in going),
    }
    return render(request, "compare/delete.html", context)


def _refusals(runs: list[Run]) -> dict[Run, str]:
    """Why each run that must stay does."""
    own = [run for run in runs if not run.external_path]  # an imported run's folder stays in any case
    holding = {
        run: f"Its directory holds that of {other.name} (#{other.pk}), which was imported. Move that one out."
        for other in _others(runs)
        for run in own
        if other.external_path and any(map(other.path.is_relative_to, (run.path, run.path.resolve())))
    }
    return holding | {run: f"It is {run.status}. Stop it first." for run in own if run.active}


def _delete(runs: list[Run]) -> dict[Run, str]:
    """Returns why each run that is still there is. Its directory goes first, so it can be deleted again."""
    failed = {}
    # Forks go before their parents, so that one which cannot go still has its weights.
    waiting = sorted(runs, key=lambda run: run.pk)
    dependencies = _dependencies_of(_others(runs))
    for run in reversed(waiting):
        own = _dependencies_of([run])
        try:
            if not run.external_path:
                _clear(run.path, run.name, dependencies)
            elif run.path.parent == settings.HOME / COPIES:  # our own copy of another trainer's logs
                _prune(run.path, ())
        except OSError as error:
            failed[run] = f"Its directory could not be removed ({error}). Put that right, and try again."
            dependencies += own
        else:
            remove_merges(run)
            discard(run)
    for path, name in _leftovers().items():
        with suppress(OSError):  # the next deletion tries again
            _clear(path, name, dependencies)
    return failed


def _others(runs: list[Run]) -> list[Run]:
    return list(Run.existing().exclude(pk__in=[run.pk for run in runs]).defer("log_tail").order_by("pk"))


def _loss(run: Run, dependencies: list[Dependency]) -> dict[str, Any]:
    rollouts = Sum(Cast(KT("data__rollouts"), IntegerField()))  # far fewer rows than the rollouts' own
    kept = {} if run.external_path else _needed_in(run.path, dependencies)
    return {
        "run": run,
        "bytes": 0 if run.external_path else _size(run.path, kept),
        "rollouts": run.events.filter(kind="step").aggregate(n=rollouts)["n"] or 0,
        "answers": run.answers.count(),
        "kept": [
            {"what": _what(run, path), "bytes": _size(path), "dependencies": _one_each(own)}
            for path, own in kept.items()
        ],
    }


def _what(run: Run, path: Path) -> str:
    if path == run.path / "model":
        return "Its final model"
    step = path.name.removeprefix("snapshot-")
    return f"Its weights of step {int(step):,}" if step.isdecimal() else str(path.relative_to(run.path))


def _one_each(dependencies: list[Dependency]) -> list[Dependency]:
    return list({dependency.run: dependency for dependency in dependencies}.values())


def _dependencies_of(runs: Iterable[Run]) -> list[Dependency]:
    return [
        Dependency(run, Path(name), why) for run in runs for name, why in _named(run) if name.startswith("/")
    ]


def _needed_in(directory: Path, dependencies: Iterable[Dependency]) -> dict[Path, list[Dependency]]:
    """The folders and files of a run's directory that are needed, each with those who need it."""
    found: dict[Path, list[Dependency]] = {}
    # A directory that is a link loses only the link, which a path to its target does without.
    own = real(directory.parent) / directory.name
    for dependency in dependencies:
        paths = (dependency.path, real(dependency.path))
        for inner in {p.relative_to(r) for p in paths for r in (directory, own) if p.is_relative_to(r)}:
            # A reward model may be named by its run's directory.
            named = directory / (inner if inner.parts else "model")
            # What names the final model may mean one from before the run was extended.
            earlier = earlier_finals(directory).values() if named == directory / "model" else ()
            for path in filter(Path.exists, [named, *earlier]):
                found.setdefault(path, []).append(dependency)
    return found


def _leftovers() -> dict[Path, str]:
    """The directories of deleted runs that still hold something, with the names of those runs."""
    listed, found = set(Run.existing().values_list("folder", flat=True)), {}
    for note in _notes().glob("*"):
        if note.name not in listed:  # or its deletion broke off
            with suppress(FileNotFoundError):
                found[settings.HOME / "runs" / note.name] = note.read_text(encoding="utf-8")
    return found


def _clear(directory: Path, name: str, dependencies: Iterable[Dependency]) -> None:
    """Removes all of a run's directory that is not needed."""
    note = _notes() / directory.name
    if kept := _needed_in(directory, dependencies):
        note.parent.mkdir(mode=0o700, exist_ok=True)
        note.write_text(name, encoding="utf-8")
    _prune(
        directory, [*kept, *final_notes(directory).values(), *directory.glob(f"{LINKS}/*")] if kept else []
    )
    if not kept:
        note.unlink(missing_ok=True)


def _size(path: Path, without: Collection[Path] = ()) -> int:
    """The bytes that removing it frees."""
    sizes = {}
    for each in [] if path.is_symlink() else [path, *path.rglob("*")]:
        if each.is_file() and not any(map(each.is_relative_to, without)):
            with suppress(FileNotFoundError):
                stat = each.lstat()
                sizes[stat.st_ino] = stat.st_size  # hard links count once
    return sum(sizes.values())


def _named(run: Run) -> Iterator[tuple[str, str]]:
    config = run.config
    yield config.model.name, run.display.start_use
    teachers = [str(config.teacher.name)] * config.has_teacher
    yield from ((name, "has it as its teacher") for name in teachers)
    adapters = [config.model.name, *teachers, *(snapshots(run).values() if config.lora.rank else ())]
    for base in dict.fromkeys(filter(None, map(base_of, adapters))):
        yield base, "has it as the base of a LoRA adapter"
    for key, value in each_value(to_data(config)).items():
        if NAMES_A_MODEL.fullmatch(key):
            yield value, "takes its reward from it"
        elif NAMES_A_FILE.fullmatch(key):
            yield value, "reads it"


def _prune(path: Path, kept: Collection[Path]) -> None:
    is_folder = path.is_dir() and not path.is_symlink()
    if not any(each.is_relative_to(path) for each in kept):
        shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
    elif is_folder and path not in kept:
        for child in list(path.iterdir()):
            _prune(child, kept)


def _notes() -> Path:
    return settings.HOME / "kept"
