"""A model's chat template, and what it does with tools, thinking and roles.

That is found by rendering small probes, never from the model's name.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from rlcore.formats.calls import FORMATS, HERMES, LFM2, CallFormat, Function, Parameters
from rlcore.formats.thinking import (
    MARKERS,
    before_thinking,
    channels,
    opened_thinking,
    split_thinking,
    tagged_thinking,
)
from rlcore.formats.tools import (
    json_calls,
    python_calls,
    with_call_ids,
    with_descriptions,
    with_replies_filled,
    with_turns_alternating,
)
from rlcore.models.markers import Markers
from rlcore.models.prompts import MARKER, RefusedPrompt, chat_text
from rlcore.models.tree import common_length
from rlcore.types import Message

PROBE = "ROLLSCOPE"
ASKED: Message = {"role": "user", "content": "Hello"}
PROBE_REPLY: Message = {"role": "assistant", "content": PROBE}
_FUNCTION: Function = {"name": "NAME", "arguments": {"KEY": "VALUE"}}
_SCHEMA = {"type": "object", "properties": {"KEY": {"type": "string", "description": "A key."}}}
_TOOLS = [{"type": "function", "function": {"name": "NAME", "description": PROBE, "parameters": _SCHEMA}}]
_CALL = {"type": "function", "function": _FUNCTION}
_CALLING: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT: Message = {"role": "tool", "content": "RESULT"}


@dataclass(frozen=True)
class Calling:
    """How one model's calls are written and read."""

    format: CallFormat
    example: str
    # Either the template writes the calls, given their arguments in this type, or else `write` does.
    arguments: type | None = None
    write: Callable[[Sequence[Function]], str] = json_calls


# A model that was never taught this format may go on to invent the result.
PLAIN = Calling(replace(HERMES, hands_over=("<tool_response>",)), json_calls([_FUNCTION]))


