"""Turns a conversation into tokens, of which the assistant's are trained on, under any chat template.

Each reply is trained after exactly the prompt that it would be sampled after, up to the token at which
sampling would stop. That needs no generation marks, and holds where a template rewrites earlier turns.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.thinking import closing_marker, opened_thinking, split_thinking
from rlcore.models.chat_template import ASKED, PROBE, PROBE_REPLY, ChatTemplate
from rlcore.models.metadata import end_token_ids, load_metadata
from rlcore.models.prompts import RefusedPrompt, plain_text
from rlcore.models.rendering import Renderer
from rlcore.models.tree import common_length
from rlcore.types import Example, Message, Tokens


class ConversationEncoder:
    """Its methods raise `RefusedPrompt` for a conversation that the chat template does not take."""

    def __init__(
        self, tokenizer: Any, ends: Collection[int], thinking: bool, context: int | None = None
    ) -> None:
        if not ends:
            raise UserError("The model has no end token to learn. Give its tokenizer one.", "model.name")
        self.tokenizer, self.context, self._ends, self._thinking = tokenizer, context, ends, thinking
        self._end = min(ends) if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        self._chat = ChatTemplate(tokenizer, ends)
        self._renderer = Renderer(self._chat)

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
        is_authored: bool = True,
    ) -> list[Example]:
        """The conversation, trained on its replies from the message at `start` on, but those of weight 0.

        It is one example, unless a reply's prompt does not begin with the reply before it. That starts
        another, whose shared beginning the prefix tree computes once. `is_authored` is about the messages
        before the first of those replies, as for `TurnEncoder.open`.
        """
        examples: list[Example] = []
        if self._renderer.is_chat(template):
            start, messages = len(self._renderer.split(messages[:start])), self._renderer.split(messages)
            messages = [*messages[:start], *map(self._as_sampled, messages[start:])]
        replies = [
            index
            for index, message in enumerate(messages)
            if index >= max(start, 1) and message["role"] == "assistant" and message.get("weight") != 0
        ]
        for index in replies:
            example = self.encode_reply(messages[: index + 1], tools, template, replies[0] * is_authored)
            if examples and (end := self._end_within(examples[-1].tokens, example)):
                held = examples.pop()
                example = Example(held.tokens + example.tokens[end:], held.mask + example.mask[end:])
            examples.append(example)
        return examples

    def encode_reply(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        template: Template = TEMPLATES["plain"],
        authored: int = 0,
    ) -> Example:
        """The conversation, trained on its last message alone. `template` labels a base model's turns."""
        renderer, calls = self._renderer, bool(messages[-1].get("tool_calls"))
        if tools or any(each["role"] in ("assistant", "tool") for each in messages[:-1]):
            messages = renderer.guarded(messages, template, trusts_replies=True, authored=authored)
            tools = renderer.guarded_tools(tools)
        turns, tools = renderer.adapted(messages, tools, template)
        if not renderer.is_chat(template):
            before = plain_text(turns[:-1], template, "")
            return self._joined(before, self._tokens(before, adds_bos=True), " " + turns[-1]["content"])
        before, reply = self._split(turns, tools)
        hands_over = renderer.calling(template).format.hands_over if calls else ()
        return self._joined(before, self._tokens(before), reply, hands_over)

    def encode_continuation(self, before: str, reply: str, ends_turn: bool = False) -> Example:
        """Text that goes on from `before` with no template. With an empty `before`, all of it is trained on.

        With `ends_turn`, `before` is in the chat template already, and the reply ends as a turn does.
        """
        if ends_turn and self.tokenizer.chat_template:
            reply += self._chat.render([ASKED, PROBE_REPLY]).rpartition(PROBE)[2]
        bos = self.tokenizer.bos_token
        adds_bos = not (bos and (before + reply).lstrip().startswith(bos))
        if before:
            return self._joined(before, self._tokens(before, adds_bos), reply)
        tokens = self._tokens(reply.rstrip() if reply.rstrip().endswith(self._end_texts) else reply, adds_bos)
        tokens += () if tokens[-1] in self._ends else (self._end,)
        return Example.completing(tokens[:1], tokens[1:])

    def _as_sampled(self, message: Message) -> Message:
        """A reply with the empty thinking that it is taught to have, which stays in an episode's history."""
        if message["role"] != "assistant" or message.get("reasoning_content") or not self._empty_thinking:
            return message
        text = message.get("content") or ""
        return message if split_thinking(text)[0] else message | {"content": self._empty_thinking + text}

    @cached_property
    def _empty_thinking(self) -> str:
        """Where the prompt opens the thinking, and the template has no place for it but a reply's text."""
        opened = opened_thinking(self._chat.render([ASKED], (), self._thinking, add_generation_prompt=True))
        is_text = opened and not self._chat.has_channels and not self._chat.takes_thinking
        return opened + closing_marker(opened) if is_text else ""

    def _end_within(self, held: Tokens, example: Example) -> int | None:
        """Where `held` ends in the example's prompt, if that begins with the same text.

        The tokens may differ, since a reply's first one can merge with the last of its prompt. An episode
        then goes on from those that were sampled, and so must this.
        """
        prompt = example.tokens[: example.trained[0]]
        if prompt[: len(held)] == held:
            return len(held)
        ends = [index + 1 for index, token in enumerate(prompt) if token == held[-1]]
        if len(ends) < (count := held.count(held[-1])):
            return None
        end, decode = ends[count - 1], self.tokenizer.decode
        return end if decode(prompt[:end]) == decode(held) else None

    def _split(self, messages: list[Message], tools: Sequence[Any]) -> tuple[str, str]:
        """The prompt of the last message, and what the model should write after it."""
        *earlier, last = messages
        thought = last.get("reasoning_content", "")
        if thought and thought.strip() not in self._chat.render(messages, tools, thinking=True):
            last = self._renderer.with_thinking_as_text(last)
        inline, said = split_thinking(last["content"])
        thinks = bool(thought or inline) or self._thinking
        before = self._chat.render(earlier, tools, thinks, add_generation_prompt=True)
        whole = self._chat.render([*earlier, last], tools, thinks)
        # A template may put thinking between its own markers, but must not drop it.
        is_kept = inline.removeprefix("<think>").removesuffix("</think>").strip() in whole
        if whole.startswith(before) and is_kept:
            return before, _continuing(before, whole[len(before) :])

        # With this reply, the template may rewrite earlier ones: gpt-oss's drops their thinking.
        asked = self._chat.render([ASKED], tools, thinks, add_generation_prompt=True)
        alone = self._chat.render([ASKED, last], tools, thinks)
        header = asked.removeprefix(self._chat.render([ASKED], tools, thinks))
        if is_kept and alone.startswith(asked) and before.endswith(header):
            return before, alone[len(asked) :]

        # The template writes a finished turn otherwise than it begins one.
        head, _, tail = self._chat.render([*earlier, PROBE_REPLY], tools, thinks).rpartition(PROBE)
        if last.get("tool_calls"):
            bare = self._chat.render(
                [*earlier, {**last, "content": said, "reasoning_content": ""}], tools, thinks
            )
            written = bare[common_length(head, bare) :]
            thinking = {"content": inline, "reasoning_content": last.get("reasoning_content")}
            reply = self._renderer.with_thinking_as_text(thinking)["content"] + written
        else:
            reply = self._renderer.with_thinking_as_text(last)["content"] + tail
        return before, _continuing(before, reply)

    def _joined(self, before: str, prompt: Tokens, reply: str, hands_over: Sequence[str] = ()) -> Example:
        # Alone, a reply's first word may be tokenised as the start of a text.
        known, both = self._tokens(before), self._tokens(before + reply)
        tokens = both[len(known) :] if both[: len(known)] == known else self._tokens(reply)
        # Sampling stops at the first end token, so what a template writes after that is never learned.
        ids = self._chat.markers.ids
        to_tool = [ids[marker] for marker in hands_over if marker in ids]
        ends = {*self._ends, *to_tool}
        if (end := next((i for i, token in enumerate(tokens) if token in ends), None)) is None:
            # GLM's template writes no end of turn: the marker that opens the result is its end token.
            return Example.completing(
                prompt, (*tokens, next((t for t in to_tool if t in self._ends), self._end))
            )
        if len(self.tokenizer.decode(tokens[end + 1 :], skip_special_tokens=True).strip()) > len("assistant"):
            raise RefusedPrompt(f"a reply goes on after the end token {self.tokenizer.decode([tokens[end]])}")
        return Example.completing(prompt, tokens[: end + 1])

    def _tokens(self, text: str, adds_bos: bool = False) -> Tokens:
        return self._chat.markers.encode(text, adds_bos)

    @cached_property
    def _end_texts(self) -> tuple[str, ...]:
        return tuple(filter(None, self.tokenizer.convert_ids_to_tokens(list(self._ends))))


def _continuing(prompt: str, reply: str) -> str:
    """The reply such that thinking which the prompt opens is not opened again, and is closed."""
    if not (opened := opened_thinking(prompt)):
        return reply
    if reply.lstrip().startswith(opened.strip()):
        return reply.lstrip().removeprefix(opened.strip()).lstrip("\n")
    return reply if split_thinking(reply)[0] else closing_marker(opened) + reply
