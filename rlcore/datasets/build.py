"""One pass over a source's rows, which writes its dataset and counts what the summary reports."""

import hashlib
import heapq
import pickle
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import chain, dropwhile, islice
from tempfile import TemporaryFile
from typing import IO

from rlcore.datasets import demonstrations, layouts, upgrade
from rlcore.datasets.canonical import CanonicalRow, ProblemReader
from rlcore.datasets.choices import AnswerSurvey, option_columns
from rlcore.datasets.column_types import UNITS, ColumnSurvey, is_units_row
from rlcore.datasets.demonstrations import Form, demonstration_of, read_demonstration, split_turns
from rlcore.datasets.formats.json_text import LINES
from rlcore.datasets.layouts import Layout
from rlcore.datasets.media import media_columns
from rlcore.datasets.pairs import Columns, Pair, detect, read_pair
from rlcore.datasets.question import Question, read_question
from rlcore.datasets.repeats import Repeats, are_placeholders, digest
from rlcore.datasets.source import (
    LONG_ROW,
    MAX_ROW_BYTES,
    MAX_ROWS,
    Items,
    NeedsChoice,
    NeedsMapping,
    Row,
    RowProgress,
    Rows,
    Source,
    is_table,
    too_many_rows,
)
from rlcore.datasets.store import OFFSETS, Files, reward_columns
from rlcore.datasets.summary import Lengths, Pairs, Reason, Summary, describe_reasons
from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, column_name, is_blank, plain, to_line, whole

REPEAT = "repeats an earlier question"
CONFLICT = "repeats an earlier question with a different reference"
REPEATED_PAIR = "repeats an earlier pair"
REPEATED_ROW = "repeats an earlier row"
_DUPLICATES = (REPEAT, CONFLICT, REPEATED_PAIR, REPEATED_ROW)
_MAX_REASONS, _MAX_COLUMNS, _BINS = 20, 200, 30
_SAMPLED_REFERENCES = 2000
_FREE_TEXT = 80  # characters, past which a model will not match prose word for word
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
_DEMONSTRATION = (
    "demonstrations",
    '{"prompt": "Say hello.", "completion": "Hello!"}',
    "demonstration, with a prompt and a completion",
)
_EXAMPLES = {"pairs": _PAIR, "demonstrations": _DEMONSTRATION}
TOO_DEEP = "nested too deeply"


def build(
    rows: Rows,
    source: Source,
    files: Files,
    file_sha256: str | None,
    progress: RowProgress | None,
    reader: ProblemReader | None = None,
) -> Summary:
    """Writes the rows to the files, and returns what it found. With no `reader`, their layout is detected."""
    writer = _Writer(files, Repeats(source, reader.keeps_disagreeing if reader else True))
    with closing(rows.items), ExitStack() as stack:
        items = _counted(rows, source, progress)
        head = list(islice(dropwhile(writer.skips, items), _SAMPLED_ROWS))
        if not (sample := [row for _, row in head if isinstance(row, dict)]):
            wanted, example, each = _EXAMPLES.get(source.holds, _PROBLEM)
            empty, fix = "it is empty", f"Each line should look like {example}"
            if rows.format != LINES:
                empty, fix = "it has no rows", f"Give it a row for each {each}"
            if source.holds == "any":
                fix += ". Preference pairs have a prompt, a chosen and a rejected reply instead"
            cause = describe_reasons(writer.tally.reasons(), rows.unit) or empty
            raise UserError(f"{source.name} holds no {wanted}: {cause}. {fix}.")
        found = reader or _detect(sample, source)
        if isinstance(found, Layout) and is_table(rows.format):
            writer.columns = ColumnSurvey() if source.for_environment else None
            if _is_unasked(sample[0], found) and is_units_row(sample[0], sample[1:]):
                head[0] = head[0][0], UNITS
            # In a table, a gap among prompts is a second header or a note, and no problem to be played.
            if 2 * sum(_is_unasked(row, found) for row in sample) < len(sample):
                found = replace(found, prompt_optional=False)
        items = chain(head, items)
        if isinstance(found, Layout) and _may_have_options(found, sample):
            found, items = _surveyed(found, items, source, stack.enter_context(TemporaryFile()))
        # An import does not know yet whether an environment will get the rows.
        if isinstance(found, Layout) and (
            source.for_environment or (source.holds == "any" and not found.references)
        ):
            writer.repeats.keeps_copies, items = are_placeholders(items, found, source)
        if isinstance(found, Columns):
            target: Reader = PairTally(replace(found, null_is_empty=rows.format == "xlsx"))
        elif isinstance(found, Form):
            target = DemonstrationTally(found)
        else:
            target = ProblemReader(found) if isinstance(found, Layout) else found
        for line, row in items:
            if isinstance(row, str):
                writer.skip(line, row)
            else:
                writer.add(line, row, target)
    if not writer.tally.rows:
        cause = describe_reasons(writer.tally.reasons(), rows.unit)
        wanted = (
            f"problems in the {target.layout.name} layout"
            if isinstance(target, ProblemReader)
            else f"usable {target.holds}"
        )
        raise NeedsMapping(
            f"{source.name} holds no {wanted}: {cause}. Correct them, or name other columns.", sample
        )
    for file in files:
        file.flush()
    if not isinstance(target, ProblemReader):
        return target.added_to(writer.tally.summary(rows, "", file_sha256))
    summary = writer.tally.summary(rows, target.layout.name, file_sha256)
    types = writer.columns.findings(summary.prompt_column, summary.reference_column) if writer.columns else {}
    return replace(summary, **writer.repeats.findings(), **types)


