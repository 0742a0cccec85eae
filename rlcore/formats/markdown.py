"""Puts any text into Markdown as code, where it cannot become a link, a tag or emphasis."""

import re


def code_span(text: str) -> str:
    """The text on one line, between more backticks than any run of them in it."""
    text, ticks = " ".join(text.split()), _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def code_block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
