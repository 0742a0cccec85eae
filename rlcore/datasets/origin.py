"""Where a source's raw rows are: in files on this machine, or behind a Python function."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from rlcore import plugins
from rlcore.datasets.build import build
from rlcore.datasets.canonical import ProblemReader
from rlcore.datasets.formats import open_rows
from rlcore.datasets.source import (
    NeedsChoice,
    NeedsMapping,
    Numbered,
    RowProgress,
    Rows,
    Source,
    require_applicable,
)
from rlcore.datasets.store import Files
from rlcore.datasets.summary import Summary


@dataclass(frozen=True)
class Origin:
    """The files, or the Python function, that hold a source's raw rows."""

    kind: str  # "file", "hub" or "python"
    source: Source  # with the name that messages use
    paths: tuple[Path, ...] = ()

    def write(
        self, files: Files, progress: RowProgress | None, reader: ProblemReader | None = None
    ) -> Summary:
        rows, digest = self.rows(), None
        if self.kind == "file":
            with self.paths[0].open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        try:
            return build(rows, self.source, files, digest, progress, reader)
        except (NeedsChoice, NeedsMapping) as question:
            question.reading = rows.reading
            raise

    def rows(self) -> Rows:
        if not self.paths:
            return Rows(_python_rows(self.source.name), "Python", None, "row")
        if self.kind == "file":
            return _opened(self.paths[0], self.source)
        shards = [_opened(path, replace(self.source, subset=None, split=None)) for path in self.paths]
        if self.kind == "python":
            return Rows(shards[0].items, "Python", shards[0].total, "row")
        total = sum(shard.total or 0 for shard in shards) or None
        return replace(shards[0], items=_joined(shards), format=f"{shards[0].format} on the hub", total=total)


def locate(source: Source, downloading: RowProgress | None = None) -> Origin:
    """The origin of any source but a library version. A hub dataset is downloaded."""
    if plugins.is_python(source.name):
        return Origin("python", source)
    if Path(source.name).is_absolute():
        return Origin("file", source, (Path(source.name),))
    from rlcore.datasets.hub import download

    return Origin("hub", *download(source, downloading))


def _opened(path: Path, source: Source) -> Rows:
    rows = open_rows(path, source)
    require_applicable(source, rows.format)
    return rows


def _joined(shards: list[Rows]) -> Numbered:
    """Numbered as if the files were one."""
    before = 0
    for shard in shards:
        line = 0
        for line, row in shard.items:
            yield before + line, row
        before += line


def _python_rows(name: str) -> Numbered:
    yield from enumerate(plugins.task_rows(name), start=1)
