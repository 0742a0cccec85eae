"""Finds the turns in conversations that are written as text."""

import re

from rlcore.datasets.conversation import Turn

_MARKER = re.compile(r"(?:^|\n\n)(Human|Assistant):")
_ROLES = {"Human": "user", "Assistant": "assistant"}
_PAUSE = re.compile(r"""\n|[.?!]["')”]*\s|[\u3002\uff1f\uff01]""")
_SPACE = re.compile(r"\s")


def is_transcript(text: str) -> bool:
    """Whether it is marked up as hh-rlhf is. The text comes stripped, as it does from a spreadsheet."""
    return len({*_MARKER.findall(text)}) == 2


def opens_transcript(text: str) -> bool:
    """Stricter, for a prompt, which may well quote a dialogue."""
    return text.startswith("Human:") or (is_transcript(text) and text.endswith("\n\nAssistant:"))


def transcript_turns(text: str) -> list[Turn]:
    """What comes before the first marker is a system prompt."""
    before, *parts = _MARKER.split(text)
    turns = [(_ROLES[name], content.strip()) for name, content in zip(parts[::2], parts[1::2], strict=True)]
    return [("system", before.strip()), *turns] if before.strip() else turns


def shared_start(first: str, second: str) -> int:
    """How many characters of two unmarked texts are their prompt; 0 when they share not even a word.

    Replies often begin alike, so the end of a line or a sentence is a likelier end than the last word.
    """
    differences = (
        index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other
    )
    # "Go home" against "Go home now" leaves each a reply.
    shared = first[: next(differences, max(min(len(first), len(second)) - 1, 0))]
    for boundary in (_PAUSE, _SPACE):
        if end := max((match.end() for match in boundary.finditer(shared)), default=0):
            return end
    return 0