def _detect(sample: list[Row], source: Source) -> Layout | Columns | Form:
    if source.holds == "demonstrations":
        return demonstrations.detect(sample, source)
    return (source.holds == "any" and demonstrations.unmistakable(sample, source)) or detect(sample, source)


def _is_unasked(row: Row, layout: Layout) -> bool:
    """Whether the row would be kept with no question, for an environment or an agent to supply one."""
    if layout.prompts and not layout.prompt_optional:
        return False
    try:
        return read_question(layouts.with_nested(layouts.normalised(row), layout), layout).is_open
    except (ValueError, RecursionError):
        return False


def _may_have_options(layout: Layout, sample: list[Row]) -> bool:
    return bool(layout.references) and any(option_columns(tuple(layouts.normalised(row))) for row in sample)


def _surveyed(layout: Layout, items: Items, source: Source, spool: IO[bytes]) -> tuple[Layout, Items]:
    """The layout, knowing how all the answers name their options, and the rows to read once more.

    A source can be read only once, so its rows wait in `spool`. That file has no name, so nothing is
    unpickled but what is written here.
    """
    survey, is_own, count = AnswerSurvey(), True, 0
    for line, row in items:
        with suppress(ValueError, RecursionError):  # the second reading reports it
            cells = layouts.with_nested(layouts.normalised(row), layout) if isinstance(row, dict) else {}
            answer = cells.get(layouts.reference_column(cells, layout) or "")
            if not is_blank(answer) and (question := read_question(cells, layout)).options:
                survey.add(question.text, question.options, answer)
                is_own &= question.is_own
        try:  # later protocols cannot rebuild the cells that are subclasses of str
            spool.write(pickle.dumps((line, row), protocol=1))
        except RecursionError:
            spool.write(pickle.dumps((line, TOO_DEEP)))
        count += 1
    try:
        layout = replace(layout, answer_readings=survey.readings(source.name, source.first_option))
    except NeedsChoice:
        if not (is_own and source.reference_unread):  # otherwise no one needs the letters
            raise
    spool.seek(0)
    return layout, (pickle.load(spool) for _ in range(count))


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


