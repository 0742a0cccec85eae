"""Named, immutable versions of datasets, in ROLLSCOPE_HOME/datasets/NAME/VERSION.

A version holds the files of `store.Files`, version.json, and under original/ what it was read from.
Beside it, the empty file VERSION.taken outlasts it, so that its number is never given to other rows.
VERSION.first marks where the name started, or started again after all its versions were deleted.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter

from rlcore.datasets import upgrade
from rlcore.datasets.origin import Origin, locate
from rlcore.datasets.source import RowProgress, Source
from rlcore.datasets.store import Dataset, Files
from rlcore.datasets.summary import Summary
from rlcore.errors import UserError, suggest
from rlcore.formats.cells import to_line
from rlcore.system.home import home, private_folder

FORMAT = 1
PREFIX = "library:"
NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")


@dataclass(frozen=True)
class Version:
    """One immutable version of a named dataset."""

    name: str
    version: int
    folder: Path
    created: datetime
    kind: str  # what it came from: "file", "hub" or "python"
    read_as: Source  # the original's name, and how it was read
    summary: Summary

    @property
    def source(self) -> str:
        return f"{PREFIX}{self.name}@{self.version}"

    def open(self) -> Dataset:
        try:
            return Dataset(Files.inside(self.folder, "rb"), self.summary)
        except OSError:
            raise _damaged(self.folder) from None

    def origin(self, changes: Source) -> Origin:
        """Its original, to be read with the settings that `changes` gives in place of its own."""
        given: dict[str, Any] = {
            key: value
            for key, value in asdict(changes).items()
            if key != "name" and (value or (key == "first_option" and value is not None))
        }
        if changes.reference_column:  # which asks for problems, whatever this version was read as
            given = {"chosen_column": None, "rejected_column": None} | given
        elif changes.chosen_column or changes.rejected_column:
            given["reference_column"] = None
        if changes.prompt_column:
            given.setdefault("prompt_format", None)
        given = upgrade.implied_settings(self.summary) | given
        paths = tuple(sorted((self.folder / "original").iterdir()))
        if self.summary.format == "xlsx":
            named = changes.sheet or changes.subset
            own = upgrade.sheet_read(self.summary, self.read_as, paths[0])
            given |= {"sheet": named or own, "subset": None}
            if given["sheet"] != own:
                given.setdefault("header_row", None)
        source = replace(self.read_as, **given)
        if self.kind != "file" and (source.subset, source.split) != (self.read_as.subset, self.read_as.split):
            raise UserError(f"{self.source} holds one subset and split. Leave them out, or import the other.")
        return Origin(self.kind, source, paths)


_VERSION = TypeAdapter(Version)


def root() -> Path:
    return home() / "datasets"


def versions(name: str | None = None) -> list[Version]:
    """Newest first. One that cannot be read is left out here, and explained when it is named."""
    found = []
    for folder in _folders(name or "[!.]*"):
        try:
            found.append(_load(folder))
        except UserError:
            continue
    return sorted(found, key=lambda version: (version.created, version.version), reverse=True)


def find(source: str) -> Version:
    """The version that library:NAME@N names, or the latest for library:NAME."""
    name, at, number = source.removeprefix(PREFIX).lower().partition("@")
    if NAME.fullmatch(name) and number in map(str, set(_marked(name, "taken")) - set(numbers(name))):
        raise UserError(
            f"{PREFIX}{name}@{number} has been deleted. Import the data again, and start a new run on that."
        )
    if not NAME.fullmatch(name) or not (folders := _folders(name)):
        names = sorted({folder.parent.name for folder in _folders("[!.]*")})
        fix = (
            suggest(name, names)
            if names
            else "Add it under Datasets, or with `rollscope data convert --save`."
        )
        raise UserError(f"The library in {root()} has no dataset named {name}. {fix}")
    for folder in reversed(folders):
        if not at or folder.name == number:
            return _load(folder)
    raise UserError(
        f"{name} has no version {number}. Use one of: {', '.join(each.name for each in folders)}."
    )


def numbers(name: str) -> list[int]:
    """The numbers of a dataset's versions, damaged ones included, in rising order."""
    return [int(folder.name) for folder in _folders(name)] if NAME.fullmatch(name) else []


def first_number(name: str) -> int:
    """The number of the version that a dataset began with, even if that one has been deleted."""
    return max(_marked(name, "first"), default=1)


def pinned(name: str) -> str:
    """library:NAME as library:NAME@N, which always means the same rows. Other sources stay as they are."""
    return find(name).source if name.startswith(PREFIX) else name


