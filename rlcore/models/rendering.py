"""Writes a conversation with tools in a model's chat template, for supervised training and episodes alike.

What a template can do is found by rendering small probes, never from the model's name.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from rlcore.formats.calls import FORMATS, HERMES, LFM2, CallFormat, Function, Parameters
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.thinking import (
    MARKERS,
    before_thinking,
    channels,
    opened_thinking,
    split_thinking,
    tagged_thinking,
    written_thinking,
)
from rlcore.formats.tools import (
    json_calls,
    one_call_a_turn,
    python_calls,
    with_call_ids,
    with_calls_as_text,
    with_descriptions,
    with_replies_filled,
    with_results_as_text,
    with_strings_escaped,
    with_tools_described,
    with_turns_alternating,
)
from rlcore.models.markers import Markers
from rlcore.models.prompts import MARKER, RefusedPrompt, chat_text, plain_text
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


class Renderer:
    """Its methods raise `RefusedPrompt` for a conversation that the chat template does not take."""

    def __init__(self, tokenizer: Any, ends: Collection[int]) -> None:
        self.tokenizer, self._ends = tokenizer, ends

    def is_chat(self, template: Template) -> bool:
        """Whether turns are in the chat template, and not plain text with labels."""
        return bool(self.tokenizer.chat_template) and not template.reminder

    def calling(self, template: Template) -> Calling:
        return self._calling if self.is_chat(template) else PLAIN

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Any], template: Template, thinking: bool
    ) -> str:
        """The text after which the model writes its next turn, given `guarded` messages and tools."""
        turns, tools = self.adapted(messages, tools, template)
        if not self.is_chat(template):
            return plain_text(turns, template, "")
        return self.render(turns, tools, thinking, add_generation_prompt=True)

    def guarded(
        self, messages: Sequence[Message], template: Template, start: int = 0, trusts_replies: bool = False
    ) -> list[Message]:
        """The messages from `start` on, such that their text cannot become a marker.

        With `trusts_replies`, the assistant's text keeps its markers, as it would if it had been sampled.
        """
        labels = (
            self._labels if self.is_chat(template) else _labels(*template.labels, *TEMPLATES["plain"].labels)
        )

        def guard(text: str) -> str:
            return self.markers.guard(labels.sub(r"\g<0>\\", text) if labels else text)

        opening = list(takewhile(lambda each: each["role"] in ("system", "developer", "user"), messages))
        turns = [_mapped(self.markers.guard_instruction, each) for each in opening[start:]]
        for message in messages[max(start, len(opening)) :]:
            content, is_reply = message.get("content") or "", message["role"] == "assistant"
            rest = {key: value for key, value in message.items() if key != "content"}
            if is_reply and trusts_replies:
                turns.append(_mapped(self.markers.split, rest) | {"content": content})
                continue
            if is_reply and (thinking := tagged_thinking(content)):
                content = thinking[0] + guard(thinking[1]) + thinking[2] + guard(thinking[3])
            elif message["role"] == "user" and opening and (lead := _instruction(opening[-1], content)):
                content = self.markers.guard_instruction(lead) + guard(content[len(lead) :])
            else:
                content = guard(content)
            turns.append(_mapped(guard, rest) | {"content": content})
        return turns

    def guarded_tools(self, tools: Sequence[Any]) -> list[Any]:
        return _mapped(self.markers.guard_instruction, tools)

    def adapted(
        self, messages: Sequence[Message], tools: Sequence[Any], template: Template
    ) -> tuple[list[Message], Sequence[Any]]:
        """The messages and tools in a form of which the template loses nothing."""
        turns = [{key: value for key, value in m.items() if key != "tool_calls" or value} for m in messages]
        calling = self.calling(template)
        if self.is_chat(template):
            turns = [self._with_known_role(turn, index) for index, turn in enumerate(turns)]
        if any(each.get("reasoning_content") for each in turns) and not self._sets_thinking_apart(template):
            turns = [self.with_thinking_as_text(each) for each in turns]  # which is how an episode keeps it
        if calling is PLAIN:
            turns = with_tools_described(turns, tools) if tools else turns
            return with_results_as_text(with_calls_as_text(turns)), ()
        if not any(each["role"] == "tool" or "tool_calls" in each for each in turns):
            return turns, tools
        if calling.arguments is None:
            return with_calls_as_text(turns, calling.write), tools
        if self._bare_quote:
            turns = [with_strings_escaped(each, self._bare_quote) for each in turns]
        turns = with_call_ids([self._with_text_placed(each) for each in self.split(turns)], calling.arguments)
        if not self._takes_results_of_no_call:
            turns = with_results_as_text(turns, lambda result: "tool_call_id" not in result)
        return turns, tools

    def with_thinking_as_text(self, message: Message) -> Message:
        """The message with its `reasoning_content` at the start of its text."""
        if not (thought := message.get("reasoning_content")):
            return message
        text = written_thinking(thought, str(self.tokenizer.chat_template)) + message["content"]
        rest = {key: value for key, value in message.items() if key != "reasoning_content"}
        return rest | {"content": text.rstrip() if message.get("tool_calls") else text}

    def split(self, messages: Sequence[Message]) -> list[Message]:
        """The messages with one call in each, if the template takes no more."""
        has_several = any(len(each.get("tool_calls") or ()) > 1 for each in messages)
        return one_call_a_turn(messages) if has_several and not self.takes_several_calls else list(messages)

    def render(
        self, messages: list[Message], tools: Sequence[Any] = (), thinking: bool = False, **options: Any
    ) -> str:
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
            calling = self._calling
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
        return "THOUGHT" in self._probe([ASKED, _CALLING | thought, _RESULT], self._calling.arguments, True)

    @cached_property
    def takes_several_calls(self) -> bool:
        if not self.tokenizer.chat_template or not (form := self._calling.arguments):
            return True
        calling = _CALLING | {"tool_calls": [_CALL, _CALL]}
        return self._probe([ASKED, calling, _RESULT, _RESULT], form).count("VALUE") > 1

    @cached_property
    def _calling(self) -> Calling:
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

    def _sets_thinking_apart(self, template: Template) -> bool:
        return self.is_chat(template) and (self.has_channels or self.takes_thinking)

    def _with_thinking_opened_once(self, message: Message) -> Message:
        tagged = message["role"] == "assistant" and tagged_thinking(message["content"] or "")
        return message | {"content": "".join(tagged[1:])} if tagged and self._opens_thinking else message

    def _with_known_role(self, message: Message, index: int) -> Message:
        if message["role"] not in ("system", "developer"):
            return message
        is_kept = message["role"] == "developer" and self._takes_developer
        if index and not self._takes_late_system:
            return message | {"role": "user"}
        return message if is_kept else message | {"role": "system"}

    def _with_text_placed(self, message: Message) -> Message:
        """A turn's text beside its calls, which some templates refuse, or write after the results."""
        if "tool_calls" not in message or not message["content"]:
            return message
        if self._writes_text_late:
            return message | {"content": ""}
        if (thought := message.get("reasoning_content")) and not self._takes_text_and_thinking:
            return message | {"content": "", "reasoning_content": f"{thought}\n\n{message['content']}"}
        return message

    @cached_property
    def _opens_thinking(self) -> bool:
        """Whether the template writes the opening tag before a reply's text, which is to close it."""
        return bool(
            opened_thinking(self._probe([ASKED, PROBE_REPLY, ASKED], thinks=True).partition(PROBE)[0])
        )

    @cached_property
    def _bare_quote(self) -> str:
        """The quote that the template puts around a call's strings, if it escapes nothing inside them."""
        if not (quote := re.search(r"""\(KEY=(["'])VALUE\1""", self._calling.example)):
            return ""
        call = _CALL | {"function": _FUNCTION | {"arguments": {"KEY": f"VALUE{quote[1]}{PROBE}"}}}
        text = self._probe([ASKED, _CALLING | {"tool_calls": [call]}, _RESULT], self._calling.arguments)
        return quote[1] if f"{quote[0]}{PROBE}" in text else ""

    @cached_property
    def _labels(self) -> re.Pattern[str] | None:
        """For a chat template whose turns begin with a word and a colon, as SmolVLM's do."""
        between = self._probe([ASKED, PROBE_REPLY, ASKED]).partition("Hello")[2]
        words = re.findall(r"^[\w #]+:", between, re.MULTILINE)
        return _labels(*words) if words else None

    @cached_property
    def _writes_text_late(self) -> bool:
        text = self._probe([ASKED, _CALLING | {"content": "SAID"}, _RESULT], self._calling.arguments)
        return "SAID" in text.partition("RESULT")[2]

    @cached_property
    def _takes_text_and_thinking(self) -> bool:
        calling = _CALLING | {"content": "SAID", "reasoning_content": "THOUGHT"}
        return bool(self._probe([ASKED, calling, _RESULT], self._calling.arguments))

    @cached_property
    def _takes_results_of_no_call(self) -> bool:
        text = self._probe([ASKED, PROBE_REPLY, _RESULT]).partition(PROBE)[2]
        named = self._probe([ASKED, _CALLING, _RESULT], self._calling.arguments).partition("VALUE")[2]
        return "RESULT" in text and "NAME" not in named

    @cached_property
    def _takes_late_system(self) -> bool:
        text = self._probe([ASKED, PROBE_REPLY, {"role": "system", "content": "LATE"}, ASKED])
        return "LATE" in text.partition(PROBE)[2]

    @cached_property
    def _takes_developer(self) -> bool:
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


def _labels(*labels: str) -> re.Pattern[str]:
    """A pattern for a turn's label at the start of a line, up to its colon."""
    words = {label.removesuffix(":") for label in labels}
    return re.compile(rf"^(?:{'|'.join(map(re.escape, sorted(words)))})(?=:)", re.MULTILINE)


def _instruction(first: Message, text: str) -> str:
    """The paragraphs with which the text begins as the first turn does: worked examples repeat them."""
    return "".join(text[: common_length(first.get("content") or "", text)].rpartition("\n\n")[:2])


def _mapped(change: Callable[[str], str], value: Any) -> Any:
    """The value with every string in it changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_mapped(change, key): _mapped(change, each) for key, each in value.items()}
    return [_mapped(change, each) for each in value] if isinstance(value, list | tuple) else value
