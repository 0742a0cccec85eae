"""A model's or a dataset's text with its math and code set, and with what was searched for marked."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice

from django.utils.safestring import SafeString, mark_safe

from webapp.pages.run.formulas import mathml
from webapp.runs.search import Search

_PAGE_BYTES, _FORMULA_SECONDS = 900_000, 0.08
_LONGEST, _SHORTEST = 60_000, 120
_MOST_MARKS = 200  # in one text
_WORST_GROWTH = 12  # bytes of HTML for a character that is escaped, or marked
_MARKUP = re.compile(
    r"^[ \t]*```[^`\n]*\n(?P<fence>.*?)(?:^[ \t]*```[ \t]*$\n?|\Z)"
    r"|`(?P<code>[^`\n]{1,200})`"
    r"|\$\$(?P<block>[^$]{1,1000})\$\$\n?|\\\[(?P<bracket>.{1,1000}?)\\\]\n?"
    r"|\\\((?P<round>.{1,500}?)\\\)"
    # Money is not math: a formula touches both of its dollars, and no digit follows the second.
    r"|(?<![\\\w$])\$(?P<dollar>[^\s$](?:[^$\n]{0,500}[^\s$\\(])?)\$(?!\d)"
    r"|(?P<boxed>\\boxed\{(?:[^{}\n]|\{[^{}\n]{0,100}\}){1,200}\})",
    re.DOTALL | re.MULTILINE,
)
_PRICE = re.compile(r"[\d.,]+\s+[a-zA-Z]{2,}\b")  # as in "$5 or 6$"


@dataclass(frozen=True)
class Shown:
    """A text as HTML: as it is, and with its math and code set."""

    raw: SafeString
    rich: SafeString | None  # None where it has nothing to set
    left_out: int  # characters
    matches: bool


class Typesetter:
    """Keeps one page's texts within its size, and their formulas within its time."""

    def __init__(self, search: Search, texts: int) -> None:
        self.search, self._texts = search, texts  # how many are expected
        self._bytes, self._seconds = _PAGE_BYTES, _FORMULA_SECONDS

    def show(self, text: str) -> Shown:
        room = self._bytes // max(self._texts, 8)
        self._texts -= 1
        return self._show(text, room, True)

    def show_together(self, texts: Sequence[tuple[str, bool]], is_alone: bool) -> list[Shown]:
        """The texts of an episode, each with whether it may be set. The short ones are never clipped.

        They share the room of two texts, or half of what is left if the episode `is_alone` on its page.
        """
        room = self._bytes // 2 if is_alone else 2 * self._bytes // max(self._texts, 8)
        self._texts -= 2
        shown: dict[int, Shown] = {}
        for index in sorted(range(len(texts)), key=lambda index: len(texts[index][0])):
            (text, may_set), before = texts[index], self._bytes
            shown[index] = self._show(text, room // (len(texts) - len(shown)), may_set)
            room -= before - self._bytes
        return [shown[index] for index in range(len(texts))]

    def _show(self, text: str, room: int, may_set: bool) -> Shown:
        for limit in (room, room // 3, room // _WORST_GROWTH):
            kept, left_out = self._clipped(text, max(_SHORTEST, min(_LONGEST, limit)))
            spans = list(islice(self.search.spans(kept), _MOST_MARKS))
            raw = _marked(kept, spans, 0, len(kept))
            if (size := len(raw.encode())) <= room:
                break
        rich = "".join(self._set(kept, spans)) if may_set and 2 * size <= room else raw
        differs = rich != raw and size + len(rich.encode()) <= room
        self._bytes -= size + (len(rich.encode()) if differs else 0)
        return Shown(mark_safe(raw), mark_safe(rich) if differs else None, left_out, bool(spans))

    def _clipped(self, text: str, limit: int) -> tuple[str, int]:
        """Its start, or else its first match, and its end, where the answer is."""
        if len(text) <= limit:
            return text, 0
        half = limit // 2
        match = next((start for start, _ in self.search.spans(text)), 0)
        start = min(match - half // 2, len(text) - limit) if match > half * 0.8 else 0
        return f"{'[…] ' if start else ''}{text[start : start + half]}\n[…]\n{text[-half:]}", len(
            text
        ) - 2 * half

    def _set(self, text: str, spans: list[tuple[int, int]]) -> Iterator[str]:
        done = 0
        for match in _MARKUP.finditer(text):
            if html := self._piece(match, spans):
                yield _marked(text, spans, done, match.start())
                yield html
                done = match.end()
        yield _marked(text, spans, done, len(text))

    def _piece(self, match: re.Match[str], spans: list[tuple[int, int]]) -> str | None:
        kind = str(match.lastgroup)
        if kind in ("fence", "code"):
            return f'<code class="{kind}">{_marked(match.string, spans, *match.span(kind))}</code>'
        if self._seconds <= 0 or (kind == "dollar" and _PRICE.match(match[kind])):
            return None
        if any(start < match.end() and end > match.start() for start, end in spans):
            return None  # a mark needs the source
        started = time.thread_time()
        formula = mathml(match[kind], kind in ("block", "bracket"))
        self._seconds -= time.thread_time() - started
        return formula


def _marked(text: str, spans: list[tuple[int, int]], start: int, end: int) -> str:
    parts = []
    for low, high in spans:
        if low < end and high > start:
            low, high = max(low, start), min(high, end)
            parts += [escape(text[start:low]), f"<mark>{escape(text[low:high])}</mark>"]
            start = high
    return "".join(parts) + escape(text[start:end])
