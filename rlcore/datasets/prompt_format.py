"""A user's `prompt_format`: text in which columns are named in braces. Nothing in it is evaluated."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rlcore.datasets.source import Row
from rlcore.formats.cells import column_name, unpacked

_PIECE = re.compile(
    r"\{\{\{(?P<braced>[^{}]+)\}\}\}"
    r"|\{(?P<escaped>\{[^{}]*\})\}"
    r"|\\(?![nt]\{)[A-Za-z]+(?:\[[^\]{}]*\])?(?:\{[^{}]*\})+"  # LaTeX: \boxed{answer} must not give it away
    r"|\{(?P<name>[^{}]+)\}"
)
# Braces that can only have been meant for a column, unlike those of JSON or of a set.
_MEANT = re.compile(r"[^\W\d][\w .-]*(\[\d+\])*(![rsa]|:[<>^.,]\S*)?")
_TYPED_BREAK = re.compile(r"(?<!\\)\\n(?![a-z])")


@dataclass(frozen=True)
class PromptFormat:
    """A parsed `prompt_format`."""

    pieces: tuple[str, ...]  # text, a column's name, text, and so on

    @property
    def names(self) -> tuple[str, ...]:
        return self.pieces[1::2]

    def filled(self, text_of: Callable[[str], str]) -> str:
        return "".join(text_of(piece) if index % 2 else piece for index, piece in enumerate(self.pieces))


def parse(text: str, is_column: Callable[[str], bool]) -> PromptFormat:
    """Its names are the columns in braces, and whatever else in braces looks like a column's name."""
    if "\n" not in text:  # as in a shell's argument, where there is no other way to type one
        text = _TYPED_BREAK.sub("\n", text)
    pieces, end = [""], 0
    for match in _PIECE.finditer(text):
        pieces[-1] += text[end : match.start()]
        end, inside = match.end(), match["braced"] or match["name"] or ""
        name = column_name(inside)
        is_exponent = text[: match.start()].endswith(("^", "_"))
        if name and (is_column(name) or (_MEANT.fullmatch(inside.strip()) and not is_exponent)):
            pieces[-1] += "{" * bool(match["braced"])
            pieces += [name, "}" * bool(match["braced"])]
        else:
            pieces[-1] += match["escaped"] or match[0]
    pieces[-1] += text[end:]
    return PromptFormat(tuple(pieces))


def names_in(text: str) -> tuple[str, ...]:
    """The columns that a format seems to name, before the rows are known."""
    return parse(text, lambda name: False).names


def cells_at(row: Row, path: str) -> Iterator[Any]:
    """The cell that a name, or a path such as info.hint or nums[0], leads to. Nothing if the row lacks it."""
    if path in row:
        yield row[path]
        return
    cell: Any = row
    for key in re.sub(r"\[(\d+)\]", r".\1", path).split("."):
        inner = unpacked(cell)
        named = (
            enumerate(inner) if isinstance(inner, list) else inner.items() if isinstance(inner, dict) else ()
        )
        if key not in (cells := {column_name(name): value for name, value in named}):
            return
        cell = cells[key]
    yield cell
