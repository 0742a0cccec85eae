"""Builds a row's prompt from every column that is part of its problem."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rlcore.datasets import layouts
from rlcore.datasets.choices import LISTS, NUMBER, TEXT, VARIABLES, Options, find_options, is_guessed
from rlcore.datasets.conversation import Turn, checked_text, holds_messages, read_prompt, sent
from rlcore.datasets.layouts import Layout
from rlcore.datasets.prompt_format import PromptFormat, cells_at
from rlcore.datasets.source import Row
from rlcore.formats.cells import is_blank, unpacked
from rlcore.formats.chat import is_templated

BEFORE = ("instruction", "context", "passage", "paragraph", "article", "story", "body")
_PASSAGE = re.compile(r"(.*_)?((context|ctx|passage|paragraph|article|document)s?|story)(_text|_?\d+)?")
_NOT_PASSAGE = re.compile(r"(.*_)?(answers?|solution|explanation|negative|neg|has|num|n)_.*")
_AFTER = ("input", "starter_code")
_ADDED = frozenset((*BEFORE, *_AFTER, *LISTS))
_SYSTEM = ("system", "system_prompt", "system_message")
_NO_INPUT = ("<noinput>", "<no input>")  # Alpaca's ways to leave it empty


@dataclass(slots=True)
class Question:
    """A row's prompt, as turns, with the columns that it was built from."""

    turns: list[Turn]  # the last is the user's
    columns: list[str]  # those that it is made of, the main one first
    prefill: str = ""
    is_own: bool = False  # the user has written the whole prompt
    options: Options | None = None  # when it shows them under their letters

    @property
    def text(self) -> str:
        return self.turns[-1][1]

    @property
    def is_open(self) -> bool:
        """Whether it is left to an environment or an agent."""
        return self.is_own and not self.text.strip()

    def add(self, part: str, *columns: str, first: bool = False) -> None:
        """Adds a paragraph to the last turn, unless the turn has it already."""
        self.columns += columns
        if not _holds(self.text, part):
            parts = [part] if _holds(part, self.text) else [part, self.text] if first else [self.text, part]
            self.turns[-1] = ("user", "\n\n".join(parts))


def read_question(row: Row, layout: Layout) -> Question:
    """The prompt of a row whose column names are normalised."""
    is_asked = layout.prompts or layout.prompt_format
    options = find_options(row) if is_asked and layout.name not in layouts.COMPOSITE else None
    if options and len(options.columns) > 1 and not layout.answer_readings:
        options = None  # the answers show that these columns are something else
    if options and options.columns in VARIABLES and not layout.references:
        options = None
    if options and is_guessed(options.columns) and {*layout.references} <= {*options.columns}:
        options = None  # answer1 and answer2 may both be right, and no other column picks between them
    if layout.prompt_format:
        question = _formatted(row, layout, layout.prompt_format, options)
    else:
        question = _as_written(row, layout) if is_asked else Question([("user", "")], [], is_own=True)
    if not question.is_own and (not _ADDED.isdisjoint(row) or passage_columns(row)):
        _add_columns(question, row, layout, options)
    if options and (not question.is_own or _is_only_a_stem(question, row, layout, options)):
        if not options.are_lettered_in(question.text):
            question.turns[-1] = ("user", f"{question.text}\n\n{options.lines}")
        question.columns += options.columns
    if options and options.are_lettered_in(question.text):
        question.options = options
    system = next((name for name in _SYSTEM if name in row and not is_blank(row[name])), None)
    if system and _lacks_system(question, row, system):
        question.turns.insert(0, ("system", checked_text(row[system], system)))
        question.columns.append(system)
    return question


def passage_columns(row: Row) -> list[str]:
    """Those with the usual names, and then those such as flores_passage, if they hold prose."""
    alike = (name for name in row if name not in BEFORE and _is_passage(name))
    return [*(name for name in BEFORE if name in row), *(name for name in alike if is_prose(row[name]))]


def shows(prompt: str, texts: Iterable[str]) -> bool:
    """Whether a prompt whose words are one space apart holds all these texts, however they are spaced."""
    return all(" ".join(text.split()) in prompt for text in texts)


def is_prose(cell: Any) -> bool:
    """Whether it is sentences or a list of them, unlike a count, an id or a file's name."""
    texts = items if isinstance(items := unpacked(cell), list) else [items]
    return all(isinstance(text, str) for text in texts) and any(
        " " in text.strip() or text.endswith(".") or not text.isascii() for text in texts
    )


@lru_cache(maxsize=1024)
def _is_passage(name: str) -> bool:
    return name in BEFORE or bool(_PASSAGE.fullmatch(name) and not _NOT_PASSAGE.fullmatch(name))


