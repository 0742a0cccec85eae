"""An import into the library as a background job, and the uploads that wait for one."""

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from rlcore.datasets import library
from rlcore.datasets.origin import Origin
from rlcore.datasets.run_demonstrations import RunDemonstrations
from rlcore.datasets.run_pairs import RunPairs
from rlcore.datasets.source import COLUMNS, SETTINGS, NeedsChoice, NeedsMapping, Source, read_choices
from rlcore.errors import UserError
from rlcore.rundir import RunDir

KEPT_DAYS = 7


def run_import(request: dict[str, Any], progress: Callable[..., None]) -> dict[str, Any]:
    """The request has the `name` to save as, a `source`, and any of `settings.CHOICES`.

    With an `upload`, or the directory of a `run` to take pairs or some `rollouts` from, the source is only
    what messages call it. The result names the version, or has a `problem`, the `reading` so far, and either
    the `columns` to choose from or the `setting` to give one of the `options`.
    """
    if "run" in request:
        return (_save_rollouts if "rollouts" in request else _save_pairs)(request, progress)
    choices = read_choices(request)
    origin = _origin(Source(request["source"], holds="any", **choices), request.get("upload"), progress)
    if "upload" not in request:
        # What is left empty is detected afresh, whatever an earlier version was told.
        shown = (*COLUMNS, *(key for key in SETTINGS if key in request))
        origin = replace(origin, source=replace(origin.source, **{key: choices[key] for key in shown}))
    progress("Opening the file")
    try:
        version, new = library.save(
            request["name"], origin, lambda done, total: progress("Reading", done, total, "rows")
        )
    except (NeedsChoice, NeedsMapping) as error:
        asked = {"problem": str(error), "reading": asdict(error.reading)}
        if isinstance(error, NeedsChoice):
            return asked | {"setting": error.setting, "options": error.options}
        return asked | {"columns": list(islice(error.columns.items(), 200))}
    if upload := request.get("upload"):
        discard(upload)
    return {"name": version.name, "version": version.version, "new": new}


def _save_pairs(request: dict[str, Any], progress: Callable[..., None]) -> dict[str, Any]:
    pairs = RunPairs(RunDir(request["run"]), request["has_rollouts"])
    with _spooled(pairs, lambda: progress("Pairing rollouts", pairs.groups, None, "groups")) as path:
        if not pairs.pairs:
            raise pairs.none_found()
        return _save_file(request, path, Source(f"{request['source']}: {pairs.account()[0]}", holds="pairs"))


def _save_rollouts(request: dict[str, Any], progress: Callable[..., None]) -> dict[str, Any]:
    rows, total = RunDemonstrations(RunDir(request["run"]), request["rollouts"]), len(request["rollouts"])
    with _spooled(rows, lambda: progress("Reading", rows.read, total, "rollouts")) as path:
        if not rows.kept:
            raise rows.none_found()
        source = Source(f"{request['source']}: {rows.account()}", holds="demonstrations")
        return _save_file(request, path, source)


@contextmanager
def _spooled(lines: Iterable[bytes], report: Callable[[], None]) -> Iterator[Path]:
    """A temporary file with the lines."""
    try:
        upload, path = new_upload("rows.jsonl")
        with ExitStack() as stack:
            stack.callback(discard, upload)
            with path.open("wb") as file:
                for line in lines:
                    file.write(line)
                    report()
            yield path
    except OSError as error:
        raise library.unwritable(error) from None


def _save_file(request: dict[str, Any], path: Path, source: Source) -> dict[str, Any]:
    version, new = library.save(request["name"], Origin("file", source, (path,)))
    return {"name": version.name, "version": version.version, "new": new}


def _origin(source: Source, upload: str | None, progress: Callable[..., None]) -> Origin:
    if upload:
        if not (path := uploaded(upload)):
            raise UserError(f"The upload of {source.name} is no longer there. Upload it again.")
        return Origin("file", source, (path,))
    progress("Finding the files")
    return library.origin_of(source, lambda done, total: progress("Downloading", done, total, "bytes"))


def new_upload(file_name: str) -> tuple[str, Path]:
    """An upload's id, and where to put its file. Of the given name, only the extension is used."""
    _sweep()
    upload = secrets.token_hex(16)
    extension = re.search(r"(\.[a-z]{1,8}){0,2}$", file_name.lower())
    _folder(upload).mkdir(parents=True)
    return upload, _folder(upload) / f"upload{extension[0] if extension else ''}"


def uploaded(upload: str) -> Path | None:
    return next(_folder(upload).glob("upload*"), None)


def discard(upload: str) -> None:
    shutil.rmtree(_folder(upload), ignore_errors=True)


def _folder(upload: str) -> Path:
    return library.root() / f".upload-{upload}"


def _sweep() -> None:
    """Removes uploads that nobody came back to, and what killed imports left."""
    for pattern, days in ((".upload-*", KEPT_DAYS), (".import-*", 1)):
        for folder in library.root().glob(pattern):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - days * 86400:
                    shutil.rmtree(folder)
