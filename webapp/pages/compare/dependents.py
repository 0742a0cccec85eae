"""What a deleted run leaves for other runs: the weights that they need, where they were, while they do.

A note in the home's kept/ marks each such directory, so that no other is ever tidied away.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from rlcore.config import to_data
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_FILE, NAMES_A_MODEL
from rlcore.models.ancestry import base_of
from rlcore.system.folders import real
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run


@dataclass(frozen=True)
class Need:
    run: Run
    path: Path
    why: str  # follows the run's name


def needs_of(runs: Iterable[Run]) -> list[Need]:
    return [Need(run, Path(name), why) for run in runs for name, why in _named(run) if name.startswith("/")]


def needed_in(directory: Path, needs: Iterable[Need]) -> dict[Path, list[Need]]:
    """The folders and files of a run's directory that are needed, each with those who need it."""
    found: dict[Path, list[Need]] = {}
    # A directory that is a link loses only the link, which a path to its target does without.
    own = real(directory.parent) / directory.name
    for need in needs:
        paths = (need.path, real(need.path))
        for inner in {p.relative_to(r) for p in paths for r in (directory, own) if p.is_relative_to(r)}:
            # A reward model may be named by its run's directory.
            if (path := directory / (inner if inner.parts else "model")).exists():
                found.setdefault(path, []).append(need)
    return found


def leftovers() -> dict[Path, str]:
    """The directories of deleted runs that still hold something, with the names of those runs."""
    listed, found = set(Run.existing().values_list("folder", flat=True)), {}
    for note in _notes().glob("*"):
        if note.name not in listed:  # or its deletion broke off
            with suppress(FileNotFoundError):
                found[settings.HOME / "runs" / note.name] = note.read_text(encoding="utf-8")
    return found


def clear(directory: Path, name: str, needs: Iterable[Need]) -> None:
    """Removes all of a run's directory that is not needed."""
    note = _notes() / directory.name
    if kept := needed_in(directory, needs):
        note.parent.mkdir(mode=0o700, exist_ok=True)
        note.write_text(name, encoding="utf-8")
    _prune(directory, kept)
    if not kept:
        note.unlink(missing_ok=True)


def size(path: Path, without: Collection[Path] = ()) -> int:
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
    adapters = [config.model.name, *(snapshots(run).values() if config.lora.rank else ())]
    for base in dict.fromkeys(filter(None, map(base_of, adapters))):
        yield base, "has it as the base of a LoRA adapter"
    for key, value in flatten(to_data(config)).items():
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
