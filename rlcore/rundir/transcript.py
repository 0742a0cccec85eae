"""A stored episode as people read it: its messages in order, with each call beside its result."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, zip_longest
from typing import Any

from rlcore.formats.thinking import split_thinking
from rlcore.rundir.records import Played
from rlcore.types import Message
from rlcore.units import counted

ENDINGS = {
    "finished": "Finished",
    "turn_limit": "Turn limit",
    "token_limit": "Token limit",
    "time_limit": "Time limit",
    "crash": "Crash",
}
ERRORS = {
    "exception": "Tool error",
    "arguments": "Wrong arguments",
    "unknown_tool": "Unknown tool",
    "malformed": "Malformed call",
}
LIMITS = {"turn_limit": "max_turns", "token_limit": "sampling.max_tokens", "time_limit": "episode_seconds"}
NO_TOOL = "(none)"  # in a filter, in place of a tool's name: no call reached any
_FIELDS = [key for key in Played.__annotations__ if key not in ("branches", "tools")]


@dataclass(frozen=True)
class Exchange:
    """A call and its result."""

    name: str = ""  # empty for a malformed call
    arguments: tuple[tuple[str, str], ...] = ()  # each one's name, and its value as text
    result: str | None = None  # None if the episode ended first, or an agent never sent one
    error: str | None = None
    seconds: float = 0.0
    cut: int = 0
    cause: str = ""  # of an exception

    @property
    def failure(self) -> str:
        return ERRORS.get(self.error or "", self.error or "")

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value}' for name, value in self.arguments)})"


@dataclass(frozen=True)
class Entry:
    """A message, with the results of the calls that it makes."""

    place: int  # in the conversation
    role: str
    text: str
    thinking: str = ""
    exchanges: tuple[Exchange, ...] = ()
    turn: int | None = None  # counted from 1, if the model wrote it
    is_prompt: bool = False
    is_rewritten: bool = False  # it was sampled in a context that does not continue the one before
    is_cut: bool = False  # by its agent's own max_tokens
    heading: str = ""  # says which of an agent's conversations it is in, if not that of the entry before

    @property
    def title(self) -> str:
        if self.turn:
            return f"Turn {self.turn}"
        return "Assistant, given" if self.role == "assistant" else self.role.capitalize()

    @property
    def texts(self) -> list[str]:
        """Everything in it that was written. Ids and times are not, and differ between equal episodes."""
        calls = ((e.name, *(text for pair in e.arguments for text in pair), e.result) for e in self.exchanges)
        return [self.thinking, self.text, *(text or "" for call in calls for text in call)]

    def __str__(self) -> str:
        lines = [
            *[f"({self.heading})"] * bool(self.heading),
            f"[{self.title}]",
            *filter(None, [self.thinking and f"Thinking: {self.thinking}", self.text]),
        ]
        for each in self.exchanges:
            lines += [f"Call: {each.signature}"] * bool(each.name)
            if each.result is not None:
                lines.append(f"{each.failure or 'Result'}: {each.result}")
        return "\n".join(lines)


def transcript_of(row: Mapping[str, Any]) -> "Transcript | None":
    """None if the row is that of a single answer."""
    return Transcript({key: row.get(key) for key in _FIELDS}) if row.get("ending") else None


@dataclass(frozen=True)
class Transcript:
    """An episode, given the fields of its row other than its tokens."""

    fields: Mapping[str, Any]

    @cached_property
    def entries(self) -> list[Entry]:
        conversation, calls = self.fields["conversation"], self.fields["calls"]
        turns = {place: number for number, place in enumerate(self.fields["replies"], start=1)}
        answered = {call["message"]: call for call in calls}
        # The model's calls were recorded in order, but for those that the episode's end kept from running.
        readable = iter(call for call in calls if call["error"] != "malformed")
        records = {at: list(islice(readable, len(conversation[at].get("tool_calls") or ()))) for at in turns}
        entries, start = [], min(turns, default=len(conversation))
        for place, places in _results_by_message(conversation, records).items():
            message = conversation[place]
            results = [(conversation[at], answered.get(at, {})) for at in places]
            text, thinking = _text(message.get("content")), _text(message.get("reasoning_content"))
            if message["role"] == "assistant" and not thinking:
                thinking, text = split_thinking(text)
            exchanges = tuple(_exchanges(message, results, records.get(place, ())))
            marks = turns.get(place), place < start, place in (self.fields["rewritten"] or ())
            is_cut = place in (self.fields.get("cut_turns") or ())
            entries.append(Entry(place, message["role"], text, thinking, exchanges, *marks, is_cut=is_cut))
        parents = self.fields.get("parents")
        return list(_with_headings(entries, parents)) if parents else entries

    @property
    def exchanges(self) -> list[Exchange]:
        """The model's own."""
        return [each for entry in self.entries if entry.turn for each in entry.exchanges]

    @property
    def unplaced(self) -> int:
        """How many malformed calls an agent left unanswered, so that no turn can be marked as theirs."""
        return sum(call["message"] is None and call["error"] == "malformed" for call in self.fields["calls"])

    @property
    def has_unread_results(self) -> bool:
        """Whether a limit ended it before the model got what followed its last turn."""
        last = max(self.fields["replies"], default=0)
        return bool(self.limit) and any((call["message"] or 0) > last for call in self.fields["calls"])

    @property
    def ending(self) -> str:
        return ENDINGS.get(self.fields["ending"], self.fields["ending"])

    @property
    def limit(self) -> str:
        """The setting that ended it, if one did."""
        return LIMITS.get(self.fields["ending"], "")

    @property
    def is_finished(self) -> bool:
        return self.fields["ending"] == "finished"

    @property
    def summary(self) -> str:
        calls = self.fields["calls"]
        counts = Counter(call=len(calls), error=sum(bool(call["error"]) for call in calls))
        parts = (counted(count, noun) for noun, count in counts.items() if count)
        return ", ".join([counted(len(self.fields["replies"]), "turn"), *parts])

    def as_text(self, with_prompt: bool = True) -> str:
        return "\n\n".join(str(entry) for entry in self.entries if with_prompt or not entry.is_prompt)

    def searched(self) -> str:
        """What a search looks through: the prompt's last message, which an environment adds to, and on."""
        start = max(0, sum(entry.is_prompt for entry in self.entries) - 1)
        return "\n".join(filter(None, (text for entry in self.entries[start:] for text in entry.texts)))


