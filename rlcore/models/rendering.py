"""Puts a conversation with tools in the form that a chat template takes, for supervised runs and episodes."""

import re
from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from typing import Any

from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.thinking import tagged_thinking, written_thinking
from rlcore.formats.tools import (
    one_call_a_turn,
    with_call_ids,
    with_calls_as_text,
    with_results_as_text,
    with_strings_escaped,
    with_tools_described,
)
from rlcore.models.chat_template import PLAIN, Calling, ChatTemplate
from rlcore.models.prompts import plain_text
from rlcore.models.tree import common_length
from rlcore.types import Message


class Renderer:
    """Its methods raise `RefusedPrompt` for a conversation that the chat template does not take."""

    def __init__(self, chat: ChatTemplate) -> None:
        self._chat = chat

    def is_chat(self, template: Template) -> bool:
        """Whether turns are in the chat template, and not plain text with labels."""
        return bool(self._chat.tokenizer.chat_template) and not template.reminder

    def calling(self, template: Template) -> Calling:
        return self._chat.calling if self.is_chat(template) else PLAIN

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Any], template: Template, thinking: bool
    ) -> str:
        """The text after which the model writes its next turn, given `guarded` messages and tools."""
        turns, tools = self.adapted(messages, tools, template)
        if not self.is_chat(template):
            return plain_text(turns, template, "")
        return self._chat.render(turns, tools, thinking, add_generation_prompt=True)

    def guarded(
        self,
        messages: Sequence[Message],
        template: Template,
        start: int = 0,
        trusts_replies: bool = False,
        authored: int = 0,
    ) -> list[Message]:
        """The messages from `start` on, such that their text cannot become a marker.

        With `trusts_replies`, the assistant's text keeps its markers, as it would if it had been sampled.
        The first `authored` messages are a row's own prompt, whose examples may have a tool's tags.
        """
        markers, plain = self._chat.markers, [*template.labels, *TEMPLATES["plain"].labels]
        labels = _labels(self._chat.labels if self.is_chat(template) else plain)

        def guard_fully(text: str) -> str:
            return markers.guard(labels.sub(r"\g<0>\\", text))

        opening = list(takewhile(lambda each: each["role"] in ("system", "developer", "user"), messages))
        turns = [_mapped(markers.guard_instruction, each) for each in opening[start:]]
        for place, message in islice(enumerate(messages), max(start, len(opening)), None):
            is_authored = place < authored and message["role"] != "tool"
            guard = markers.guard_instruction if is_authored else guard_fully
            content, is_reply = message.get("content") or "", message["role"] == "assistant"
            rest = {key: value for key, value in message.items() if key != "content"}
            if is_reply and trusts_replies:
                turns.append(_mapped(markers.split, rest) | {"content": content})
                continue
            if is_reply and (thinking := tagged_thinking(content)):
                content = thinking[0] + guard(thinking[1]) + thinking[2] + guard(thinking[3])
            elif message["role"] == "user" and opening and (lead := _instruction(opening[-1], content)):
                content = markers.guard_instruction(lead) + guard(content[len(lead) :])
            else:
                content = guard(content)
            turns.append(_mapped(guard, rest) | {"content": content})
        return turns

    def guarded_tools(self, tools: Sequence[Any]) -> list[Any]:
        return _mapped(self._chat.markers.guard_instruction, tools)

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
        if self._chat.bare_quote:
            turns = [with_strings_escaped(each, self._chat.bare_quote) for each in turns]
        turns = with_call_ids([self._with_text_placed(each) for each in self.split(turns)], calling.arguments)
        if not self._chat.takes_results_of_no_call:
            turns = with_results_as_text(turns, lambda result: "tool_call_id" not in result)
        return turns, tools

    def with_thinking_as_text(self, message: Message) -> Message:
        """The message with its `reasoning_content` at the start of its text."""
        if not (thought := message.get("reasoning_content")):
            return message
        text = written_thinking(thought, str(self._chat.tokenizer.chat_template)) + message["content"]
        rest = {key: value for key, value in message.items() if key != "reasoning_content"}
        return rest | {"content": text.rstrip() if message.get("tool_calls") else text}

    def split(self, messages: Sequence[Message]) -> list[Message]:
        """The messages with one call in each, if the template takes no more."""
        has_several = any(len(each.get("tool_calls") or ()) > 1 for each in messages)
        if has_several and not self._chat.takes_several_calls:
            return one_call_a_turn(messages)
        return list(messages)

    def _sets_thinking_apart(self, template: Template) -> bool:
        return self.is_chat(template) and (self._chat.has_channels or self._chat.takes_thinking)

    def _with_known_role(self, message: Message, index: int) -> Message:
        if message["role"] not in ("system", "developer"):
            return message
        is_kept = message["role"] == "developer" and self._chat.takes_developer
        if index and not self._chat.takes_late_system:
            return message | {"role": "user"}
        return message if is_kept else message | {"role": "system"}

    def _with_text_placed(self, message: Message) -> Message:
        """A turn's text beside its calls, which some templates refuse, or write after the results."""
        if "tool_calls" not in message or not message["content"]:
            return message
        if self._chat.writes_text_late:
            return message | {"content": ""}
        if (thought := message.get("reasoning_content")) and not self._chat.takes_text_and_thinking:
            return message | {"content": "", "reasoning_content": f"{thought}\n\n{message['content']}"}
        return message


def _labels(labels: Sequence[str]) -> re.Pattern[str]:
    """A pattern for a turn's label at the start of a line, up to its colon."""
    words = "|".join(sorted({re.escape(label.removesuffix(":")) for label in labels}))
    return re.compile(rf"^(?:{words or '(?!)'})(?=:)", re.MULTILINE)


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
