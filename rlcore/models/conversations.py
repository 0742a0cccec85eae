"""Turns a conversation into tokens, of which the assistant's are trained on, under any chat template.

Each reply is trained after exactly the prompt that it would be sampled after, up to the token at which
sampling would stop. That needs no generation marks, and holds where a template rewrites earlier turns.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.thinking import closing_marker, opened_thinking, split_thinking
from rlcore.formats.tools import with_calls_as_text, with_tools_described
from rlcore.models.metadata import end_token_ids, load_metadata
from rlcore.models.prompts import RefusedPrompt, chat_text, plain_text
from rlcore.models.tree import common_length
from rlcore.types import Example, Message, Tokens

_PROBE = "ROLLSCOPE"
_ASKED: Message = {"role": "user", "content": "Hello"}
_PROBE_REPLY: Message = {"role": "assistant", "content": _PROBE}
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": _PROBE,
        "description": "A tool.",
        "parameters": {"type": "object", "properties": {}},
    },
}


class ConversationEncoder:
    """Its methods raise `RefusedPrompt` for a conversation that the chat template does not take."""

    def __init__(
        self, tokenizer: Any, ends: Collection[int], thinking: bool, context: int | None = None
    ) -> None:
        if not ends:
            raise UserError("The model has no end token to learn. Give its tokenizer one.", "model.name")
        self.tokenizer, self.context, self._ends, self._thinking = tokenizer, context, ends, thinking
        self._end = min(ends) if tokenizer.eos_token_id is None else tokenizer.eos_token_id

    @classmethod
    def load(cls, folder: Path, thinking: bool) -> Self:
        tokenizer, context = load_metadata(folder)
        return cls(tokenizer, end_token_ids(folder, tokenizer), thinking, context)

    def encode(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        start: int = 0,
        template: Template = TEMPLATES["plain"],
    ) -> list[Example]:
        """The conversation, trained on its replies from the message at `start` on, but those of weight 0.

        It is one example, unless a reply's prompt does not begin with the reply before it. That starts
        another, whose shared beginning the prefix tree computes once.
        """
        examples: list[Example] = []
        for index, message in enumerate(messages):
            if index < max(start, 1) or message["role"] != "assistant" or message.get("weight") == 0:
                continue
            example = self.encode_reply(messages[: index + 1], tools, template)
            if examples and example.tokens[: example.trained[0]][: len(held := examples[-1].tokens)] == held:
                example = Example(example.tokens, examples.pop().mask + example.mask[len(held) :])
            examples.append(example)
        return examples

    def encode_reply(
        self, messages: Sequence[Message], tools: Sequence[Any] = (), template: Template = TEMPLATES["plain"]
    ) -> Example:
        """The conversation, trained on its last message alone. `template` labels a base model's turns."""
        if not self.tokenizer.chat_template or template.reminder:
            *earlier, last = with_calls_as_text(with_tools_described(messages, tools) if tools else messages)
            before = plain_text(earlier, template, "")
            return self._joined(before, tuple(self.tokenizer.encode(before)), " " + _with_thinking(last))
        if tools and not self._lists_tools:
            messages, tools = with_tools_described(messages, tools), ()
        if any(each["role"] == "tool" or each.get("tool_calls") for each in messages):
            form = self._arguments_form
            messages = _with_call_ids(messages, form) if form else with_calls_as_text(messages)
        before, reply = self._split(list(messages), tools)
        return self._joined(before, self._tokens(before), reply)

    def encode_continuation(self, before: str, reply: str, ends_turn: bool = False) -> Example:
        """Text that goes on from `before` with no template. With an empty `before`, all of it is trained on.

        With `ends_turn`, `before` is in the chat template already, and the reply ends as a turn does.
        """
        if ends_turn and self.tokenizer.chat_template:
            reply += self._render([_ASKED, _PROBE_REPLY]).rpartition(_PROBE)[2]
        bos = self.tokenizer.bos_token
        adds_bos = not (bos and (before + reply).lstrip().startswith(bos))
        if before:
            return self._joined(before, self._tokens(before, adds_bos), reply)
        tokens = self._tokens(reply.rstrip() if reply.rstrip().endswith(self._end_texts) else reply, adds_bos)
        tokens += () if tokens[-1] in self._ends else (self._end,)
        return Example.completing(tokens[:1], tokens[1:])

    def _split(self, messages: list[Message], tools: Sequence[Any]) -> tuple[str, str]:
        """The prompt of the last message, and what the model should write after it."""
        *earlier, last = messages
        thought = last.get("reasoning_content", "")
        if thought and thought.strip() not in self._render(messages, tools, thinking=True):
            last = {key: value for key, value in last.items() if key != "reasoning_content"}
            last["content"] = _with_thinking(messages[-1])
        inline, said = split_thinking(last["content"])
        thinks = bool(thought or inline) or self._thinking
        before = self._render(earlier, tools, thinks, add_generation_prompt=True)
        whole = self._render([*earlier, last], tools, thinks)
        # A template may put thinking between its own markers, but must not drop it.
        is_kept = inline.removeprefix("<think>").removesuffix("</think>").strip() in whole
        if whole.startswith(before) and is_kept:
            return before, whole[len(before) :]

        # The template writes a finished turn otherwise than it begins one.
        head, _, tail = self._render([*earlier, _PROBE_REPLY], tools, thinks).rpartition(_PROBE)
        if last.get("tool_calls"):
            bare = self._render([*earlier, {**last, "content": said, "reasoning_content": ""}], tools, thinks)
            written = bare[common_length(head, bare) :]
            reply = _with_thinking({**last, "content": inline}) + written
        else:
            reply = _with_thinking(last) + tail
        if opened := opened_thinking(before):
            if reply.lstrip().startswith(opened.strip()):
                reply = reply.lstrip().removeprefix(opened.strip()).lstrip("\n")
            elif not split_thinking(reply)[0]:
                reply = closing_marker(opened) + reply
        return before, reply

    def _joined(self, before: str, prompt: Tokens, reply: str) -> Example:
        # Alone, a reply's first word may be tokenised as the start of a text.
        known, both = self._tokens(before), self._tokens(before + reply)
        tokens = both[len(known) :] if both[: len(known)] == known else self._tokens(reply)
        # Sampling stops at the first end token, so what a template writes after that is never learned.
        if (end := next((i for i, token in enumerate(tokens) if token in self._ends), None)) is None:
            return Example.completing(prompt, (*tokens, self._end))
        if len(self.tokenizer.decode(tokens[end:], skip_special_tokens=True).strip()) > len("assistant"):
            raise RefusedPrompt(f"a reply goes on after the end token {self.tokenizer.decode([tokens[end]])}")
        return Example.completing(prompt, tokens[: end + 1])

    def _tokens(self, text: str, adds_bos: bool = False) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=adds_bos, verbose=False))

    def _render(
        self, messages: list[Message], tools: Sequence[Any] = (), thinking: bool = False, **options: Any
    ) -> str:
        # Templates differ in what they call a reply's thinking.
        turns = [
            m | {"thinking": m["reasoning_content"]} if m.get("reasoning_content") else m for m in messages
        ]
        try:
            return chat_text(
                self.tokenizer, turns, tools=list(tools) or None, enable_thinking=thinking, **options
            )
        except (TypeError, ValueError) as error:  # a template is a program, and fails like one
            raise RefusedPrompt(str(error)) from None

    @cached_property
    def _end_texts(self) -> tuple[str, ...]:
        return tuple(filter(None, self.tokenizer.convert_ids_to_tokens(list(self._ends))))

    @cached_property
    def _lists_tools(self) -> bool:
        with suppress(RefusedPrompt):
            return _PROBE in self._render([_ASKED], [_PROBE_TOOL])
        return False

    @cached_property
    def _arguments_form(self) -> type | None:
        """The type in which the template takes a call's arguments. None if it loses calls or results."""
        call = {"type": "function", "function": {"name": "called", "arguments": {"key": "argued"}}}
        probe = [
            _ASKED,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "returned"},
        ]
        for form in (dict, str):
            with suppress(RefusedPrompt):
                text = self._render(_with_call_ids(probe, form))
                if "argued" in text and "returned" in text and "{'key'" not in text:
                    return form
        return None


def _with_thinking(message: Message) -> str:
    thought = message.get("reasoning_content")
    return f"<think>\n{thought}\n</think>\n\n{message['content']}" if thought else message["content"]


def _with_call_ids(messages: Sequence[Message], form: type) -> list[Message]:
    """With each result naming its call, and with ids of nine characters, as the strictest templates ask."""
    turns: list[Message] = []
    waiting: list[tuple[str | None, Message]] = []  # the calls with no result yet, after the row's own ids
    for index, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            waiting = []
            for number, call in enumerate(calls):
                function = dict(call["function"])
                if form is str:
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
                own: Message = {"id": f"c{index:05}{number:03}", "type": "function", "function": function}
                waiting.append((call.get("id"), own))
            message = message | {"tool_calls": [own for _, own in waiting]}
        elif message["role"] == "tool" and waiting:
            ids = [given for given, _ in waiting]
            _, own = waiting.pop(ids.index(given) if (given := message.get("tool_call_id")) in ids else 0)
            message = {"name": own["function"]["name"], **message, "tool_call_id": own["id"]}
        turns.append(message)
    return turns
