"""`rollscope data convert`: canonical rows on stdout, and what was found on stderr."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rlcore.datasets import Dataset, NeedsMapping, Source, Summary, library, open_dataset
from rlcore.datasets.source import NeedsChoice, read_choices
from rlcore.datasets.summary import Pairs
from rlcore.errors import UserError
from rlcore.plugins import is_python

_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz", ".csv", ".tsv", ".txt", ".parquet", ".xlsx")


def run_convert(source: str, save: str | None = None, **choices: object) -> None:
    """Prints a dataset's rows, and keeps it under the name `save`. `choices` say how to read it."""
    wanted = Source(_resolved(source), holds="any", **read_choices(choices))
    saved = []
    try:
        if save is None:
            dataset = open_dataset(wanted)
        else:
            name, origin = library.check_name(save), library.origin_of(wanted)
            if origin.paths == (Path(wanted.name),):  # the library's pages show the name
                origin = replace(origin, source=replace(wanted, name=source))
            version, new = library.save(name, origin)
            dataset = version.open()
            saved = [f"{'Saved' if new else 'Already in the library'} as {version.source}"]
    except NeedsChoice as error:
        raise UserError(_printable(f"{error} The option is --{error.setting.replace('_', '-')}.")) from None
    except NeedsMapping as error:
        facts = "; ".join(f"{label.lower()} {value}" for label, value in error.reading.describe())
        how = f" It was read with: {facts}." * bool(error.reading.header_row)
        options = "--prompt-column and --reference-column, or --chosen-column and --rejected-column"
        raise UserError(_printable(f"{error} The options are {options}.{how}")) from None
    sys.stderr.writelines(f"{_printable(line)}\n" for line in _report(dataset))
    sys.stderr.writelines(f"{line}\n" for line in saved)
    sys.stdout.buffer.writelines(dataset.canonical())
    sys.stdout.buffer.flush()


def _resolved(source: str) -> str:
    """A path made absolute. What has the shape of a hub id is one, unless it is a file or named like one."""
    if source.startswith((library.PREFIX, "plugin:")):
        return source
    path = Path(source).expanduser()
    hub_id = source.count("/") == 1 and source[0].isalnum() and not source.lower().endswith(_DATA_SUFFIXES)
    return source if hub_id and not is_python(source) and not path.is_file() else str(path.absolute())


def _report(dataset: Dataset) -> Iterator[str]:
    summary = dataset.summary
    yield f"Format: {summary.format}"
    yield from (f"{label}: {value}" for label, value in summary.reading.describe())
    yield f"Layout: {summary.layout}"
    yield f"Columns: {', '.join(summary.columns)}"
    if summary.holds == "demonstrations":
        yield from _of_demonstrations(summary)
    else:
        yield from _of_pairs(summary, summary.pairs) if summary.pairs else _of_problems(summary)
    yield f"SHA-256: {summary.sha256}"
    for row in dataset.skipped():
        first = f" (first at {summary.unit} {row.repeats})" if row.repeats else ""
        yield f"Skipped {summary.unit} {row.line}: {row.reason}{first}"
    for _, line, notes in dataset.notes():
        yield f"Kept {summary.unit} {line}: {'; '.join(notes)}"


def _of_pairs(summary: Summary, pairs: Pairs) -> Iterator[str]:
    yield f"Prompt column: {summary.prompt_column or 'none, the prompt is what the two have in common'}"
    yield f"Chosen column: {pairs.chosen_column}"
    yield f"Rejected column: {pairs.rejected_column}"
    yield f"Rows: {summary.rows:,} kept, {summary.skipped:,} skipped"
    yield f"Duplicates: {summary.duplicates:,}"
    yield f"Prompt characters: {summary.prompt_lengths.describe()}"
    yield f"Chosen characters: {pairs.chosen_lengths.describe()}"
    yield f"Rejected characters: {pairs.rejected_lengths.describe()}"
    longer, shorter = (count / summary.rows for count in (pairs.chosen_longer, pairs.chosen_shorter))
    yield f"The chosen reply is the longer in {longer:.0%} of pairs, and the shorter in {shorter:.0%}"
    if pairs.margins:
        yield f"Margins: {pairs.margins:,}. Canonical rows leave them out; the library keeps them"


def _of_demonstrations(summary: Summary) -> Iterator[str]:
    yield f'Demonstrations, for a run with kind = "sft", in the column: {summary.reference_column}'
    yield f"Rows: {summary.rows:,} kept, {summary.skipped:,} skipped"
    yield f"Duplicates: {summary.duplicates:,}"
    if summary.shared:
        yield summary.describe_shared()
    yield f"Prompt characters: {summary.prompt_lengths.describe()}"
    yield f"Reply characters: {summary.reference_lengths.describe()}"


def _of_problems(summary: Summary) -> Iterator[str]:
    yield f"Prompt column: {summary.prompt_column or 'none'}"
    if len(summary.shown_columns) > 1:
        yield f"Columns in the prompt: {', '.join(summary.shown_columns)}"
    yield f"Reference column: {summary.reference_column or 'none'}"
    yield f"Verifier: {summary.describe_verifier()}"
    yield f"Rows: {summary.rows:,} kept, {summary.skipped:,} skipped"
    conflicts = f" ({summary.conflicts:,} with a different reference)" if summary.conflicts else ""
    yield f"Duplicates: {summary.duplicates:,}{conflicts}"
    if summary.shared:
        yield summary.describe_shared()
    yield f"Prompt characters: {summary.prompt_lengths.describe()}"
    if summary.reference_column:
        yield f"Reference characters: {summary.reference_lengths.describe()}"


def _printable(line: str) -> str:
    """A column's name must not be able to steer the terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)
