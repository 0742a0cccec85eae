"""Reads preference pairs: finds their columns, and makes each row a prompt with two replies."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os.path import commonprefix
from typing import Any

from rlcore.datasets import layouts
from rlcore.datasets.conversation import Turn, as_messages, checked_text, read_turns
from rlcore.datasets.layouts import Layout, normalised, with_nested
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, Row, Source
from rlcore.datasets.summary import Summary
from rlcore.formats.cells import cell_text, column_name, is_blank, is_scalar, unpacked

IDENTICAL = "the two replies are the same"
NO_QUESTION = "the prompt does not end with a turn from the user"
_SPELLED = re.compile(r"""\s*\[?\s*\{\s*["'](role|content|from|value)["']\s*:""")
_MESSAGE_KEYS = ({"role", "content"}, {"from", "value"})
_WINDOWS_BREAK = re.compile(r"(?<!\r)\r+\n")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
Cell = str | list[Turn]
_MARKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")
_ROLES = {"Human": "user", "Assistant": "assistant"}
_PAUSE = re.compile(r"""\n|[.?!]["')”]*\s|[\u3002\uff1f\uff01]""")
_SPACE = re.compile(r"\s")
PROBLEMS = "problems to solve"
_PROMPTS = ("prompt", "question", "instruction", "problem", "query", "input", "messages", "conversations")
_REPLIES = (
    ("chosen", "rejected"),
    ("chosen_response", "rejected_response"),
    ("chosen_messages", "rejected_messages"),
    ("response_chosen", "response_rejected"),
    ("text_chosen", "text_rejected"),
    ("response_j", "response_k"),
)
_PAIRS_HINT = (
    'This run needs a prompt with a better and a worse reply in each row, such as {"prompt": "Say '
    'hello.", "chosen": "Hello!", "rejected": "No."}. If it has those under other names, name the chosen and '
    "the rejected column."
)
_USES = {
    PROBLEMS: 'It can be a task for GRPO (kind = "grpo"), and that run\'s best and worst rollouts can be '
    "exported as pairs.",
    layouts.STEPWISE: "That trains a process reward model, which Rollscope does not; its prompts can be a "
    "task for GRPO.",
    layouts.UNPAIRED: "That suits KTO, which Rollscope does not train; its prompts can be a task for GRPO, "
    "and a good and a bad completion of one prompt make a pair.",
    layouts.PLAIN_TEXT: "That suits pretraining or supervised fine-tuning, which Rollscope does not do.",
}


class _NoPrompt(ValueError):
    """A row has no prompt, and none can be found in its two texts."""


@dataclass(frozen=True)
class Columns:
    """Which columns hold a pair's prompt and its two replies."""

    prompts: tuple[str, ...]  # the first of these that a row fills is its prompt
    chosen: str
    rejected: str
    null_is_empty: bool = False  # a workbook has no other way to hold an empty reply
    mostly_explicit: bool = False  # then a row with no prompt may have lost it


@dataclass(slots=True)
class Pair:
    """One row, read as a conversation with a chosen and a rejected reply."""

    turns: list[Turn]
    chosen: str
    rejected: str
    margin: float | None
    layout: str  # this row's; a file may mix them
    prompt_column: str  # empty when the prompt is implicit
    notes: list[str]  # what is odd about it, though it is kept

    def canonical(self) -> Row:
        return {"messages": as_messages(self.turns), "chosen": self.chosen, "rejected": self.rejected}


def read_pair(original: Row, columns: Columns) -> Pair:
    """The row as a pair. Raises ValueError with the reason if it cannot become one."""
    row = with_nested(normalised(original), Layout("", columns.prompts, (columns.chosen, columns.rejected)))
    if columns.null_is_empty:
        row = {name: "" if cell is None else cell for name, cell in row.items()}
    column = next((name for name in columns.prompts if not is_blank(row.get(name))), "")
    prompt = _prompt(row, column)
    # Beside real message lists a string is a reply, even one that spells messages.
    literal = isinstance(row.get(column), list)
    chosen, rejected = (_cell(row.get(name), name, literal) for name in (columns.chosen, columns.rejected))
    blank = None if column else next((name for name in columns.prompts if name in row), None)
    if blank and isinstance(chosen, str) and not _is_transcript(chosen):
        raise ValueError(f'no "{blank}"')
    layout, conversations = _conversations(prompt, chosen, rejected)
    system = [] if is_blank(row.get("system")) else [("system", _text(row["system"], "system"))]
    notes: list[str] = []
    first, second = (
        _mended(system + turns if turns[:1] != system else turns, notes) for turns in conversations
    )
    _check(first, second)
    if not (first[-1][1] and second[-1][1]):
        notes.append(f"the {'rejected' if first[-1][1] else 'chosen'} reply is empty")
    if columns.mostly_explicit and layout == "implicit prompt, text":
        notes.append("it has no prompt, so the words that both texts start with are taken for one")
    margin = _margin(row, notes)
    if column == "messages" and layout == "explicit prompt, messages" and isinstance(chosen, str):
        layout = "canonical"
    return Pair(first[:-1], first[-1][1], second[-1][1], margin, layout, column, [*dict.fromkeys(notes)])


def _text(cell: Any, column: str) -> str:
    if not is_scalar(cell):
        raise ValueError(f'the "{column}" is not text or a list of messages')
    return _unix(checked_text(cell, column))


def _unix(text: str) -> str:
    """Saving a CSV on Windows changes the line breaks inside its cells too."""
    return _WINDOWS_BREAK.sub("\n", text) if "\r" in text else text


def _cell(cell: Any, column: str, literal: bool = False) -> Cell:
    if cell is None or cell == []:
        raise ValueError(f'no "{column}"')
    if isinstance(cell, str) and not literal and _SPELLED.match(cell):
        cell = _spelled(cell, column)
    if not isinstance(cell, list | dict):
        return _text(cell, column)
    turns = read_turns([cell] if isinstance(cell, dict) else cell, column)
    return [(role, _unix(content)) for role, content in turns]


def _spelled(text: str, column: str) -> Any:
    """The messages that the text spells. Other JSON is a reply like any other."""
    # NumPy, and so `Dataset.to_csv`, writes a line break where a list has a comma.
    found = unpacked(_unix(text).replace("}\n {", "}, {"))
    if isinstance(found, str) and text.lstrip().startswith("["):
        raise ValueError(f'the "{column}" starts as a list of messages, but is not valid JSON')
    first = found[0] if isinstance(found, list) else found
    is_message = isinstance(first, dict) and any(first.keys() >= keys for keys in _MESSAGE_KEYS)
    return found if is_message else text


def _prompt(row: Row, column: str) -> Cell | None:
    prompt = _cell(row[column], column) if column else None
    if column == "instruction" and isinstance(prompt, str) and not is_blank(row.get("input")):
        return f"{prompt}\n\n{_text(row['input'], 'input')}"  # Alpaca gives a question in two parts
    return prompt


def _conversations(prompt: Cell | None, chosen: Cell, rejected: Cell) -> tuple[str, list[list[Turn]]]:
    """The layout's name, and the whole conversation that ends in each reply."""
    if prompt is None:
        return _implicit(chosen, rejected)
    marked = isinstance(prompt, str) and _opens_transcript(prompt)
    if isinstance(prompt, list):
        start, form = prompt, "messages"
    elif marked:
        start, form = _transcript_turns(prompt), "transcript"
    else:
        start, form = [("user", prompt)], "text"
    replies = [_reply(cell, isinstance(prompt, str), marked) for cell in (chosen, rejected)]
    if len(start) > 1 and start[-1] in (("assistant", ""), replies[0][-1]):
        start = start[:-1]  # the marker that asks for the reply, or a copy of the chosen one
    if all(turns[0][0] == "assistant" for turns in replies) and start[-1][0] != "user":
        raise ValueError(NO_QUESTION)
    if start[-1][0] == "user" and all(turns[0][0] != "assistant" for turns in replies):
        form = "repeated in both conversations"
    return f"explicit prompt, {form}", [_continued(start, turns) for turns in replies]


def _reply(cell: Cell, beside_text: bool, beside_transcript: bool) -> list[Turn]:
    if isinstance(cell, list):
        return cell
    if beside_text and cell.startswith("Human:") and _is_transcript(cell):
        return _transcript_turns(cell)
    if beside_transcript:
        return _transcript_turns(cell if cell.startswith("Assistant:") else f"Assistant: {cell}")
    return [("assistant", cell)]


def _continued(start: list[Turn], turns: list[Turn]) -> list[Turn]:
    """The reply's turns after the prompt's, unless they repeat them."""
    if turns[0][0] == "assistant" or turns[: len(start)] == start:
        return turns if turns[0][0] != "assistant" else start + turns
    if start[-1][0] != "user":
        return start + turns
    question = start[-1][1]
    if not any(role == "user" and said and (question in said or said in question) for role, said in turns):
        raise ValueError('the conversations do not hold the prompt (to ignore it, name "none" as its column)')
    return [start[0], *turns] if start[0][0] == "system" != turns[0][0] else turns


def _implicit(chosen: Cell, rejected: Cell) -> tuple[str, list[list[Turn]]]:
    if isinstance(chosen, list) and isinstance(rejected, list):
        return "implicit prompt, messages", [chosen, rejected]
    if isinstance(chosen, list) or isinstance(rejected, list):
        raise ValueError("one conversation is text and the other a list of messages")
    if any(_is_transcript(text) or text.startswith("Human:") for text in (chosen, rejected)):
        if not all("Human:" in text for text in (chosen, rejected)):
            raise ValueError("one text is a transcript and the other is not")
        return "hh-rlhf transcripts", [_transcript_turns(chosen), _transcript_turns(rejected)]
    if chosen == rejected:
        raise ValueError(IDENTICAL)
    if not (end := _shared_start(chosen, rejected)):
        raise _NoPrompt("no prompt, and the two texts do not start with the same words")
    return "implicit prompt, text", [
        [("user", text[:end].strip()), ("assistant", text[end:].strip())] for text in (chosen, rejected)
    ]


def _mended(turns: list[Turn], notes: list[str]) -> list[Turn]:
    """With each speaker's consecutive turns as one, since many chat templates refuse anything else."""
    mended = []
    for role, run in groupby((turn for turn in turns if turn != ("system", "")), key=lambda turn: turn[0]):
        contents = [content for _, content in run]
        if contents[1:]:
            notes.append(f"{role} turns in a row were joined")
        mended.append((role, "\n\n".join(filter(None, contents))))
    return mended


def _check(first: list[Turn], second: list[Turn]) -> None:
    if not all(turns and turns[-1][0] == "assistant" for turns in (first, second)):
        raise ValueError("a conversation does not end with a reply from the assistant")
    if first[:-1] != second[:-1]:
        raise ValueError("the conversations differ before their last turn")
    roles = [role for role, _ in first[:-1]]
    if roles[-1:] != ["user"] or not first[-2][1]:
        raise ValueError(NO_QUESTION)
    if "system" in roles[1:]:
        raise ValueError("a system turn comes in the middle of the conversation")
    if roles[roles[0] == "system"] != "user":
        raise ValueError("the assistant speaks before the user")
    if first[-1] == second[-1]:
        raise ValueError(IDENTICAL)


def _margin(row: Row, notes: list[str]) -> float | None:
    if not is_blank(row.get("margin")):
        margin = _number(row["margin"])
    elif not any(is_blank(row.get(name)) for name in ("score_chosen", "score_rejected")):
        margin = _number(row["score_chosen"]) - _number(row["score_rejected"])
    else:
        return None
    if not math.isfinite(margin):
        notes.append("the margin is not a finite number, and is left out")
        return None
    if margin < 0:
        notes.append("the margin favours the rejected reply")
    return margin


def _number(cell: Any) -> float:
    text = cell_text(cell).strip()
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return math.nan


def _is_transcript(text: str) -> bool:
    """Whether it is marked up as hh-rlhf is. The text comes stripped, as it does from a spreadsheet."""
    return len({*_MARKER.findall(text)}) == 2


def _opens_transcript(text: str) -> bool:
    """Stricter, for a prompt, which may well quote a dialogue."""
    return text.startswith("Human:") or (_is_transcript(text) and text.endswith("\n\nAssistant:"))


def _transcript_turns(text: str) -> list[Turn]:
    """What comes before the first marker is a system prompt."""
    before, *parts = _MARKER.split(text)
    turns = [(_ROLES[name], content.strip()) for name, content in zip(parts[::2], parts[1::2], strict=True)]
    return [("system", before.strip()), *turns] if before.strip() else turns


def _shared_start(first: str, second: str) -> int:
    """How many characters of two unmarked texts are their prompt; 0 when they share not even a word.

    Replies often begin alike, so the end of a line or a sentence is a likelier end than the last word.
    """
    # "Go home" against "Go home now" leaves each a reply.
    shared = commonprefix([first[:-1], second[:-1]])  # noqa: RUF071 - these are not paths
    for boundary in (_PAUSE, _SPACE):
        if end := max((match.end() for match in boundary.finditer(shared)), default=0):
            return end
    return 0


def _reply_columns(names: Collection[str]) -> tuple[str, str] | None:
    return next((both for both in _REPLIES if all(name in names for name in both)), None)


def offers_pairs(summary: Summary) -> bool:
    """Whether it holds pairs, or problems whose rows have a chosen and a rejected reply as well."""
    return summary.holds == "pairs" or bool(_reply_columns({*map(column_name, summary.columns)}))


def detect(sample: Sequence[Row], source: Source) -> Layout | Columns:
    """The layout of the problems, or the columns of the pairs, that these first rows hold.

    What reads as a task is one, unless pairs are asked for or their columns are named.
    """
    named = source.chosen_column or source.rejected_column
    if source.holds == "any" and named and (source.reference_column or NO_REFERENCE) != NO_REFERENCE:
        raise NeedsMapping(
            "Pairs have no reference. Name either the reference column, for a task, or the chosen and "
            "the rejected column.",
            sample,
        )
    if source.holds == "pairs" or (source.holds == "any" and named):
        return _find_columns(sample, source)
    paired = any(_reply_columns(layouts.normalised(row)) for row in sample)
    if source.holds == "any" and paired and source.has_no_prompt and not source.reference_column:
        return _find_columns(sample, source)
    try:
        return layouts.detect(sample, source)
    except (NotTaskData, NeedsMapping) as error:
        if source.holds == "any" and isinstance(error, NotTaskData) and not paired:
            raise NotTaskData(f"{error} {_PAIRS_HINT}") from None
        if source.holds == "problems" or source.reference_column or not paired:
            raise
    return _find_columns(sample, source)


def not_pairs(name: str, kind: str) -> NotTaskData:
    return NotTaskData(f"{name} holds {kind}, not preference pairs. {_USES[kind]} {_PAIRS_HINT}")


def _find_columns(sample: Sequence[Row], source: Source) -> Columns:
    rows = [layouts.normalised(row) for row in sample]
    names = {name for row in rows for name in row}
    usual = _reply_columns(names)
    if not usual and not (source.chosen_column or source.rejected_column):
        raise _without_pairs(rows, sample, source)
    chosen, rejected = (
        layouts.existing(given or default, rows, sample, source)
        for given, default in zip(
            (source.chosen_column, source.rejected_column), usual or _REPLIES[0], strict=True
        )
    )
    if chosen == rejected:
        raise NeedsMapping(
            f'"{chosen}" is named as both the chosen and the rejected column of {source.name}. Name two.',
            sample,
        )
    if not source.prompt_column:
        columns = Columns(
            tuple(name for name in _PROMPTS if name not in (chosen, rejected)), chosen, rejected
        )
        # The rest would pass for implicit pairs whose prompt is "I" or "The".
        if 2 * sum(_lacks_prompt(row, columns) for row in sample) > len(sample):
            raise NeedsMapping(
                f"{source.name} has chosen and rejected replies, but no prompt for them. Its columns are: "
                f"{layouts.listed_columns(sample)}. Name the prompt column, or add one.",
                sample,
            )
        explicit = sum(any(name in row for name in columns.prompts) for row in rows)
        return replace(columns, mostly_explicit=2 * explicit > len(rows))
    if source.prompt_column.lower() == NO_REFERENCE:
        return Columns((), chosen, rejected)
    return Columns((layouts.existing(source.prompt_column, rows, sample, source),), chosen, rejected)


def _lacks_prompt(row: Row, columns: Columns) -> bool:
    try:
        read_pair(row, columns)
    except (ValueError, RecursionError) as reason:
        return isinstance(reason, _NoPrompt)
    return False


def _without_pairs(rows: list[Row], sample: Sequence[Row], source: Source) -> NotTaskData | NeedsMapping:
    if (kind := layouts.other_kind(rows)) in _USES:
        return not_pairs(source.name, kind)
    try:
        layouts.detect(sample, replace(source, prompt_column=None, reference_column=None))
    except NeedsMapping:
        return NeedsMapping(
            f'{source.name} has no "chosen" and "rejected" columns. Its columns are: '
            f"{layouts.listed_columns(sample)}. Name the chosen column and the rejected column.",
            sample,
        )
    return not_pairs(source.name, PROBLEMS)
