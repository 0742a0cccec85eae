"""Reads what earlier releases stored in the dataset library, and reads rows again as they did.

A library version never changes, and a resumed run must draw the problems that it began on, so the older
rules of reading stay in force for both. No other module knows them.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlcore.datasets import layouts
from rlcore.datasets.canonical import ProblemReader, final_answer, unwrap_reference
from rlcore.datasets.conversation import read_prompt
from rlcore.datasets.formats import open_rows
from rlcore.datasets.layouts import ANSWERS, QUESTIONS, Layout
from rlcore.datasets.media import media_columns
from rlcore.datasets.question import Question, read_question, shows
from rlcore.datasets.repeats import is_game, takes_reference
from rlcore.datasets.source import Row, Source, settings_for
from rlcore.datasets.store import Dataset
from rlcore.datasets.summary import Summary
from rlcore.errors import UserError
from rlcore.formats.cells import column_name, is_blank, is_scalar
from rlcore.types import Problem

RULES = 2  # of reading rows. Under 1, a prompt was one column, and rows with the same prompt were dropped.
_PROMPTS = ("text", "question", "problem", "prompt", "messages")  # in the order in which rules 1 tried them


class _RulesOneReader(ProblemReader):
    """Reads the prompt from one column and the reference from one cell."""

    canonical_columns = ()

    def __init__(self, layout: Layout, keeps_disagreeing: bool) -> None:
        super().__init__(layout)
        self.keeps_disagreeing = keeps_disagreeing

    def _prompt_column(self, row: Row) -> str:
        return next((name for name in self.layout.prompts if name in row), self.layout.prompts[0])

    def _question(self, row: Row) -> Question:
        column = self._prompt_column(row)
        return Question(read_prompt(row.get(column), column)[0], [column])

    def _reference(self, cell: Any, column: str, extra: Row) -> Any:
        cell = unwrap_reference(cell, column, extra)
        return final_answer(cell, self.layout.references[0], self.layout, extra)

    def _names_function(self, row: Row, question: Question, test: str) -> bool:
        return False


class PlainReader(_RulesOneReader):
    """Reads only questions and answers that are text or numbers, which is what the oldest runs began on."""

    def __init__(self) -> None:
        super().__init__(_under_rules_one(layouts.QUESTION_ANSWER), keeps_disagreeing=False)

    def _question(self, row: Row) -> Question:
        cell = row.get(column := self._prompt_column(row))
        if not (is_blank(cell) or is_scalar(cell)):
            fix = " as in other rows (name the prompt column to keep it)" if isinstance(cell, list) else ""
            raise ValueError(f'the "{column}" is not text or a number{fix}')
        return super()._question(row)

    def _reference(self, cell: Any, column: str, extra: Row) -> Any:
        label = self.layout.references[0]
        if not is_scalar(cell):
            raise ValueError(f'the "{label}" is not text or a number')
        return final_answer(cell, label, self.layout, extra)


@dataclass(frozen=True)
class Shortfall:
    """How an older version's rows differ from those that a new import of its file would give."""

    lost_columns: tuple[str, ...] = ()  # that its prompts lack
    reference_column: str | None = None  # the one that would be read now, if it is another
    has_unanswered: bool = False  # some of its references are "proof" or "notfound"


def is_outdated(summary: Summary) -> bool:
    """Whether the rows were read under earlier rules than today's."""
    return summary.rules < RULES


def implied_settings(summary: Summary) -> dict[str, Any]:
    """The settings with which a version's original is read as it was when the version was stored."""
    return {"decimal": "point"} if is_outdated(summary) and "decimal" in settings_for(summary.format) else {}


def sheet_read(summary: Summary, source: Source, workbook: Path) -> str | None:
    """The sheet that a version was read from. If its name was not stored, it is the one with its columns."""
    if summary.reading.sheet:
        return summary.reading.sheet
    named = replace(source, prompt_column=summary.prompt_column, reference_column=summary.reference_column)
    rows = open_rows(workbook, named)
    with closing(rows.items):
        next(rows.items, None)
    return rows.reading.sheet


