"""Counts what passes during an import, in memory that grows by a few bytes a row."""

import hashlib
import heapq
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rlcore.datasets import layouts
from rlcore.datasets.canonical import CanonicalRow
from rlcore.datasets.media import media_columns
from rlcore.datasets.pairs import Columns, Pair
from rlcore.datasets.source import Row, Rows
from rlcore.datasets.summary import RULES, Lengths, Pairs, Reason, Summary
from rlcore.formats.cells import column_name, whole

REPEAT = "repeats an earlier question"
CONFLICT = "repeats an earlier question with a different reference"
REPEATED_PAIR = "repeats an earlier pair"
_DUPLICATES = (REPEAT, CONFLICT, REPEATED_PAIR)
_MAX_REASONS, _MAX_COLUMNS, _BINS = 20, 200, 30
_SAMPLED_REFERENCES = 2000
_FREE_TEXT = 80  # characters, past which a model will not match prose word for word


class Tally:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self._counts: Counter[str] = Counter()
        self._lines: dict[str, list[int]] = {}
        self._columns: dict[str, None] = {}
        self._used: Counter[tuple[str, str | None]] = Counter()
        self._named: Counter[tuple[str, ...]] = Counter()
        self._kinds: Counter[str] = Counter()
        self._prompts, self._references = array("I"), array("I")
        self._worked = self._media_rows = 0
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

    def keep(self, row: Row, example: CanonicalRow, reference: str) -> None:
        if len(self._columns) < _MAX_COLUMNS and not self._columns.keys() >= row.keys():
            self._columns.update(dict.fromkeys(row))
        self._used[example.used] += 1
        self._shown.update(dict.fromkeys(example.shown))
        if media := media_columns(row, (*example.shown, *example.used)):
            self._media_rows += 1
            self._media.update(dict.fromkeys(media[: _MAX_COLUMNS - len(self._media)]))
        self._named[tuple(name for name, _ in example.checks)] += 1
        self._worked += isinstance(example.extra.get("working"), str)
        if self.rows < _SAMPLED_REFERENCES or self.rows % 50 == 0:  # telling prose from mathematics is slow
            self._kinds[example.verifier or _kind(reference)] += 1 if self.rows < _SAMPLED_REFERENCES else 50
        self._prompts.append(sum(len(content) for _, content in example.turns) + len(example.prefill))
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
            longest=tuple(heapq.nlargest(20, range(self.rows), key=self._prompts.__getitem__)),
            prompt_lengths=lengths(self._prompts),
            reference_lengths=lengths(self._references),
            reading=rows.reading,
            rules=RULES,
            shown_columns=tuple(spelling.get(name, name) for name in self._shown),
            media_columns=tuple(map(whole, self._media)),
            media_rows=self._media_rows,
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


def lengths(values: Sequence[int]) -> Lengths:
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
            chosen_lengths=lengths(self._chosen),
            rejected_lengths=lengths(self._rejected),
            chosen_longer=sum(chosen > rejected for chosen, rejected in zip(*sizes, strict=True)),
            chosen_shorter=sum(chosen < rejected for chosen, rejected in zip(*sizes, strict=True)),
            margins=self._margins,
            margins_sha256=self._margins_digest.hexdigest() if self._margins else None,
            notes=self._notes.reasons(),
        )
        longest = tuple(heapq.nlargest(20, range(summary.rows), key=self._whole.__getitem__))
        layout = " and ".join(name for name, _ in self._layouts.most_common())
        return replace(summary, layout=layout, longest=longest, holds="pairs", pairs=pairs)
