"""One raw row as a pair. A row that cannot become one raises ValueError with the reason."""

import math
import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rlcore.datasets.conversation import Turn, checked_text, read_turns
from rlcore.datasets.layouts import Layout, normalised, with_nested
from rlcore.datasets.pairs.text import is_transcript, opens_transcript, shared_start, transcript_turns
from rlcore.datasets.source import Row
from rlcore.formats.cells import cell_text, is_blank, is_scalar, unpacked

IDENTICAL = "the two replies are the same"
NO_PROMPT = "no prompt, and the two texts do not start with the same words"
NO_QUESTION = "the prompt does not end with a turn from the user"
_SPELLED = re.compile(r"""\s*\[?\s*\{\s*["'](role|content|from|value)["']\s*:""")
_MESSAGE_KEYS = ({"role", "content"}, {"from", "value"})
_WINDOWS_BREAK = re.compile(r"(?<!\r)\r+\n")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})")
Cell = str | list[Turn]


@dataclass(frozen=True)
class Columns:
    prompts: tuple[str, ...]  # the first of these that a row fills is its prompt
    chosen: str
    rejected: str
    null_is_empty: bool = False  # a workbook has no other way to hold an empty reply
    mostly_explicit: bool = False  # then a row with no prompt may have lost it


@dataclass(slots=True)
class Pair:
    turns: list[Turn]
    chosen: str
    rejected: str
    margin: float | None
    layout: str  # this row's; a file may mix them
    prompt_column: str  # empty when the prompt is implicit
    notes: list[str]  # what is odd about it, though it is kept

    def canonical(self) -> Row:
        messages = [{"role": role, "content": content} for role, content in self.turns]
        return {"messages": messages, "chosen": self.chosen, "rejected": self.rejected}


def read_pair(original: Row, columns: Columns) -> Pair:
    row = with_nested(normalised(original), Layout("", columns.prompts, (columns.chosen, columns.rejected)))
    if columns.null_is_empty:
        row = {name: "" if cell is None else cell for name, cell in row.items()}
    column = next((name for name in columns.prompts if not is_blank(row.get(name))), "")
    prompt = _prompt(row, column)
    # Beside real message lists a string is a reply, even one that spells messages.
    literal = isinstance(row.get(column), list)
    chosen, rejected = (_cell(row.get(name), name, literal) for name in (columns.chosen, columns.rejected))
    blank = None if column else next((name for name in columns.prompts if name in row), None)
    if blank and isinstance(chosen, str) and not is_transcript(chosen):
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
    marked = isinstance(prompt, str) and opens_transcript(prompt)
    if isinstance(prompt, list):
        start, form = prompt, "messages"
    elif marked:
        start, form = transcript_turns(prompt), "transcript"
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
    if beside_text and cell.startswith("Human:") and is_transcript(cell):
        return transcript_turns(cell)
    if beside_transcript:
        return transcript_turns(cell if cell.startswith("Assistant:") else f"Assistant: {cell}")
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
    if any(is_transcript(text) or text.startswith("Human:") for text in (chosen, rejected)):
        if not all("Human:" in text for text in (chosen, rejected)):
            raise ValueError("one text is a transcript and the other is not")
        return "hh-rlhf transcripts", [transcript_turns(chosen), transcript_turns(rejected)]
    if chosen == rejected:
        raise ValueError(IDENTICAL)
    if not (end := shared_start(chosen, rejected)):
        raise ValueError(NO_PROMPT)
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
