"""Opens any source, once for as long as it stays the same."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from rlcore.datasets import library, upgrade
from rlcore.datasets.canonical import ProblemReader
from rlcore.datasets.layouts import PAIRS, not_problems
from rlcore.datasets.origin import Origin, locate
from rlcore.datasets.pairs import PROBLEMS, not_pairs
from rlcore.datasets.repeats import taken_columns
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, RowProgress, Source, is_table
from rlcore.datasets.store import Dataset, Files
from rlcore.datasets.summary import Summary
from rlcore.errors import UserError
from rlcore.formats.cells import column_name, to_line
from rlcore.plugins import is_python


def open_dataset(source: Source, progress: RowProgress | None = None) -> Dataset:
    """The source's dataset. `progress` is given the lines or rows read so far, and their total if known."""
    if source.name.startswith("plugin:"):  # nothing tells when its rows change
        return _read(locate(source), progress)
    version = library.find(source.name) if source.name.startswith(library.PREFIX) else None
    path = Path(source.name.rpartition(":")[0] if is_python(source.name) else source.name)
    path = version.folder if version else path
    latest, state = _latest(source), (path, _stamp(path))
    if (dataset := latest.get(state)) is None:
        dataset = _as_asked(version, source, progress)
        latest.clear()  # what was read from an earlier state of the source only takes up disk
        latest[state] = dataset
    return dataset


@lru_cache(maxsize=32)
def _latest(source: Source) -> dict[object, Dataset]:
    """Holds what was last read from the source, by the state that its file was in."""
    return {}


def _as_asked(version: library.Version | None, source: Source, progress: RowProgress | None) -> Dataset:
    try:
        return _from_library(version, source, progress) if version else _read(locate(source), progress)
    except NotTaskData as refusal:
        if source.holds != "problems" or not source.reference_optional or source.reference_column:
            raise
        try:
            pairs = open_dataset(replace(source, holds="pairs", reference_optional=False), progress)
        except UserError:
            raise refusal from None
    return _prompts_of(pairs, source.name)


def _prompts_of(pairs: Dataset, name: str) -> Dataset:
    """Each once, for verifiers that need no reference, such as the reward model that the pairs trained."""
    seen = set()
    with NamedTemporaryFile(suffix=".jsonl") as file:
        for index in range(pairs.size):
            line = to_line({"messages": pairs.row(index)["messages"]})
            if (digest := hashlib.sha256(line).digest()) not in seen:
                seen.add(digest)
                file.write(line)
        file.flush()
        source = Source(name, prompt_column="messages", reference_column=NO_REFERENCE)
        prompts = _read(Origin("file", source, (Path(file.name),)), None)
    prompts.summary = replace(prompts.summary, file_sha256=pairs.summary.file_sha256)
    return prompts


def _from_library(version: library.Version, source: Source, progress: RowProgress | None) -> Dataset:
    summary = version.summary
    as_stored = _is_as_stored(source)
    if source.holds in ("any", summary.holds):
        # An import does not look for the types of a table's columns.
        if not as_stored or (source.for_environment and is_table(summary.format)):
            return _read(version.origin(source), progress)
        if summary.holds != "problems" or not _may_keep_other_rows(summary, source):
            return version.open()
        origin = version.origin(source)
        if not upgrade.is_outdated(summary):
            return _read(origin, progress)
        reread = _read(origin, progress, upgrade.reader_for(summary, origin.source))
        return upgrade.with_regained_rows(summary, reread, version.open)
    # Its original may hold both kinds.
    origin = version.origin(source)
    try:
        return _read(replace(origin, source=replace(origin.source, name=version.source)), progress)
    except NeedsMapping:
        if not as_stored or "demonstrations" in (source.holds, summary.holds):
            raise
    raise not_problems(version.source, PAIRS) if summary.pairs else not_pairs(version.source, PROBLEMS)


def _is_as_stored(source: Source) -> bool:
    """Whether the source says only how its rows are graded, and nothing of how to read them."""
    graded = replace(
        source,
        reference_optional=False,
        reference_unread=False,
        reward_keywords=(),
        for_environment=False,
        reset_keywords=None,
    )
    return graded == Source(source.name, holds=source.holds)


def _may_keep_other_rows(summary: Summary, source: Source) -> bool:
    """Whether this task's verifiers could make problems of other rows than the import did."""
    if source.reference_optional and summary.skipped > summary.duplicates:  # they may lack only a reference
        return True
    if source.holds == "any":
        return False
    if source.for_environment and (summary.skipped or summary.shared):
        return True
    if summary.varies_in or (summary.shared and source.reference_unread):
        return True
    known = (summary.prompt_column, summary.reference_column)
    others = [name for name in summary.columns if name not in known]
    is_converted = "extra" in map(column_name, others)  # then the summary does not name its columns
    takes_more = taken_columns(others, source.reward_keywords) or (is_converted and source.reward_keywords)
    has_repeats = summary.duplicates or summary.shared
    return bool(has_repeats and takes_more) or upgrade.has_secret_reference(summary, source)


def _read(origin: Origin, progress: RowProgress | None, reader: ProblemReader | None = None) -> Dataset:
    files = Files.temporary()
    try:
        reader = upgrade.PlainReader() if origin.source.plain_only else reader
        return Dataset(files, origin.write(files, progress, reader))
    except BaseException:
        files.close()
        raise


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
