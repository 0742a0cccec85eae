"""A prompt cell, as text or as chat messages, read into turns."""

import re
from collections.abc import Sequence
from typing import Any

from rlcore.formats.cells import Doubtful, cell_text, is_blank, is_scalar, unpacked
from rlcore.formats.chat import is_templated

Turn = tuple[str, str]  # role and content
MEDIA = "a message holds something other than text, such as an image"
TOOL_TURNS = "a message is a tool's call or result, which only a supervised run reads"
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_SPELLED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']""")
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_ATTACHMENTS = ("image", "images", "audio", "audios", "video", "videos")
# The model is not known here, so this takes in anything like <|im_start|>, <start_of_turn> or [INST].
_TURN_MARKER = re.compile(r"<[|\uff5c][^<>\n]{1,40}>|<\w+\|>|<\w+_of_\w+>|<\w+:bos>|</?s>|<bos>|\[/?INST\]")


def checked_text(cell: Any, column: str, exact: bool = False) -> str:
    """The cell's text, stripped unless `exact`."""
    if isinstance(cell, Doubtful):
        raise ValueError(f'the "{column}" {cell.reason}')
    text = cell_text(cell)
    if not text.isascii() and _HALF_CHARACTER.search(text):
        raise ValueError("half of a Unicode character")
    return text if exact else text.strip()


def sent(text: str) -> str:
    """The text stripped, unless a chat template wrote it: then its last line break is one of its tokens."""
    return text if _TURN_MARKER.search(text) or is_templated(text) else text.strip()


def as_messages(turns: Sequence[Turn]) -> list[dict[str, str]]:
    return [{"role": role, "content": content} for role, content in turns]


def holds_messages(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_SPELLED_MESSAGES.match(cell)))


def read_turns(cell: Any, column: str, exact: bool = False) -> list[Turn]:
    messages = unpacked(cell) if holds_messages(cell) else None
    if not isinstance(messages, list | tuple):
        raise ValueError(f'the "{column}" is not text or a list of messages')
    return [_turn(message, column, exact) for message in messages]


def read_prompt(
    cell: Any, column: str, exact: bool = False, may_be_open: bool = False
) -> tuple[list[Turn], str]:
    """The turns up to the last from the user, and the reply that follows it.

    With `exact`, messages keep the whitespace at their ends. A prompt that `may_be_open` needs no question,
    and then ends in an empty turn of the user's.
    """
    if is_blank(cell) and may_be_open:
        return [("user", "")], ""
    if is_blank(cell):
        raise ValueError(f'no "{column}"')
    if is_scalar(cell) and not holds_messages(cell):
        return [("user", sent(checked_text(cell, column, exact=True)))], ""
    turns, reply = read_turns(cell, column, exact), ""
    while turns and turns[-1][0] == "assistant":
        reply = turns.pop()[1] + reply
    if may_be_open and (not turns or turns[-1][0] == "system"):
        turns.append(("user", ""))
    if not turns or turns[-1][0] != "user" or not (turns[-1][1].strip() or may_be_open):
        raise ValueError("the conversation does not end with a question from the user")
    return turns, reply


def _turn(message: Any, column: str, exact: bool) -> Turn:
    if not isinstance(message, dict):
        raise ValueError(f'the "{column}" is not text or a list of messages')
    role, content = message.get("role", message.get("from")), message.get("content", message.get("value"))
    if len(message) > 2 and any(message.get(key) for key in _ATTACHMENTS):
        raise ValueError(MEDIA)
    if isinstance(content, list):
        content = "".join(map(_part_text, content))
    if role in ("tool", "function") or (message.get("tool_calls") and not is_scalar(content)):
        raise ValueError(TOOL_TURNS)
    if not isinstance(role, str) or not is_scalar(content):
        raise ValueError('a message lacks its "role" or its "content"')
    role = _ROLES.get(role := role.strip().lower(), role)
    if role not in ("system", "user", "assistant"):
        raise ValueError("a message has a role other than system, user or assistant")
    return role, checked_text(content, column, exact)


def _part_text(part: Any) -> str:
    match part:
        case {"text": str(text)} | {"value": str(text)} if part.get("type") in _TEXT_PARTS:
            return text
        case str():
            return part
    raise ValueError(MEDIA)