def reader_for(summary: Summary, source: Source) -> ProblemReader:
    """A reader that gives the prompts and references of an outdated version."""
    named = Layout(summary.layout, (*QUESTIONS, "messages"), (*ANSWERS, "reference"))
    known = (*layouts.WITH_REFERENCE, layouts.DOLCI, *layouts.WITHOUT_REFERENCE)
    layout = _under_rules_one(next((each for each in known if each.name == summary.layout), named))
    prompt, reference = column_name(summary.prompt_column), column_name(summary.reference_column or "")
    if source.prompt_column:
        layout = layout.reading(prompt)
    if source.reference_column or reference not in layout.references:
        layout = replace(layout, references=(reference,) if reference else ())
    layout = replace(layout, reference_optional=source.reference_optional)
    return _RulesOneReader(layout, has_secret_reference(summary, source))


def with_regained_rows(stored: Summary, reread: Dataset, open_stored: Callable[[], Dataset]) -> Dataset:
    """An outdated version as it was read again for a task, if that gives it rows that its import dropped.

    With no row to gain it stays as it is, even if its file now reads differently.
    """
    if reread.size <= stored.rows:
        return open_stored()
    reread.summary = replace(
        reread.summary, rules=stored.rules, suits=stored.suits, file_sha256=stored.file_sha256
    )
    return reread


def has_secret_reference(stored: Summary, source: Source) -> bool:
    """Whether the rows that a version dropped for their other references are a game's, to this task."""
    column = column_name(stored.reference_column or "")
    is_taken = source.reference_unread and takes_reference(stored.columns, column, source.reward_keywords)
    return is_taken and is_game(stored.conflicts, stored.rows + stored.conflicts)


def media_of(summary: Summary, sample: Sequence[Problem]) -> list[str]:
    """The columns that hold images, audio or video. An outdated import did not look, so the sample says."""
    if not is_outdated(summary):
        return list(summary.media_columns)
    used = [column_name(name) for name in (summary.prompt_column, summary.reference_column) if name]
    return list({name: None for each in sample for name in media_columns(dict(each.columns), used)})


def shortfall(summary: Summary, source: Source, sample: Sequence[Problem]) -> Shortfall:
    """What an outdated version lacks, judged by some of its problems. `source` is how it was read."""
    if summary.layout == layouts.CANONICAL.name:
        return Shortfall()
    rows = [dict(each.columns) for each in sample]
    try:
        layout = layouts.detect(rows, replace(source, holds="problems"))
    except UserError:
        return Shortfall()
    lost: dict[str, None] = {}
    for problem, row in zip(sample, map(layouts.normalised, rows), strict=True):
        with suppress(ValueError):
            question = read_question(layouts.with_nested(row, layout), layout)
            texts = [*(content for _, content in question.turns), question.prefill]
            if question.prefill or not shows(" ".join(problem.asks.split()), texts):
                # Columns a to d are options only if the answer names one of them.
                found = question.options
                if not found or len(found.columns) == 1 or found.named_by(problem.reference):
                    lost |= dict.fromkeys(question.columns[1:] or question.columns)
    is_other = summary.reference_column and layout.usual[1] not in ("", column_name(summary.reference_column))
    unanswered = any(problem.reference.lower() in layouts.UNANSWERED for problem in sample)
    return Shortfall(
        tuple(lost), layout.usual[1] if is_other else None, layout.skips_unanswered and unanswered
    )


def _under_rules_one(layout: Layout) -> Layout:
    prompts = tuple(name for name in _PROMPTS if name in layout.prompts)
    references = tuple(name for name in layout.references if not name.endswith("_answer"))
    return replace(layout, prompts=prompts, references=references)