def part_text(cell: Any, column: str) -> str:
    """A passage as text. Some sets hold one as a list of paragraphs, or of titled lists of sentences."""
    match unpacked(cell):
        case {"contexts": list(items)} | [*items] if _is_passage(column) and all(
            isinstance(i, str) for i in items
        ):
            cell = "\n\n".join(items)
        case {"title": list(titles), "sentences": list(texts)} if all(isinstance(t, list) for t in texts):
            pages = zip(titles, texts, strict=False)
            cell = "\n\n".join(f"{title}\n{' '.join(str(s).strip() for s in text)}" for title, text in pages)
    return checked_text(cell, column)


def _as_written(row: Row, layout: Layout) -> Question:
    present = [name for name in layout.prompts if name in row] or [layout.usual[0] or layout.prompts[0]]
    column = next((name for name in present if not is_blank(row.get(name))), present[0])
    is_canonical = layout.name == layouts.CANONICAL.name
    turns, prefill = read_prompt(
        row.get(column), column, is_canonical or column == "prompt", layout.prompt_optional
    )
    if column != "prompt":  # elsewhere, a last reply is the gold answer
        prefill = checked_text(row.get("prefill"), "prefill", exact=True) if is_canonical else ""
    is_own = column == "prompt" or holds_messages(row.get(column)) or is_templated(turns[-1][1])
    return Question(turns, [column], prefill, is_own or not turns[-1][1])


def _formatted(row: Row, layout: Layout, form: PromptFormat, options: Options | None) -> Question:
    """Where the format names a conversation, it writes the last user turn, and the other turns stay."""
    question, row = Question([("user", "")], [], is_own=True), layouts.nameable(row)
    texts = {}
    for name in form.names:
        cell = next(cells_at(row, name), None)
        if options and name in LISTS and (name in options.columns or name not in row):
            texts[name] = options.lines
        elif name in layout.prompts or (name == "question" and "messages" in row and name not in row):
            written = _as_written(row, layout.reading(name if name in layout.prompts else "messages"))
            texts[name] = written.text.strip()
            if written.turns[1:] or written.prefill:
                question.turns, question.prefill = written.turns, written.prefill
        else:
            texts[name] = "" if is_blank(cell) else part_text(cell, name)
    if not any(texts.values()):
        raise ValueError(f'no "{form.names[0]}"')
    question.turns[-1] = ("user", sent(form.filled(texts.__getitem__)))
    question.columns = list(texts)
    return question


def _add_columns(question: Question, row: Row, layout: Layout, options: Options | None) -> None:
    def filled(names: Sequence[str]) -> list[str]:
        spare = (name for name in names if name not in question.columns and name not in layout.references)
        return [name for name in spare if not is_blank(row.get(name))]

    for name in reversed(filled(passage_columns(row))):
        question.add(part_text(row[name], name), name, first=True)
    # Beside tests, an input is one of them.
    for name in filled(_AFTER[1:] if layout.name in layouts.COMPOSITE else _AFTER):
        text = part_text(row[name], name)
        if name == "starter_code" and text not in question.text:
            question.add(f"Start from this code:\n```python\n{text}\n```", name)
        elif name != "starter_code" and text.lower() not in _NO_INPUT:
            question.add(text, name)
    if not options:  # those that cannot be lettered are still part of the question
        for name in filled(LISTS):
            if not isinstance(unpacked(row[name]), dict) and unpacked(row[name]) != []:
                question.add(f"Options: {part_text(row[name], name)}", name)


def _is_only_a_stem(question: Question, row: Row, layout: Layout, options: Options) -> bool:
    """Whether `prompt` is merely the file's name for a question, whose answer is a letter or a position."""
    if layout.prompt_format or layout.name != layouts.CHOICE.name or question.columns != ["prompt"]:
        return False
    is_mapped = holds_messages(row["prompt"]) or is_templated(question.text) or "question" in row
    readings = options.named_by(row.get(layouts.reference_column(row, layout) or ""))
    by_position = bool(layout.answer_readings and readings.keys() - {TEXT, NUMBER})
    return by_position and not is_mapped and not all(text in question.text for text in options.texts)


def _lacks_system(question: Question, row: Row, column: str) -> bool:
    """Messages in `prompt` are sent as TRL sends them, and templated text has no place for another turn."""
    whole = ("prompt" in question.columns and holds_messages(row.get("prompt"))) or is_templated(
        question.text
    )
    if whole or column in question.columns or any(role == "system" for role, _ in question.turns):
        return False
    return not _holds(question.text, checked_text(row[column], column))


def _holds(text: str, part: str) -> bool:
    """A word or two may be in a text by chance, as the input "3" is in "Add 3 to the number"."""
    return part == text or (part in text and len(part.split()) > 2)
