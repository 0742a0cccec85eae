"""One pass over a source's rows that writes its dataset."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from hashlib import blake2b
from itertools import chain, dropwhile, islice
from typing import Any

from rlcore.datasets import detection, layouts
from rlcore.datasets.canonical import CanonicalRow, read_example
from rlcore.datasets.choices import AnswerSurvey, option_columns
from rlcore.datasets.formats.json_text import LINES
from rlcore.datasets.layouts import Layout
from rlcore.datasets.pairs import detect, read_pair
from rlcore.datasets.question import read_question
from rlcore.datasets.repeats import Repeats, is_game, takes_reference
from rlcore.datasets.source import (
    LONG_ROW,
    MAX_ROW_BYTES,
    MAX_ROWS,
    NeedsChoice,
    NeedsMapping,
    Row,
    RowProgress,
    Rows,
    Source,
    too_many_rows,
)
from rlcore.datasets.store import OFFSETS, Files, reward_columns
from rlcore.datasets.summary import Summary, describe_reasons
from rlcore.datasets.tally import CONFLICT, REPEAT, REPEATED_PAIR, PairTally, Tally
from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, column_name, is_blank, to_line, whole

Items = Iterator[tuple[int, Row | str]]
_SAMPLED_ROWS = 200
_PROBLEM = (
    "problems",
    '{"question": "What is 2 + 3?", "answer": "5"}',
    "problem, with a question and an answer",
)
_PAIR = (
    "pairs",
    '{"prompt": "Say hello.", "chosen": "Hello!", "rejected": "No."}',
    "pair, with a prompt, a chosen and a rejected reply",
)
TOO_DEEP = "nested too deeply"


class Spool:
    """Its file has no name, so it loads only what it wrote itself."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._errors: list[Exception] = []  # a cell may hold one, which pickle could not rebuild

    def append(self, line: int, row: Row | str) -> None:
        start = self._file.tell()
        try:
            _Pickler(self._file, self._errors).dump((line, row))
        except RecursionError:
            self._file.seek(start)
            return self.append(line, TOO_DEEP)
        self._count += 1
        return None

    def __iter__(self) -> Iterator[tuple[int, Row | str]]:
        self._file.seek(0)
        for _ in range(self._count):
            yield _Unpickler(self._file, self._errors).load()

    def close(self) -> None:
        self._file.close()


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, errors: list[Exception]) -> None:
        super().__init__(file, protocol=1)  # later ones cannot rebuild the cells that are subclasses of str
        self._errors = errors

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Exception):
            return None
        self._errors.append(value)
        return len(self._errors) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, errors: list[Exception]) -> None:
        super().__init__(file)
        self._errors = errors

    def persistent_load(self, index: int) -> Exception:
        return self._errors[index]


def build(
    rows: Rows,
    source: Source,
    files: Files,
    file_sha256: str | None,
    progress: RowProgress | None,
    stored: Summary | None = None,
) -> Summary:
    """`stored` is of a library version from before `RULES`, whose rows are to be read as they were then."""
    keeps_disagreeing = has_secret_reference(stored, source) if stored else not source.plain_only
    writer = _Writer(files, Repeats(source, keeps_disagreeing))
    with closing(rows.items), ExitStack() as stack:
        items = _counted(rows, source, progress)
        head = list(islice(dropwhile(writer.skips, items), _SAMPLED_ROWS))
        if not (sample := [row for _, row in head if isinstance(row, dict)]):
            wanted, example, each = _PAIR if source.holds == "pairs" else _PROBLEM
            empty, fix = "it is empty", f"Each line should look like {example}"
            if rows.format != LINES:
                empty, fix = "it has no rows", f"Give it a row for each {each}"
            if source.holds == "any":
                fix += ". Preference pairs have a prompt, a chosen and a rejected reply instead"
            cause = describe_reasons(writer.tally.reasons(), rows.unit) or empty
            raise UserError(f"{source.name} holds no {wanted}: {cause}. {fix}.")
        found = detection.as_stored(stored, source) if stored else detect(sample, source)
        items = chain(head, items)
        if isinstance(found, Layout) and _may_have_options(found, sample):
            found, items = _surveyed(found, items, source, stack.enter_context(closing(Spool())))
        reader = (
            found
            if isinstance(found, Layout)
            else PairTally(replace(found, null_is_empty=rows.format == "xlsx"))
        )
        for line, row in items:
            if isinstance(row, str):
                writer.skip(line, row)
            else:
                writer.add(line, row, reader)
    if not writer.tally.rows:
        cause = describe_reasons(writer.tally.reasons(), rows.unit)
        wanted = f"problems in the {reader.name} layout" if isinstance(reader, Layout) else "usable pairs"
        raise NeedsMapping(
            f"{source.name} holds no {wanted}: {cause}. Correct them, or name other columns.", sample
        )
    for file in files:
        file.flush()
    if isinstance(reader, Layout):
        return replace(writer.tally.summary(rows, reader.name, file_sha256), **writer.repeats.findings())
    return reader.added_to(writer.tally.summary(rows, "", file_sha256))


def has_secret_reference(stored: Summary, source: Source) -> bool:
    """Whether the rows that a version dropped for their other references are a game's, to this task."""
    column = column_name(stored.reference_column or "")
    is_taken = source.reference_unread and takes_reference(stored.columns, column, source.reward_keywords)
    return is_taken and is_game(stored.conflicts, stored.rows + stored.conflicts)


