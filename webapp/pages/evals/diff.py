"""A word-level diff whose time is bounded, which difflib's is not on repetitive text."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, islice

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from rlcore.formats.thinking import split_thinking
from rlcore.rundir.transcript import Transcript, parting

Spans = list[tuple[int, int]]  # the characters that the other text lacks

_WORD = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|\w+|\S")  # Chinese and Japanese have no spaces
LONGEST = 8000  # words that are compared; the table has a bit for each pair
_LONGEST_IN_AN_EPISODE = 12_000  # characters of two texts, which are shown whole if they are marked
_ALIKE = 0.2  # the share of the shorter text that must be common, or nearly everything would be marked


def changes(old: str, new: str) -> tuple[Spans, Spans, str]:
    """What was removed from `old`, what was added in `new`, and what the reader should know about that."""
    if old == new:
        return [], [], "The same text."
    words = [list(islice(_WORD.finditer(text), LONGEST + 1)) for text in (old, new)]
    a, b = ([word[0] for word in own[:LONGEST]] for own in words)
    common = _without_strays(_common(a, b), len(a), len(b))
    if min(len(a), len(b)) > 20 and len(common) < _ALIKE * min(len(a), len(b)):
        return [], [], "Too different to mark word by word."
    removed, added = (
        _spans(own[:LONGEST], {pair[side] for pair in common}) for side, own in enumerate(words)
    )
    cut = max(map(len, words)) > LONGEST
    return removed, added, f"Only the first {LONGEST:,} words are compared." if cut else ""


def marked(text: str, spans: Spans, tag: str) -> SafeString:
    """The text with its spans in the tag, and its thinking folded."""
    middle = len(split_thinking(text)[0])
    thinking, reply = (_marked(text, spans, tag, *ends) for ends in ((0, middle), (middle, len(text))))
    return (
        format_html("<details><summary>Thinking</summary>{}</details>{}", thinking, reply)
        if middle
        else reply
    )


def parting_marks(own: Transcript, other: Transcript, tag: str) -> tuple[int | None, dict[int, SafeString]]:
    """The entry at which two episodes part, and those of its `texts` that differ, marked and by index."""
    index = parting(own, other)
    if index is None or index >= min(len(own.entries), len(other.entries)):
        return index, {}
    entry, rivals = own.entries[index], other.entries[index]
    marks: dict[int, SafeString] = {}
    alike = 2  # the thinking and the text; then each call, for as long as both have the same ones
    for call, rival_call in zip(entry.exchanges, rivals.exchanges, strict=False):
        if (call.name, dict(call.arguments).keys()) != (rival_call.name, dict(rival_call.arguments).keys()):
            alike += 1  # its name
            break
        alike += 2 + 2 * len(call.arguments)
    for at, (text, rival) in enumerate(zip(entry.texts[:alike], rivals.texts, strict=False)):
        if len(text) + len(rival) < _LONGEST_IN_AN_EPISODE:
            # Always from the old to the new, so that both sides agree on what is common.
            spans = changes(text, rival)[0] if tag == "del" else changes(rival, text)[1]
            marks |= {at: _marked(text, spans, tag, 0, len(text))} if spans else {}
    return index, marks


def _marked(text: str, spans: Spans, tag: str, done: int, end: int) -> SafeString:
    pieces = []
    for span in spans:
        if (start := max(span[0], done)) < (stop := min(span[1], end)):
            pieces += [escape(text[done:start]), f"<{tag}>{escape(text[start:stop])}</{tag}>"]
            done = stop
    return mark_safe("".join([*pieces, escape(text[done:end])]))


def _common(a: Sequence[str], b: Sequence[str]) -> list[tuple[int, int]]:
    """The places of a longest common subsequence, with each row of the table held in one integer."""
    places: dict[str, int] = defaultdict(int)
    for i, word in enumerate(reversed(a)):  # reversed, so that the walk back prefers early matches
        places[word] |= 1 << i
    full = (1 << len(a)) - 1
    rows = [full]  # a bit is 0 where its word of `a` lengthens the subsequence
    for word in reversed(b):
        matches = rows[-1] & places[word]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & full)
    common, i, j = [], 0, 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            common.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(b) - j] >> (len(a) - 1 - i) & 1:
            i += 1
        else:
            j += 1
    return common


def _without_strays(common: list[tuple[int, int]], *lengths: int) -> list[tuple[int, int]]:
    """A lone "the" in the middle of two rewritten passages is chance."""
    around = [(-1, -1), *common, lengths]
    return [
        here
        for last, here, following in zip(around, common, around[2:], strict=False)
        if min(sum(here) - sum(last), sum(following) - sum(here)) <= 4
    ]


def _spans(words: Sequence[re.Match[str]], common: set[int]) -> Spans:
    runs = (list(run) for kept, run in groupby(range(len(words)), common.__contains__) if not kept)
    return [(words[run[0]].start(), words[run[-1]].end()) for run in runs]