def check_name(name: str) -> str:
    if not NAME.fullmatch(name := name.strip().lower()):
        raise UserError(
            f'"{name[:80]}" cannot name a dataset. Use up to 64 letters, digits, dots, _ and -, '
            "starting with a letter or a digit."
        )
    return name


def origin_of(source: Source, downloading: RowProgress | None = None) -> Origin:
    if source.name.startswith(PREFIX):
        return find(source.name).origin(source)
    return locate(source, downloading)


def save(name: str, origin: Origin, progress: RowProgress | None = None) -> tuple[Version, bool]:
    """The version with these rows, and whether it is new."""
    name = check_name(name)
    try:
        private_folder(root().name)
        with tempfile.TemporaryDirectory(prefix=".import-", dir=root()) as scratch:
            (draft := Path(scratch, "version")).mkdir()
            summary = _write(draft, origin, progress)
            with FileLock(root() / ".lock"):
                if same := [each for each in versions(name) if each.summary.content == summary.content]:
                    return same[0], False
                number = 1 + max([*numbers(name), *_marked(name, "taken")], default=0)
                (root() / name).mkdir(exist_ok=True)
                if not numbers(name):
                    _mark(name, number, "first")
                _mark(name, number, "taken")
                return _load(draft.rename(root() / name / str(number))), True
    except OSError as error:
        raise unwritable(error) from None


def delete(name: str, doomed: Iterable[int]) -> None:
    """Removes these versions with their originals. Each goes whole, by a rename, or not at all."""
    try:
        # If the process is killed, the next upload sweeps a folder of this name away.
        with tempfile.TemporaryDirectory(prefix=".import-", dir=root()) as bin_, FileLock(root() / ".lock"):
            for number in set(doomed) & set(numbers(name)):
                _mark(name, number, "taken")
                (root() / name / str(number)).rename(Path(bin_, str(number)))
    except OSError as error:
        raise unwritable(error) from None


def unwritable(error: OSError) -> UserError:
    return UserError(
        f"Cannot write to the library in {root()}: {error.strerror}. Check its space and permissions."
    )


def _write(folder: Path, origin: Origin, progress: RowProgress | None) -> Summary:
    (kept := folder / "original").mkdir()
    if not origin.paths:  # a function is called once, since it may not give the same rows twice
        origin = replace(origin, paths=(_spool(origin, kept / "0000.jsonl"),))
    with closing(Files.inside(folder, "wb")) as files:
        summary = origin.write(files, progress)
        for file in files:
            os.fsync(file.fileno())
    for index, path in enumerate(origin.paths):
        target = kept / f"{index:04}{''.join(path.suffixes[-2:])[-20:]}"
        if path.is_relative_to(root()) and path.parent != kept:
            _link(path, target)  # nothing in the library changes, so versions can share it
        elif path.parent != kept:
            shutil.copyfile(path, target)
    facts = {"format": FORMAT, "created": datetime.now(UTC).isoformat(), "kind": origin.kind}
    facts |= {"read_as": asdict(origin.source), "summary": asdict(summary)}
    (folder / "version.json").write_text(json.dumps(facts))
    return summary


def _spool(origin: Origin, path: Path) -> Path:
    with path.open("wb") as file:
        file.writelines(to_line(row) for _, row in origin.rows().items)
    return path


def _link(path: Path, target: Path) -> None:
    try:
        target.hardlink_to(path)
    except OSError:  # not every file system has links
        shutil.copyfile(path, target)


def _folders(pattern: str) -> list[Path]:
    folders = (folder for folder in root().glob(f"{pattern}/*") if folder.name.isdecimal())
    return sorted(folders, key=lambda folder: int(folder.name))


def _mark(name: str, number: int, mark: str) -> None:
    (root() / name / f"{number}.{mark}").touch()


def _marked(name: str, mark: str) -> list[int]:
    return [int(file.stem) for file in (root() / name).glob(f"*.{mark}") if file.stem.isdecimal()]


def _load(folder: Path) -> Version:
    try:
        facts = json.loads((folder / "version.json").read_text())
        if facts["format"] > FORMAT:
            raise UserError(f"A later release of Rollscope wrote the dataset in {folder}. Upgrade to use it.")
        return _VERSION.validate_python(
            facts | {"name": folder.parent.name, "version": folder.name, "folder": folder}
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise _damaged(folder) from None


def _damaged(folder: Path) -> UserError:
    return UserError(f"The dataset in {folder} is damaged. Delete that folder and import the data again.")