def _may_have_options(layout: Layout, sample: list[Row]) -> bool:
    columns = (option_columns(tuple(layouts.normalised(row))) for row in sample)
    return bool(layout.references) and not layout.as_released and any(columns)


def _surveyed(layout: Layout, items: Items, source: Source, spool: Spool) -> tuple[Layout, Items]:
    """The layout, knowing how all the answers name their options, and the rows to read once more."""
    survey, is_own = AnswerSurvey(), True
    for line, row in items:
        with suppress(ValueError, RecursionError):  # the second reading reports it
            cells = layouts.with_nested(layouts.normalised(row), layout) if isinstance(row, dict) else {}
            answer = cells.get(layouts.reference_column(cells, layout) or "")
            if not is_blank(answer) and (question := read_question(cells, layout)).options:
                survey.add(question.text, question.options, answer)
                is_own &= question.is_own
        spool.append(line, row)
    try:
        layout = replace(layout, answer_readings=survey.readings(source.name, source.first_option))
    except NeedsChoice:
        if not (is_own and source.reference_unread):  # otherwise no one needs the letters
            raise
    return layout, iter(spool)


def _counted(rows: Rows, source: Source, progress: RowProgress | None) -> Items:
    line = 0
    for count, (line, row) in enumerate(rows.items):
        if count >= MAX_ROWS:
            raise too_many_rows(source.name)
        if progress and count % 2000 == 0:
            progress(line, rows.total if rows.total and rows.total > 1 and line <= rows.total else None)
        yield line, row
    if progress:
        progress(line, line)


class _Writer:
    def __init__(self, files: Files, repeats: Repeats) -> None:
        self.tally, self.repeats, self._files = Tally(), repeats, files
        self._ends = (0, 0)
        self._seen: dict[bytes, int] = {}  # each pair's line, by its hash
        files.offsets.write(OFFSETS.pack(*self._ends))

    def skip(self, line: int, reason: str, excerpt: str = "", repeats: int | None = None) -> None:
        reason, excerpt = whole(reason[:300]), whole(excerpt[:200])
        self.tally.skip(line, reason)
        self._files.skipped.write(to_line([line, reason, excerpt, repeats]))

    def skips(self, item: tuple[int, Row | str]) -> bool:
        line, row = item
        if isinstance(row, str):
            self.skip(line, row)
        return isinstance(row, str)

    def add(self, line: int, row: Row, reader: Layout | PairTally) -> None:
        try:
            if isinstance(reader, Layout):
                self._add_problem(line, row, reader)
            else:
                self._add_pair(line, row, reader)
        except RecursionError:
            self.skip(line, TOO_DEEP)
        except ValueError as reason:
            texts = (cell[:200] for cell in row.values() if isinstance(cell, str) and cell)
            self.skip(line, str(reason), " | ".join(texts))

    def _add_problem(self, line: int, row: Row, layout: Layout) -> None:
        example = read_example(row, layout)
        original, canonical = _original(line, example.checks, row), to_line(example.canonical())
        reference = cell_text(example.reference)
        prompt = repr([*((role, text.strip()) for role, text in example.turns), example.prefill])
        columns = reward_columns(row, example.extra, layout.name)
        if layout.name == layouts.CANONICAL.name:
            columns = {name: cell for name, cell in columns.items() if name != "extra"}
        seen = self.repeats.see(line, prompt, reference, columns, example.used[1])
        if seen.repeats is not None:
            return self.skip(line, CONFLICT if seen.disagrees else REPEAT, example.turns[-1][1], seen.repeats)
        if seen.is_variant:
            original = to_line([line, example.checks, row, True])
        self._write(canonical, original)
        return self.tally.keep(row, example, reference)

    def _add_pair(self, line: int, row: Row, pairs: PairTally) -> None:
        pair = read_pair(row, pairs.columns)
        key = _key(repr((pair.turns, pair.chosen, pair.rejected)))
        if (first := self._seen.get(key)) is not None:
            return self.skip(line, REPEATED_PAIR, pair.turns[-1][1], first)
        # Labellers disagree. Keeping only the first would teach a preference that the data does not have.
        if _key(repr((pair.turns, pair.rejected, pair.chosen))) in self._seen:
            pair.notes.append("contradicts an earlier pair")
        self._write(
            to_line(pair.canonical()), _original(line, {"margin": pair.margin, "notes": pair.notes}, row)
        )
        self._seen[key] = line
        pairs.keep(line, pair)
        return self.tally.keep(
            row, CanonicalRow(pair.turns, None, {}, (), None, (pair.prompt_column, None)), ""
        )

    def _write(self, canonical: bytes, original: bytes) -> None:
        self._ends = (self._ends[0] + len(canonical), self._ends[1] + len(original))
        self._files.rows.write(canonical)
        self._files.originals.write(original)
        self._files.offsets.write(OFFSETS.pack(*self._ends))
        self.tally.digest.update(canonical)


def _original(line: int, facts: object, row: Row) -> bytes:
    original = to_line([line, facts, row])
    if len(original) > MAX_ROW_BYTES and len(to_line(row)) > MAX_ROW_BYTES:
        raise ValueError(LONG_ROW)
    return original


def _key(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=15).digest()
