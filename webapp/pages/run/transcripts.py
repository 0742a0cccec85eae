"""Chooses which of an episode's turns a page shows, and folds their long texts."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

from django.utils.safestring import SafeString

from rlcore.plugins.copies import CLASSES
from rlcore.rundir.transcript import Entry, Exchange, Transcript
from webapp.pages.run.readable import Shown, Typesetter
from webapp.runs.episode_tags import EpisodeFilter
from webapp.runs.search import Search

_FOUND = 2  # entries that a list shows of those that a search or a filter finds
_MOST_ENTRIES, _MOST_CALLS, _MOST_ARGUMENTS = 200, 100, 30
_CALLS_IN_A_LIST = 6  # of one turn
_LONG, _LONG_LINES, _PREVIEW, _PREVIEW_LINES = 600, 10, 240, 3
_INLINE = 60  # characters of an argument that goes beside its name


@dataclass(frozen=True)
class Focus:
    """What the reader has come for, which is shown however long the episode is."""

    is_whole: bool = False
    ends: int = 2  # the turns that a list shows at each end
    entries: range | None = None  # only these, for a page that has the others
    wanted: EpisodeFilter = field(default_factory=EpisodeFilter)
    shaded: Mapping[int, SafeString] = field(default_factory=dict)  # tokens, by their message's place
    question: str = ""  # which the page shows, so that a match in it need not unfold the prompt
    is_compared: bool = False
    parting: int | None = None  # the first entry in which it differs from the episode beside it
    marks: Mapping[int, SafeString] = field(default_factory=dict)  # on that entry's `texts`, by index


@dataclass
class Text:
    """One text of an entry. Only what the model wrote in words may have its math and code set."""

    source: str
    may_set: bool = False
    shown: Shown | None = None

    @property
    def preview(self) -> str:
        """Its beginning, if it is long enough to be folded."""
        if len(self.source) <= _LONG and self.source.count("\n") < _LONG_LINES:
            return ""
        return "\n".join(self.source[:_PREVIEW].strip().split("\n")[:_PREVIEW_LINES]) + " …"

    @property
    def is_inline(self) -> bool:
        return len(self.source) <= _INLINE and "\n" not in self.source


@dataclass(frozen=True)
class Layout:
    """What run/_transcript.html draws. An item is an entry, or a gap that stands for some."""

    prompt: list[dict[str, Any]]  # folded
    items: list[dict[str, Any]]
    state: Text | None  # the environment's
    parts_at_end: bool  # the other episode goes on from here


def lay_out(episode: Transcript, focus: Focus, typesetter: Typesetter) -> Layout:
    entries = episode.entries
    chosen = _chosen(entries, focus, typesetter.search)
    texts: list[Text] = []
    prompt: list[dict[str, Any]] = []
    items: list[dict[str, Any]] = []
    for is_shown, members in groupby(focus.entries or range(len(entries)), chosen.__contains__):
        indices = list(members)
        if not is_shown:
            items += _gaps(entries, indices, focus)
            continue
        for index in indices:
            item = _item(entries[index], focus, index == focus.parting, texts)
            (prompt if entries[index].is_prompt and not focus.entries else items).append(item)
    state = None
    attributes = {
        name: each for name, each in (episode.fields["environment"] or {}).items() if name != CLASSES
    }
    if attributes and not focus.entries:
        texts.append(state := Text(json.dumps(attributes, indent=2, ensure_ascii=False)))
    unset = [text for text in texts if text.shown is None]
    for text, shown in zip(
        unset, typesetter.show_together([(t.source, t.may_set) for t in unset], focus.is_whole), strict=True
    ):
        text.shown = shown
    is_found = any(text.shown.matches for item in prompt for text in item["texts"])
    if any(item["parts"] for item in prompt) or (
        is_found and not any(typesetter.search.spans(focus.question))
    ):
        prompt, items = [], [*prompt, *items]
    return Layout(prompt, items, state, focus.parting == len(entries))


def _chosen(entries: list[Entry], focus: Focus, search: Search) -> set[int]:
    if focus.entries:
        return set(focus.entries[:_MOST_ENTRIES])
    start = sum(entry.is_prompt for entry in entries)
    played = range(start, len(entries))
    chosen = set(range(start)[-_MOST_ENTRIES if focus.is_whole else -focus.ends :])
    if focus.shaded:
        shaded = [index for index in played if entries[index].place in focus.shaded]
        return chosen | set(range(shaded[0], shaded[-1] + 1))
    if focus.is_whole:
        return chosen | {*played[:_MOST_ENTRIES], *played[-focus.ends :]}
    if focus.is_compared:  # what both have is left out
        at = len(entries) if focus.parting is None else focus.parting
        last_turn = [index for index in played if entries[index].turn][-1:]
        chosen |= {*range(at, len(entries))[: focus.ends], *last_turn, *played[-1:]}
    else:
        turns = [index for index in played if entries[index].turn]
        ends = {*turns[: focus.ends], *turns[-focus.ends :]}
        beside = {index for index in played if {index - 1, index + 1} & ends and not entries[index].turn}
        chosen |= {*ends, *beside, *played[-1:]}
    chosen |= set(islice((index for index in played if _is_found(entries[index], focus, search)), _FOUND))
    # A link in place of one entry would save nothing.
    lone = {index for index in played if {index - 1, index + 1} <= chosen}
    return chosen | {index for index in lone if not _is_shared(index, focus)}


def _is_found(entry: Entry, focus: Focus, search: Search) -> bool:
    if any(search.spans("\n".join(entry.texts))):
        return True
    return any(_passes(each, focus.wanted) for each in entry.exchanges)


def _passes(exchange: Exchange, wanted: EpisodeFilter) -> bool:
    """Whether the call is one for which the filter found its episode."""
    kinds = {"", "none"} if not exchange.error else {"", "any", exchange.error}
    kinds |= {"invalid"} if exchange.error not in (None, "exception") else set()
    is_specific = bool(wanted.tool) or wanted.error not in ("", "none")
    return is_specific and wanted.tool in ("", exchange.name) and wanted.error in kinds


def _is_shared(index: int, focus: Focus) -> bool:
    return focus.is_compared and (focus.parting is None or index < focus.parting)


def _gaps(entries: list[Entry], indices: list[int], focus: Focus) -> Iterator[dict[str, Any]]:
    for is_shared, members in groupby(indices, lambda index: _is_shared(index, focus)):
        own = list(members)
        hidden = [entries[index] for index in own]
        yield {
            "gap": range(own[0], own[-1] + 1),
            "is_shared": is_shared,
            "turns": sum(bool(entry.turn) for entry in hidden),
            "errors": sum(bool(each.error) for entry in hidden for each in entry.exchanges),
            "is_rewritten": any(entry.is_rewritten for entry in hidden),
        }


def _item(entry: Entry, focus: Focus, parts: bool, texts: list[Text]) -> dict[str, Any]:
    """Adds the texts that it shows to `texts`."""
    own = [Text(source) for source in entry.texts]
    for index, html in focus.marks.items() if parts else ():
        own[index].shown = Shown(html, None, 0, True)
    thinking, text, *rest = own
    thinking.may_set = text.may_set = bool(entry.turn)
    tokens, calls, others = focus.shaded.get(entry.place), [], iter(rest)
    used = [] if tokens else [thinking, text]
    for number, exchange in enumerate(entry.exchanges[:_MOST_CALLS]):
        name, *pairs, result = islice(others, 2 + 2 * len(exchange.arguments))
        if focus.is_whole or number < _CALLS_IN_A_LIST or _passes(exchange, focus.wanted):
            pairs = [] if tokens else pairs[: 2 * _MOST_ARGUMENTS]  # its tokens spell them out
            arguments = list(zip(pairs[::2], pairs[1::2], strict=True))
            calls.append({"exchange": exchange, "name": name, "arguments": arguments, "result": result})
            used += [name, *pairs, result]
    texts += used
    return {
        "entry": entry,
        "parts": parts,
        "thinking": thinking,
        "text": text,
        "tokens": tokens,
        "calls": calls,
        "more_calls": len(entry.exchanges) - len(calls),
        "texts": used,
    }