class ChatTemplate:
    """Each fact is probed once, when it is first needed. `ends` are the tokens at which sampling stops."""

    def __init__(self, tokenizer: Any, ends: Collection[int]) -> None:
        self.tokenizer, self._ends = tokenizer, ends

    def render(
        self, messages: list[Message], tools: Sequence[Any] = (), thinking: bool = False, **options: Any
    ) -> str:
        """Raises `RefusedPrompt` for a conversation that the template does not take."""
        # Templates differ in what they call a reply's thinking.
        turns = [
            m | {"thinking": m["reasoning_content"]} if m.get("reasoning_content") else m for m in messages
        ]
        if thinking:
            turns = [self._with_thinking_opened_once(each) for each in turns]
        try:
            return chat_text(
                self.tokenizer, turns, tools=list(tools) or None, enable_thinking=thinking, **options
            )
        except Exception as error:  # a template is a program, and fails like one
            if (alternating := with_turns_alternating(messages)) != messages:
                return self.render(alternating, tools, thinking, **options)
            if (described := with_descriptions(tools)) != list(tools):
                return self.render(messages, described, thinking, **options)
            if (filled := with_replies_filled(messages)) != messages:
                return self.render(filled, tools, thinking, **options)
            raise RefusedPrompt(str(error)) from None

    @cached_property
    def markers(self) -> Markers:
        written = {"<tool_response>", "</tool_response>"}
        if self.tokenizer.chat_template:
            calling = self.calling
            text = self._probe([ASKED, PROBE_REPLY, ASKED])
            if calling is not PLAIN:
                text += self._probe([ASKED, _CALLING, _RESULT], calling.arguments).partition("Hello")[2]
            written |= set(MARKER.findall(text)) - {*MARKER.findall(calling.example), *MARKERS}
        return Markers(self.tokenizer, written)

    @cached_property
    def end_of_reply(self) -> int | None:
        """The token with which the template ends a last reply, whether or not sampling stops at it."""
        with suppress(RefusedPrompt):
            tail = self.render([ASKED, PROBE_REPLY]).rpartition(PROBE)[2]
            tokens = self.tokenizer.encode(tail, add_special_tokens=False)
            special = {
                number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special
            }
            ending = [t for t in tokens if t in self._ends] or [t for t in reversed(tokens) if t in special]
            return ending[0] if ending else None
        return None

    @cached_property
    def reply_header(self) -> str:
        """What opens a reply, if that begins with a special token."""
        with suppress(RefusedPrompt):
            header = before_thinking(self._probe([ASKED]).removeprefix(self.render([ASKED])))
            return header if header.startswith(tuple(self.markers.special)) else ""
        return ""

    @cached_property
    def has_channels(self) -> bool:
        """Whether thinking is a message or a field of the chat format, and not text between tags."""
        return channels(str(self.tokenizer.chat_template)) is not None

    @cached_property
    def takes_thinking(self) -> bool:
        """Whether the template writes a reply's `reasoning_content`."""
        thought = {"reasoning_content": "THOUGHT"}
        with suppress(RefusedPrompt):
            if "THOUGHT" in self.render([ASKED, PROBE_REPLY | thought], thinking=True):
                return True
        return "THOUGHT" in self._probe([ASKED, _CALLING | thought, _RESULT], self.calling.arguments, True)

    @cached_property
    def takes_several_calls(self) -> bool:
        if not self.tokenizer.chat_template or not (form := self.calling.arguments):
            return True
        calling = _CALLING | {"tool_calls": [_CALL, _CALL]}
        return self._probe([ASKED, calling, _RESULT, _RESULT], form).count("VALUE") > 1

    @cached_property
    def calling(self) -> Calling:
        """The template's own format if it lists tools, shows results, and writes calls that can be read."""
        offer = self._probe([ASKED], tools=_TOOLS)
        if PROBE not in offer:
            return PLAIN
        for form in (dict, str):
            if "RESULT" not in self._probe([ASKED, _CALLING, _RESULT], form):
                continue
            with suppress(RefusedPrompt):
                whole = self.render(with_call_ids([ASKED, _CALLING], form), _TOOLS)
                if "VALUE" not in whole:
                    return _asked_for(offer)
                if found := self._reading(self._reply_in(whole, offer), form):
                    return found
        return PLAIN

    def _reply_in(self, whole: str, prompt: str) -> str:
        """What follows the prompt, or as much of the prompt as a finished turn keeps."""
        before, after = (text.rpartition("Hello")[2] for text in (prompt, whole))
        start = common_length(before, after)
        cut = (each.start() for each in MARKER.finditer(after) if each.start() < start < each.end())
        return after[next(cut, start) :]

    def _reading(self, reply: str, form: type) -> Calling | None:
        for end in {*self._ends, self.end_of_reply} - {None}:
            reply = reply.partition(self.tokenizer.decode([end]) or PROBE)[0]
        for each in (*FORMATS.values(), *self._tokenizers_format(reply)):
            found = re.search(each.opening, reply)
            is_whole = found and not split_thinking(reply[: found.start()])[1].strip()
            if found and is_whole and each.parse(reply, _TOOLS).calls == (_FUNCTION,):
                example = reply[found.start() : each.read(reply, found, {})[1]]
                return Calling(each, example.strip(), form)
        return None

    def _tokenizers_format(self, reply: str) -> list[CallFormat]:
        """The format that the tokenizer's `response_template` describes, if it has one."""
        schema = getattr(self.tokenizer, "response_template", None) or {}
        field = schema.get("fields", {}).get("tool_calls", {})
        literal = field.get("open") or []
        opening = "|".join(map(re.escape, [literal] if isinstance(literal, str) else literal))
        opening = opening or field.get("open_pattern")
        with suppress(re.error):
            if opening and re.search(opening, reply):
                return [CallFormat(opening, partial(_read_with, self.tokenizer))]
        return []

    def _with_thinking_opened_once(self, message: Message) -> Message:
        tagged = message["role"] == "assistant" and tagged_thinking(message["content"] or "")
        return message | {"content": "".join(tagged[1:])} if tagged and self._opens_thinking else message

    @cached_property
    def _opens_thinking(self) -> bool:
        """Whether the template writes the opening tag before a reply's text, which is to close it."""
        return bool(
            opened_thinking(self._probe([ASKED, PROBE_REPLY, ASKED], thinks=True).partition(PROBE)[0])
        )

    @cached_property
    def bare_quote(self) -> str:
        """The quote that the template puts around a call's strings, if it escapes nothing inside them."""
        if not (quote := re.search(r"""\(KEY=(["'])VALUE\1""", self.calling.example)):
            return ""
        call = _CALL | {"function": _FUNCTION | {"arguments": {"KEY": f"VALUE{quote[1]}{PROBE}"}}}
        text = self._probe([ASKED, _CALLING | {"tool_calls": [call]}, _RESULT], self.calling.arguments)
        return quote[1] if f"{quote[0]}{PROBE}" in text else ""

    @cached_property
    def labels(self) -> list[str]:
        """The words and colon with which its turns begin, if they do, as SmolVLM's do."""
        between = self._probe([ASKED, PROBE_REPLY, ASKED]).partition("Hello")[2]
        return re.findall(r"^[\w #]+:", between, re.MULTILINE)

    @cached_property
    def writes_text_late(self) -> bool:
        text = self._probe([ASKED, _CALLING | {"content": "SAID"}, _RESULT], self.calling.arguments)
        return "SAID" in text.partition("RESULT")[2]

    @cached_property
    def takes_text_and_thinking(self) -> bool:
        calling = _CALLING | {"content": "SAID", "reasoning_content": "THOUGHT"}
        return bool(self._probe([ASKED, calling, _RESULT], self.calling.arguments))

    @cached_property
    def takes_results_of_no_call(self) -> bool:
        text = self._probe([ASKED, PROBE_REPLY, _RESULT]).partition(PROBE)[2]
        named = self._probe([ASKED, _CALLING, _RESULT], self.calling.arguments).partition("VALUE")[2]
        return "RESULT" in text and "NAME" not in named

    @cached_property
    def takes_late_system(self) -> bool:
        text = self._probe([ASKED, PROBE_REPLY, {"role": "system", "content": "LATE"}, ASKED])
        return "LATE" in text.partition(PROBE)[2]

    @cached_property
    def takes_developer(self) -> bool:
        return "developer" in str(self.tokenizer.chat_template)

    def _probe(
        self,
        messages: list[Message],
        form: type | None = None,
        thinks: bool = False,
        tools: Sequence[Any] = (),
    ) -> str:
        """The prompt after these messages, or nothing if the template refuses them."""
        if any(each["role"] == "tool" for each in messages):
            tools = _TOOLS  # a tokenizer may have a second template, which it takes when given tools
        with suppress(RefusedPrompt):
            return self.render(
                with_call_ids(messages, form or dict), tools, thinks, add_generation_prompt=True
            )
        return ""


def _asked_for(offer: str) -> Calling:
    """For a template that lists tools and shows results, but leaves calls to a reply's text."""
    if "<tool_call>" in offer:  # SmolLM3
        write = partial(json_calls, padding="\n")
        return Calling(HERMES, write([_FUNCTION]), write=write)
    return (
        Calling(LFM2, python_calls([_FUNCTION]), write=python_calls)
        if "<|tool_list_start|>" in offer
        else PLAIN
    )


def _read_with(
    tokenizer: Any, text: str, found: re.Match[str], tools: Parameters
) -> tuple[list[Function], int]:
    schemas = [{"name": name, "parameters": {"properties": each}} for name, each in tools.items()]
    try:
        message = tokenizer.parse_response(text[found.start() :], prefix="", tools=schemas)
        return [call.get("function", call) for call in message.get("tool_calls", ())], len(text)
    except Exception:  # a model's schema may run any of the library's parsers
        raise ValueError("it is not in the format") from None
