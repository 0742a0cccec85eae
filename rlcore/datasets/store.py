"""An imported dataset: four files, read by position so that threads can share them."""

import json
import os
import re
import struct
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random
from typing import IO, Any, NamedTuple

from rlcore.datasets.column_types import typed_cells
from rlcore.datasets.demonstrations import demonstration_of, split_turns
from rlcore.datasets.repeats import COPY, variant
from rlcore.datasets.summary import Summary
from rlcore.formats.cells import DECODER, cell_text, plain
from rlcore.types import Preference, Problem

OFFSETS = struct.Struct("<QQ")
_UNNOTED = re.compile(rb'\[\d+, \{"margin": [^,]*, "notes": \[\]')


class Files(NamedTuple):
    """The open files that hold a dataset."""

    rows: IO[bytes]  # canonical JSON Lines
    # For each of them: [line, checks or a pair's margin and notes, the row as the source has it], and
    # then true if it is a variant of an earlier row, and then its number if it is a copy of one.
    originals: IO[bytes]
    offsets: IO[bytes]  # where each row starts in those two, and where the last one ends
    skipped: IO[bytes]  # [line, reason, the start of its text, the line that it repeats]

    @classmethod
    def temporary(cls) -> "Files":
        return cls(*(tempfile.TemporaryFile() for _ in cls._fields))

    @classmethod
    def inside(cls, folder: Path, mode: str) -> "Files":
        names = ("rows.jsonl", "originals.jsonl", "offsets.bin", "skipped.jsonl")
        return cls(*((folder / name).open(mode) for name in names))

    def close(self) -> None:
        for file in self:
            file.close()


class Skipped(NamedTuple):
    """A row that the import left out, and why."""

    line: int
    reason: str
    excerpt: str
    repeats: int | None


class Dataset:
    """An imported dataset, whose problems are read from its files by index."""

    def __init__(self, files: Files, summary: Summary) -> None:
        self._files, self.summary, self.size = files, summary, summary.rows
        weakref.finalize(self, files.close)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Problem:
        return self.numbered(index)[1]

    def __iter__(self) -> Iterator[Problem]:
        return map(self.__getitem__, range(self.size))

    def shuffled(self, seed: str) -> Iterator[Problem]:
        return map(self.__getitem__, array("I", Random(seed).sample(range(self.size), self.size)))

    def numbered(self, index: int) -> tuple[int, Problem]:
        """The problem, after its line in the source."""
        row, (line, checks, original, *is_variant) = self._stored(index)
        if self.summary.holds == "demonstrations":
            shown = demonstration_of(plain(row))
            *earlier, (_, asked) = split_turns(shown)[0]
            return line, Problem(
                asked, "", history=tuple(earlier), columns=plain(original), demonstration=shown
            )
        *history, (_, question) = ((turn["role"], turn["content"]) for turn in row["messages"])
        if self.summary.holds == "pairs":
            preference = Preference(row["chosen"], row["rejected"], plain(checks["margin"]))
            return line, Problem(
                question, "", history=tuple(history), columns=plain(original), preference=preference
            )
        extra, reference = row.get("extra", {}), cell_text(row["reference"])
        columns = plain(reward_columns(original, extra, self.summary.layout))
        varies_in = self.summary.varies_in if is_variant or self.summary.all_variants else ()
        told_apart_by = columns | {COPY: is_variant[1]} if is_variant[1:] else columns
        return line, Problem(
            question,
            reference,
            solution=working if isinstance(working := extra.get("working"), str) else None,
            history=tuple(history),
            columns=columns,
            checks=tuple(map(tuple, checks)),
            prefill=row.get("prefill", ""),
            variant=variant(told_apart_by, reference, varies_in) if varies_in else "",
            varies_in=varies_in,
            typed_cells=typed_cells(columns, self.summary.typed_columns),
        )

    def row(self, index: int) -> dict[str, Any]:
        """In canonical form."""
        return plain(self._stored(index)[0])

    def notes(self) -> Iterator[tuple[int, int, list[str]]]:
        """The pairs that were kept although something is odd about them: each one's index, line and notes."""
        if not (self.summary.pairs and self.summary.pairs.notes):
            return
        for index, stored in enumerate(_lines(self._files.originals)):
            if not _UNNOTED.match(stored):  # decoding every row would take minutes in a large set
                line, facts, _ = DECODER.decode(stored.decode())
                yield index, line, facts["notes"]

    def notes_on(self, index: int) -> list[str]:
        return self._stored(index)[1][1]["notes"]

    def _stored(self, index: int) -> list[Any]:
        place = os.pread(
            self._files.offsets.fileno(), 2 * OFFSETS.size, range(self.size)[index] * OFFSETS.size
        )
        return [
            DECODER.decode(os.pread(file.fileno(), end - start, start).decode())
            for file, start, end in zip(self._files[:2], *OFFSETS.iter_unpack(place), strict=True)
        ]

    def canonical(self) -> Iterator[bytes]:
        """The bytes whose hash is `summary.sha256`, in whole lines."""
        return _blocks(self._files.rows)

    def skipped(self, start: int = 0) -> Iterator[Skipped]:
        return (Skipped(*json.loads(line)) for line in islice(_lines(self._files.skipped), start, None))


def reward_columns(original: dict[str, Any], extra: dict[str, Any], layout: str) -> dict[str, Any]:
    """The columns that a reward function is offered. It should find them in a converted file too."""
    return extra | original if layout == "canonical" else original


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    return (line for block in _blocks(file) for line in block.splitlines())


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    offset, rest = 0, b""
    while chunk := os.pread(file.fileno(), 1 << 20, offset):
        offset += len(chunk)
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        yield lines + newline