def parting(one: Transcript, other: Transcript) -> int | None:
    """The index of the first entry in which two episodes differ, which one may lack. None if none does."""
    for index, (left, right) in enumerate(zip(one.entries, other.entries, strict=False)):
        if (left.role, left.texts) != (right.role, right.texts):
            return index
    shorter, longer = sorted((len(one.entries), len(other.entries)))
    return shorter if shorter < longer else None


def _with_headings(entries: Sequence[Entry], parents: Sequence[int | None]) -> Iterator[Entry]:
    """Marks where an agent begins a conversation or returns to one. Neither rewrites a context."""
    latest: dict[int | None, int | None] = {None: None}  # by an entry's place, the last turn up to it
    first_reply: dict[int, int] = {}  # by the place of a prompt's message, the first turn that read it
    continued: set[int | None] = {None}  # the turns that another has gone on from
    previous = None
    for entry in entries:
        parent = parents[entry.place]
        while parent is not None and parent not in latest:  # a result, which is shown with its call
            parent = parents[parent]
        if parent == previous:
            heading = ""
        elif turn := latest[parent]:
            heading = f"Goes on from turn {turn}"
        elif parent in first_reply:
            shared = "with the same prompt as" if entry.turn else "which begins like that of"
            heading = f"A new conversation, {shared} turn {first_reply[parent]}"
        else:
            heading = "A new conversation"
        yield replace(
            entry, heading=heading, is_rewritten=entry.is_rewritten and latest[parent] not in continued
        )
        latest[entry.place], previous = entry.turn or latest[parent], entry.place
        if entry.turn:
            continued.add(latest[parent])
            while parent is not None and parent not in first_reply:
                first_reply[parent], parent = entry.turn, parents[parent]


def _results_by_message(
    conversation: Sequence[Message], records: Mapping[int, Sequence[Mapping[str, Any]]]
) -> dict[int, list[int]]:
    """The places of the results that answer each other message. An agent's may come after later turns.

    `records` has each turn's calls. They decide, since the ids of concurrent conversations are alike.
    """
    recorded = {call["message"]: turn for turn, own in records.items() for call in own}
    results: dict[int, list[int]] = {}
    waiting: dict[str, int] = {}  # by a call's id
    turn = None
    for place, message in enumerate(conversation):
        owner = waiting.pop(message.get("tool_call_id", ""), turn) if message["role"] == "tool" else None
        if (owner := recorded.get(place, owner)) is not None:
            results[owner].append(place)
            continue
        results[place], turn = [], place if message["role"] == "assistant" else None
        waiting |= {call["id"]: place for call in message.get("tool_calls") or () if call.get("id")}
    return results


def _exchanges(
    message: Message, results: Sequence[tuple[Message, Mapping[str, Any]]], records: Sequence[Any]
) -> Iterator[Exchange]:
    """`records` are those of its calls, if the model wrote it."""
    left, calls = list(results), message.get("tool_calls") or ()
    ids = {call.get("id") for call in calls}
    for call, recorded in zip_longest(calls, records):
        name, given = call["function"]["name"], call["function"].get("arguments") or {}
        named = given.items() if isinstance(given, Mapping) else [("arguments", given)]
        exchange = Exchange(name, tuple((key, _text(value, "null")) for key, value in named))
        # An agent may send results in any order, or without ids. That of a malformed call has neither.
        own = [each for each in left if call.get("id") and each[0].get("tool_call_id") == call["id"]]
        own += [
            (result, record)
            for result, record in left
            if result.get("tool_call_id", "") not in ids and record.get("error") != "malformed"
        ]
        if own:
            left.remove(own[0])
            yield _answered(exchange, *own[0])
        elif recorded:
            yield replace(exchange, error=recorded["error"], seconds=recorded["seconds"])
        else:
            yield exchange
    yield from (_answered(Exchange(result.get("name") or ""), result, record) for result, record in left)


def _answered(exchange: Exchange, result: Message, record: Mapping[str, Any]) -> Exchange:
    facts = {key: record[key] for key in ("error", "seconds", "cut", "cause") if key in record}
    return replace(exchange, result=_text(result.get("content")), **facts)


def _text(value: Any, null: str = "") -> str:
    if value is None:
        return null
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
