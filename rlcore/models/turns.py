"""The tokens of an episode: each turn's context, what the model's turn says, and the context after it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from rlcore.formats.calls import Parsed
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.thinking import opened_thinking, split_thinking, tagged_thinking, turn_channels
from rlcore.models.chat_template import ChatTemplate
from rlcore.models.markers import unguarded
from rlcore.models.prompts import RefusedPrompt
from rlcore.models.rendering import Renderer
from rlcore.types import Completion, Message, Tokens

_THOUGHT, _END = "RollscopeThought5d1e", "RollscopeEnd5d1e"
_TOKEN_CHARACTERS = 8  # more than in an average token


@dataclass(frozen=True)
class Context:
    """What the model is given for one turn."""

    messages: tuple[Message, ...]
    tools: tuple[dict[str, Any], ...]
    token_ids: Tokens
    text: str  # the template's. After an append, the model's own turns may be spaced otherwise in the tokens
    stop: tuple[str, ...] = ()
    stop_ids: tuple[int, ...] = ()
    template: Template = TEMPLATES["plain"]
    # The messages and tools with their markers made harmless, which is done once for each.
    guarded: tuple[Message, ...] = field(default=(), repr=False)
    guarded_tools: tuple[dict[str, Any], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Turn:
    """What the model wrote in one turn."""

    message: Message
    text: str  # for a verifier: with its thinking, and without its calls
    malformed: str | None = None  # what to tell the model, if it tried to call and that cannot be read


class TurnEncoder:
    def __init__(self, tokenizer: Any, ends: Collection[int], thinking: bool) -> None:
        self.tokenizer, self._ends, self._thinking = tokenizer, frozenset(ends), thinking
        self._chat = ChatTemplate(tokenizer, ends)
        self._renderer = Renderer(self._chat)
        self._markers = self._chat.markers

    def open(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        template: Template = TEMPLATES["plain"],
        is_authored: bool = False,
    ) -> Context:
        """The context of the reply to these messages. Raises `RefusedPrompt` if the template refuses them.

        With `is_authored`, they are a row's own prompt, and not a history with results in it.
        """
        if not messages:
            raise RefusedPrompt("there are no messages")
        is_chat = self._renderer.is_chat(template)
        guarded = tuple(self._renderer.guarded(messages, template, authored=len(messages) * is_authored))
        guarded_tools = tuple(self._renderer.guarded_tools(tools))
        text = self._renderer.prompt(guarded, guarded_tools, template, self._thinking)
        stop, stop_ids = list(() if is_chat else template.stop), []
        if is_chat and self._chat.end_of_reply is not None:
            stop_ids.append(self._chat.end_of_reply)
        for marker in self._renderer.calling(template).format.hands_over if tools else ():
            if marker in self._markers.ids:
                stop_ids.append(self._markers.ids[marker])
            else:
                stop.append(marker)
        tokens = self._markers.encode(text, adds_bos=not is_chat)
        own = tuple(sorted(set(stop_ids) - self._ends))
        return Context(
            tuple(messages),
            tuple(tools),
            tokens,
            unguarded(text),
            tuple(stop),
            own,
            template,
            guarded,
            guarded_tools,
        )

    def parse(self, context: Context, completion: Completion) -> Turn:
        """The message that the completion is. It never raises, whatever was sampled."""
        opened, calling = _opened(context), self._renderer.calling(context.template)
        parsed, (written, ending) = Parsed(""), self._written(context, completion)
        whole = opened + completion.text
        # After a result, some of Gemma's templates leave it to the model to open its turn again.
        if (header := self._chat.reply_header) and written.startswith(header):
            written, whole = written.removeprefix(header), whole.removeprefix(self._markers.visible(header))
        if context.tools:
            parsed = calling.format.parse(opened + written, context.tools)
            if not parsed.calls and not parsed.problem and ending.startswith(calling.format.hands_over):
                parsed = replace(parsed, problem="the turn waits for a result, but has no call")
        if parsed.problem:
            message = self._message(context, self._markers.visible(parsed.text))
            message["content"] += parsed.attempt
            advice = f"The call could not be read: {parsed.problem}. Write a call as {calling.example}"
            return Turn(message, whole, advice)
        if not parsed.calls:
            return Turn(self._message(context, whole), whole)
        text = self._markers.visible(parsed.text).rstrip()
        calls = [
            {"id": name, "type": "function", "function": function}
            for function, name in zip(parsed.calls, _call_ids(context.messages), strict=False)
        ]
        return Turn(self._message(context, text) | {"tool_calls": calls}, text)

    def extend(
        self, context: Context, completion: Completion, reply: Message, new: Sequence[Message]
    ) -> Context:
        """The context after `reply`, which is what the completion says, and the `new` messages.

        It begins with the context and the sampled tokens, unless the template rewrites what came before.
        Raises `RefusedPrompt` if the template refuses the new messages.
        """
        messages = (*context.messages, reply, *new)
        latest = self._renderer.guarded(messages, context.template, start=len(context.messages))
        text = self._prompt(context, latest)
        added = self._added(context, completion, latest[0], latest[1:])
        if added is None:
            tokens = self._markers.encode(text, adds_bos=not self._renderer.is_chat(context.template))
        else:
            tokens = context.token_ids + completion.token_ids + added
        guarded = (*context.guarded, *latest)
        return replace(context, messages=messages, token_ids=tokens, text=unguarded(text), guarded=guarded)

    def cut(self, text: str, tokens: int) -> str:
        """The start of the text that makes at most so many tokens of a result."""
        if len(text) <= tokens and text.isascii():
            return text

        def fits(length: int) -> bool:
            return len(self._markers.encode_following(self._markers.guard(text[:length]))) <= tokens

        low, high = 0, min(len(text), max(tokens, 1) * _TOKEN_CHARACTERS)
        while fits(high):  # a huge text is never tokenised whole
            if high == len(text):
                return text
            low, high = high, min(len(text), high * 2)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if fits(middle) else (low, middle)
        return text[:low]

    def _prompt(self, context: Context, guarded: Sequence[Message]) -> str:
        messages = (*context.guarded, *guarded)
        return self._renderer.prompt(messages, context.guarded_tools, context.template, self._thinking)

    def _written(self, context: Context, completion: Completion) -> tuple[str, str]:
        """The turn with its special tokens, and the end token or stop string that follows it, if any."""
        tokens = completion.token_ids
        if self._end_token(context, completion) is not None:
            return self._decode(tokens[:-1]), self._decode(tokens[-1:])
        text = self._decode(tokens)
        visible = self._markers.visible(text)
        rest = visible[len(completion.text) :] if visible.startswith(completion.text) else ""
        ends = [text.index(stop) for stop in context.stop if stop in text]
        end = min([*ends, len(text.removesuffix(rest))])
        return text[:end], text[end:]

    def _end_token(self, context: Context, completion: Completion) -> int | None:
        last = completion.token_ids[-1] if completion.token_ids else None
        return last if last in self._ends or last in context.stop_ids else None

    def _decode(self, tokens: Tokens) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def _message(self, context: Context, text: str) -> Message:
        """Thinking is set apart where the template has a place for it. Elsewhere it is part of the text."""
        is_chat = self._renderer.is_chat(context.template)
        if self._chat.has_channels and (split := turn_channels(text)):
            thought, text = split
        elif is_chat and self._chat.takes_thinking and (tagged := tagged_thinking(text)):
            thought, text = tagged[1].strip("\n"), tagged[3].lstrip("\n")
        else:
            thought, text = "", text.removeprefix(" ")  # a template that wants the space writes it
        thinking = {"reasoning_content": thought} if thought.strip() else {}
        return {"role": "assistant", "content": text, **thinking}

    def _added(
        self, context: Context, completion: Completion, reply: Message, new: Sequence[Message]
    ) -> Tokens | None:
        """The tokens that follow the sampled ones, or None if the template rewrites what is held."""
        calls = reply.get("tool_calls") or []
        if len(calls) > 1 and not self._chat.takes_several_calls:
            return None
        before, found, after = self._prompt(context, [_stand_in(reply), *new]).partition(_END)
        if not found or not (before := unguarded(before)).startswith(context.text):
            return None
        said = self.parse(context, completion).text
        if self._drops_thinking(said, _opened(context) + before[len(context.text) :]):
            return None
        following = self._after_calls(context, after) if calls else after
        return None if following is None else self._joining(context, completion, following)

    def _joining(self, context: Context, completion: Completion, after: str) -> Tokens | None:
        """The tokens of what the template writes after a reply, less any end of turn that was sampled."""
        last, ending = self._end_token(context, completion), self._written(context, completion)[1]
        if ending.strip() and after.lstrip().startswith(ending.lstrip()):
            after = after.lstrip()
            if last is None:
                return self._markers.encode_following(after.removeprefix(ending.lstrip()))
            return self._markers.encode_following(after)[1:]
        if last is None:
            return self._markers.encode_following(after)
        tokens, usual = self._markers.encode_following(after), self._chat.end_of_reply
        if usual is None or not self._renderer.is_chat(context.template):
            # Turns have no end of their own. The token would end the document, or in GLM open another turn.
            return None if last in self._ends else tokens
        if last == usual:  # the template ends an earlier turn otherwise than the last
            return tokens[tokens.index(last) + 1 :] if self._ends_turn(tokens, last) else None
        if ending == "<|eom_id|>" and tokens[:1] == (usual,):  # Llama's other end of turn
            return tokens[1:]
        return tokens

    def _drops_thinking(self, sampled: str, rendered: str) -> bool:
        """Whether the stand-in's rendering lacks the thinking that was sampled, even if that was empty."""
        if self._chat.has_channels and (split := turn_channels(sampled)):
            return bool(split[0]) and _THOUGHT not in rendered
        if tagged := tagged_thinking(sampled):
            return _THOUGHT not in rendered if tagged[1].strip() else not split_thinking(rendered)[0]
        return False

    def _ends_turn(self, tokens: Tokens, end: int) -> bool:
        """Whether only markers come before the end token."""
        return end in tokens and not self._markers.visible(self._decode(tokens[: tokens.index(end)])).strip()

    def _after_calls(self, context: Context, text: str) -> str | None:
        """Given the text from inside a call's last argument on, the part that follows the calls."""
        calling = self._renderer.calling(context.template)
        closing = calling.example.rpartition("VALUE")[2]
        closing = re.sub(r"c\d{8}", lambda _: r"c\d{8}", re.escape(closing))  # Mistral writes the call's id
        return text[found.end() :] if (found := re.match(closing, text)) else None


def _opened(context: Context) -> str:
    return opened_thinking(context.text[-100:])


def _call_ids(messages: Sequence[Message]) -> Iterator[str]:
    taken = {call.get("id") for message in messages for call in message.get("tool_calls") or ()}
    return (name for number in count(len(taken) + 1) if (name := f"call_{number}") not in taken)


def _stand_in(reply: Message) -> Message:
    """A reply of the same shape, in whose rendering its thinking and its end can be found."""
    content = ""
    if tagged := tagged_thinking(reply.get("content") or ""):
        content = tagged[0] + (_THOUGHT if tagged[1].strip() else tagged[1]) + tagged[2]
    message: Message = {"role": "assistant", "content": content}
    if reply.get("reasoning_content"):
        message["reasoning_content"] = _THOUGHT
    if not reply.get("tool_calls"):
        return message | {"content": content + _END}
    *earlier, last = reply["tool_calls"]
    calls = [call | {"function": call["function"] | {"arguments": {}}} for call in earlier]
    calls.append(last | {"function": last["function"] | {"arguments": {"KEY": _END}}})
    return message | {"tool_calls": calls}
