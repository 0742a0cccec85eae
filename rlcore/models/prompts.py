"""Turns a problem into the exact text and tokens that a model sees."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.formats.chat import begun_reply, is_transcript, reply_header, untemplated
from rlcore.formats.templates import TEMPLATES, Messages, Template
from rlcore.formats.thinking import before_thinking, opened_thinking
from rlcore.types import Message, Problem, Prompt

# Some chat templates write today's date, which would change the prompts mid-run. This is Llama 3's default.
_FIXED_DATE = {"date_string": "26 Jul 2024", "strftime_now": date(2024, 7, 26).strftime}
_PROBE = "ROLLSCOPE"
_NEEDS_PARTS: dict[str, bool] = {}  # by chat template
MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


class Prompter:
    def __init__(self, config: RunConfig, tokenizer: Any, context: int | None) -> None:
        self.tokenizer, self.context = tokenizer, context
        self._sampling, self.thinking = config.sampling, config.model.thinking
        self.is_chat, self.stop = bool(tokenizer.chat_template), config.sampling.stop
        limits = (each.max_tokens or 0 for each in config.eval.sets)
        self.longest_completion = max([config.sampling.max_tokens, *limits])

    def longest(self, max_tokens: int, key: str) -> int:
        """The most tokens that a prompt may have beside a completion of `max_tokens`, the setting `key`."""
        if self.context is None:
            return self._sampling.max_prompt_tokens
        if max_tokens >= self.context:
            raise UserError(
                f"The model's context is {self.context:,} tokens, which leaves no room for a prompt. "
                "Lower the token limit.",
                key,
            )
        return min(self._sampling.max_prompt_tokens, self.context - max_tokens)

    def prompt(self, template: Template, problem: Problem, examples: Sequence[Problem], task: int) -> Prompt:
        """The problem as this model sees it. Raises `RefusedPrompt` for a text that does not suit it."""
        turns, prefill = template.messages(problem), begun_reply(problem)
        stop: tuple[str, ...] = ()
        if self.takes_as_is(problem.question):
            text = problem.question + problem.prefill
            turns = [{"role": "user", "content": untemplated(problem.question)}]
            adds_bos = not (self.tokenizer.bos_token and text.lstrip().startswith(self.tokenizer.bos_token))
            stop = TEMPLATES["plain"].stop if is_transcript(problem.question) else ()
        elif header := reply_header(problem.question):
            raise RefusedPrompt(f"they are already in another model's, with {header[0].strip()}")
        elif self.is_chat and not template.reminder:
            text, adds_bos = self._chat(template.messages(problem, examples), prefill), False
        else:
            text, adds_bos = plain_text(template.messages(problem, examples), template, prefill), True
            stop = template.stop  # with no end-of-turn token, a base model goes on to invent the next problem
        return Prompt(
            problem,
            task,
            text,
            tuple(self.tokenizer.encode(text, add_special_tokens=adds_bos)),
            self.stop + stop,
            template.last_line,
            opened_thinking(text.removesuffix(prefill)) + prefill,
            tuple((turn["role"], turn["content"]) for turn in turns),
        )

    def takes_as_is(self, text: str) -> bool:
        """Whether the text is already in this model's turns."""
        if is_transcript(text) or (self._turn_change and self._turn_change in text):
            return True
        if header := reply_header(text):
            if self.is_chat:
                return header[0].strip() in self._probed
            return all(marker in self._added_tokens for marker in MARKER.findall(header[0]))
        # It may end before the reply's header, but has then opened and closed a turn.
        own = set(MARKER.findall(self._probed))
        return text.startswith(tuple(own)) and len(own & set(MARKER.findall(text))) > 1

    def _chat(self, messages: Messages, prefill: str) -> str:
        if prefill:
            begun = [*messages, {"role": "assistant", "content": prefill}]
            # transformers raises ValueError when the template rewrites the turn, as some do with thinking.
            with suppress(ValueError):
                return chat_text(
                    self.tokenizer, begun, continue_final_message=True, enable_thinking=self.thinking
                )
        text = chat_text(self.tokenizer, messages, add_generation_prompt=True, enable_thinking=self.thinking)
        opened = opened_thinking(text)
        return (text.removesuffix(opened) if opened.strip() in prefill else text) + prefill

    @cached_property
    def _probed(self) -> str:
        """A question in the chat template."""
        with suppress(RefusedPrompt):
            return self._chat([{"role": "user", "content": _PROBE}], "") if self.is_chat else ""
        return ""

    @cached_property
    def _turn_change(self) -> str:
        """What the chat template writes between a question and its reply, unless that is only words."""
        between = before_thinking(self._probed.rpartition(_PROBE)[2])
        return between.rstrip() if _PROBE in self._probed and MARKER.search(between) else ""

    @cached_property
    def _added_tokens(self) -> set[str]:
        return set(self.tokenizer.get_added_vocab())


def chat_text(tokenizer: Any, messages: Messages, **options: Any) -> str:
    if "enable_thinking" in options:
        options["thinking"] = options["enable_thinking"]  # the switch's name in DeepSeek-V3.1's template

    def apply(turns: Messages) -> str:
        given = [_in_parts(each) for each in turns] if _needs_parts(tokenizer) else turns
        return tokenizer.apply_chat_template(given, tokenize=False, **_FIXED_DATE, **options)

    if messages[0]["role"] == "system":
        system, *rest = messages
        with suppress(TemplateError):
            if system["content"].strip() in (text := apply(messages)):
                return text
        # The template refuses a system turn, as Gemma 2's does, or drops it.
        if rest and rest[0]["role"] == "user":
            messages = [{**rest[0], "content": f"{system['content']}\n\n{rest[0]['content']}"}, *rest[1:]]
        else:
            messages = [{**system, "role": "user"}, *rest]
    try:
        return apply(messages)
    except TemplateError as error:
        raise RefusedPrompt(str(error)) from None


def _needs_parts(tokenizer: Any) -> bool:
    """Whether the template drops a message's text unless it is a list of parts, as some for images do."""
    if (template := str(tokenizer.chat_template)) not in _NEEDS_PARTS:
        turns = [{"role": "user", "content": _PROBE}, {"role": "assistant", "content": "Yes."}]
        as_text, in_parts = _shows(tokenizer, turns), _shows(tokenizer, [*map(_in_parts, turns)])
        if as_text is False and not in_parts:
            raise RefusedPrompt(
                "it leaves out what the user says (give the tokenizer one that writes `content`)"
            )
        _NEEDS_PARTS[template] = not as_text and bool(in_parts)
    return _NEEDS_PARTS[template]


def _shows(tokenizer: Any, turns: Messages) -> bool | None:
    """Whether the template writes the probe, before the reply or with it. None if it takes neither."""
    shown = []
    for given, is_open in ((turns[:1], True), (turns, False)):
        with suppress(Exception):  # a template is a program, and fails like one
            options = {"add_generation_prompt": is_open, **_FIXED_DATE}
            shown.append(_PROBE in tokenizer.apply_chat_template(given, tokenize=False, **options))
    return any(shown) if shown else None


def _in_parts(message: Message) -> Message:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


class RefusedPrompt(Exception):
    """The model's chat template does not take this conversation."""


def plain_text(messages: Messages, template: Template, prefill: str) -> str:
    user, assistant = template.labels
    labels = {"user": f"{user} ", "assistant": f"{assistant} "}
    turns = (labels.get(turn["role"], "") + turn["content"] for turn in messages)
    space = " " if prefill[:1].strip() else ""
    return "\n\n".join([*filter(None, turns), assistant + space + prefill])