class Tally:
    """Counts the rows that an import keeps and skips, in memory that grows by a few bytes a row."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = {}
        self._columns: dict[str, None] = {}
        self._used: Counter[tuple[str, str | None]] = Counter()
        self._named: Counter[tuple[str, ...]] = Counter()
        self._kinds: Counter[str] = Counter()
        self._prompts, self._references = array("I"), array("I")
        self._worked = self._unasked = 0
        self._shown: dict[str, None] = {}
        self._media: dict[str, None] = {}

    @property
    def rows(self) -> int:
        return len(self._prompts)

    def skip(self, line: int, reason: str) -> None:
        if reason not in self._lines and len(self._lines) >= _MAX_REASONS and reason not in _DUPLICATES:
            reason = "other reasons"
        self._counts[reason] += 1
        if self._counts[reason] <= 5:
            self._lines.setdefault(reason, []).append(line)

    def keep(self, row: Row, kept: CanonicalRow, reference: str, shown: Sequence[str] = ()) -> None:
        """Counts a row that is kept. `shown` are the columns that reach its prompt."""
        question = kept.question
        used = (question.columns[0] if question.columns else "", kept.reference_column)
        if len(self._columns) < _MAX_COLUMNS and not self._columns.keys() >= row.keys():
            self._columns.update(dict.fromkeys(row))
        self._used[used] += 1
        self._shown.update(dict.fromkeys(shown))
        if media := media_columns(row, (*shown, *used)):
            self._media.update(dict.fromkeys(media[: _MAX_COLUMNS - len(self._media)]))
        self._named[tuple(name for name, _ in kept.checks)] += 1
        self._worked += isinstance(kept.extra.get("working"), str)
        self._unasked += question.is_open
        if self.rows < _SAMPLED_REFERENCES or self.rows % 50 == 0:  # telling prose from mathematics is slow
            self._kinds[kept.verifier or _kind(reference)] += 1 if self.rows < _SAMPLED_REFERENCES else 50
        self._prompts.append(sum(len(content) for _, content in question.turns) + len(question.prefill))
        self._references.append(len(reference))

    def reasons(self) -> tuple[Reason, ...]:
        return tuple(Reason(text, count, tuple(self._lines[text])) for text, count in self._counts.items())

    def summary(self, rows: Rows, layout: str, file_sha256: str | None) -> Summary:
        columns = tuple(map(whole, self._columns))[:_MAX_COLUMNS]
        spelling = {column_name(name): name for name in columns}
        prompt, reference = self._used.most_common(1)[0][0]
        return Summary(
            format=rows.format,
            unit=rows.unit,
            layout=layout,
            columns=columns,
            prompt_column=spelling.get(prompt, prompt),
            reference_column=spelling.get(reference, reference) if reference else None,
            rows=self.rows,
            sha256=self.digest.hexdigest(),
            file_sha256=file_sha256,
            skipped=self._counts.total(),
            duplicates=sum(self._counts[reason] for reason in _DUPLICATES),
            conflicts=self._counts[CONFLICT],
            reasons=self.reasons(),
            worked=self._worked,
            unasked=self._unasked,
            longest=tuple(heapq.nlargest(20, range(self.rows), key=self._prompts.__getitem__)),
            prompt_lengths=_lengths(self._prompts),
            reference_lengths=_lengths(self._references),
            reading=rows.reading,
            rules=upgrade.RULES,
            shown_columns=tuple(spelling.get(name, name) for name in self._shown),
            media_columns=tuple(map(whole, self._media)),
            suits=self._suits(layout),
            verifiers=tuple(sorted({name for names in self._named for name in names})),
        )

    def _suits(self, layout: str) -> str:
        if any(self._named):
            names = next(iter(self._named))
            return names[0] if len(self._named) == 1 and len(names) == 1 else "per_row"
        kinds = self._kinds.copy()
        # Long prose under "answer" is still meant to be matched; as a completion it is one reply of many.
        free = layout in (layouts.COMPLETION.name, layouts.ALPACA.name, layouts.CANONICAL.name)
        kinds["judge" if free else "exact"] += kinds.pop("free text", 0)
        return max(("math", "exact", "choice", "code", "instructions", "judge"), key=kinds.__getitem__)


def _kind(reference: str) -> str:
    from rlcore.verifiers.math import is_prose

    if not reference:
        return "judge"
    if not is_prose(reference[:1000]):
        return "math"
    return "free text" if len(reference) > _FREE_TEXT and not reference.startswith("[") else "exact"


def _lengths(values: Sequence[int]) -> Lengths:
    ordered = sorted(values)
    count, step = len(ordered), ordered[-1] // _BINS + 1
    bins = Counter(value // step for value in ordered)
    return Lengths(
        shortest=ordered[0],
        median=ordered[count // 2],
        mean=round(sum(ordered) / count, 1),
        p95=ordered[count * 95 // 100],
        longest=ordered[-1],
        bin_width=step,
        histogram=tuple(bins[index] for index in range(ordered[-1] // step + 1)),
    )


class PairTally:
    """Counts what only pairs have: their layouts, lengths, margins and notes."""

    holds = "pairs"

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._layouts: Counter[str] = Counter()
        self._notes = Tally()
        self._chosen, self._rejected, self._whole = array("I"), array("I"), array("I")
        self._margins, self._margins_digest = 0, hashlib.sha256()

    def keep(self, line: int, pair: Pair) -> None:
        self._layouts[pair.layout] += 1
        for note in pair.notes:
            self._notes.skip(line, note)
        self._chosen.append(len(pair.chosen))
        self._rejected.append(len(pair.rejected))
        self._whole.append(
            sum(len(said) for _, said in pair.turns) + max(self._chosen[-1], self._rejected[-1])
        )
        self._margins += pair.margin is not None
        self._margins_digest.update(f"{pair.margin} ".encode())

    def added_to(self, summary: Summary) -> Summary:
        spelling = {column_name(name): name for name in summary.columns}
        sizes = (self._chosen, self._rejected)
        pairs = Pairs(
            chosen_column=spelling.get(self.columns.chosen, self.columns.chosen),
            rejected_column=spelling.get(self.columns.rejected, self.columns.rejected),
            chosen_lengths=_lengths(self._chosen),
            rejected_lengths=_lengths(self._rejected),
            chosen_longer=sum(chosen > rejected for chosen, rejected in zip(*sizes, strict=True)),
            chosen_shorter=sum(chosen < rejected for chosen, rejected in zip(*sizes, strict=True)),
            margins=self._margins,
            margins_sha256=self._margins_digest.hexdigest() if self._margins else None,
            notes=self._notes.reasons(),
        )
        longest = tuple(heapq.nlargest(20, range(summary.rows), key=self._whole.__getitem__))
        layout = " and ".join(name for name, _ in self._layouts.most_common())
        return replace(summary, layout=layout, longest=longest, holds="pairs", pairs=pairs)


class DemonstrationTally:
    """Counts what only demonstrations have: their whole lengths, and the prompts that they share."""

    holds = "demonstrations"

    def __init__(self, form: Form) -> None:
        self.form, self._prompts = form, set[bytes]()
        self._replies, self._whole = array("I"), array("I")

    def keep(self, turns: list[tuple[str, str]], reply: str, size: int) -> None:
        self._prompts.add(digest(repr([(role, text.strip()) for role, text in turns]), 15))
        self._replies.append(len(reply))
        self._whole.append(size)

    def added_to(self, summary: Summary) -> Summary:
        spelling = {column_name(name): name for name in summary.columns}
        return replace(
            summary,
            holds="demonstrations",
            layout=self.form.name,
            reference_column=spelling.get(self.form.column, self.form.column),
            reference_lengths=_lengths(self._replies),
            longest=tuple(heapq.nlargest(20, range(summary.rows), key=self._whole.__getitem__)),
            shared=summary.rows - len(self._prompts),
        )


Reader = ProblemReader | PairTally | DemonstrationTally


class _Writer:
    def __init__(self, files: Files, repeats: Repeats) -> None:
        self.tally, self.repeats, self._files = Tally(), repeats, files
        self.columns: ColumnSurvey | None = None
        self._ends = (0, 0)
        self._seen: dict[bytes, int] = {}  # each pair's or demonstration's line, by its hash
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

    def add(self, line: int, row: Row, reader: Reader) -> None:
        try:
            if isinstance(reader, ProblemReader):
                self._add_problem(line, row, reader)
            elif isinstance(reader, PairTally):
                self._add_pair(line, row, reader)
            else:
                self._add_demonstration(line, row, reader)
        except RecursionError:
            self.skip(line, TOO_DEEP)
        except ValueError as reason:
            texts = (cell[:200] for cell in row.values() if isinstance(cell, str) and cell)
            self.skip(line, str(reason), " | ".join(texts))

    def _add_problem(self, line: int, row: Row, reader: ProblemReader) -> None:
        kept, layout = reader.read(row), reader.layout
        question = kept.question
        original, canonical = _original(line, kept.checks, row), to_line(kept.canonical())
        reference = cell_text(kept.reference)
        prompt = repr([*((role, text.strip()) for role, text in question.turns), question.prefill])
        columns = reward_columns(row, kept.extra, layout.name)
        if layout.name == layouts.CANONICAL.name:
            columns = {name: cell for name, cell in columns.items() if name != "extra"}
        seen = self.repeats.see(line, prompt, reference, columns, kept.reference_column)
        if seen.repeats is not None:
            return self.skip(
                line, CONFLICT if seen.disagrees else REPEAT, question.turns[-1][1], seen.repeats
            )
        if seen.is_variant:
            original = to_line([line, kept.checks, row, True, *[seen.copy] * bool(seen.copy)])
        self._write(canonical, original)
        if self.columns:
            self.columns.see(line, row)
        return self.tally.keep(row, kept, reference, question.columns)

    def _add_pair(self, line: int, row: Row, pairs: PairTally) -> None:
        pair = read_pair(row, pairs.columns)
        key = digest(repr((pair.turns, pair.chosen, pair.rejected)), 15)
        if (first := self._seen.get(key)) is not None:
            return self.skip(line, REPEATED_PAIR, pair.turns[-1][1], first)
        # Labellers disagree. Keeping only the first would teach a preference that the data does not have.
        if digest(repr((pair.turns, pair.rejected, pair.chosen)), 15) in self._seen:
            pair.notes.append("contradicts an earlier pair")
        self._write(
            to_line(pair.canonical()), _original(line, {"margin": pair.margin, "notes": pair.notes}, row)
        )
        self._seen[key] = line
        pairs.keep(line, pair)
        return self.tally.keep(row, CanonicalRow(Question(pair.turns, [pair.prompt_column])), "")

    def _add_demonstration(self, line: int, row: Row, tally: DemonstrationTally) -> None:
        kept = read_demonstration(row, tally.form)
        canonical, (turns, reply) = to_line(kept), split_turns(demonstration_of(plain(kept)))
        if (first := self._seen.get(key := hashlib.sha256(canonical).digest()[:15])) is not None:
            return self.skip(line, REPEATED_ROW, turns[-1][1], first)
        self._write(canonical, _original(line, (), row))
        self._seen[key] = line
        tally.keep(turns, reply, len(canonical))
        return self.tally.keep(row, CanonicalRow(Question(turns, [tally.form.prompt_column])), "")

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
