"""Turns a problem into the exact text and tokens that a model sees."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from rlcore.answers import THINK, THOUGHT
from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.templates import Messages, Template
from rlcore.types import Problem, Prompt

_DATE = "26 Jul 2024"  # some chat templates write today's, which would change the prompts mid-run


class Prompter:
    def __init__(self, config: RunConfig, tokenizer: Any, context: int | None) -> None:
        self.tokenizer, self.context = tokenizer, context
        self._sampling, self._thinking = config.sampling, config.model.thinking
        self.is_chat = bool(tokenizer.chat_template)
        # Where the closing tag is a special token it is not in the text, and thinking would never seem
        # to end.
        closing = tokenizer.encode(THOUGHT, add_special_tokens=False)
        self._sees_thinking = THOUGHT in tokenizer.decode(closing, skip_special_tokens=True)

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
        messages = template.messages(problem, examples)
        is_chat = self.is_chat and not template.reminder
        options = {"add_generation_prompt": True, "enable_thinking": self._thinking}
        text = chat_text(self.tokenizer, messages, **options) if is_chat else _plain(messages, template)
        thinks = is_chat and self._sees_thinking and text.rstrip().endswith(THINK)
        return Prompt(
            problem,
            task,
            text,
            tuple(
                self.tokenizer.encode(text, add_special_tokens=not is_chat)
            ),  # a chat template writes its BOS
            # With no end-of-turn token, a base model goes on to invent the next problem.
            self._sampling.stop + (() if is_chat else template.stop),
            template.last_line,
            text[text.rindex(THINK) :] if thinks else "",
            tuple((turn["role"], turn["content"]) for turn in template.messages(problem)),
        )


def chat_text(tokenizer: Any, messages: Messages, **options: Any) -> str:
    def apply(turns: Messages) -> str:
        return tokenizer.apply_chat_template(turns, tokenize=False, date_string=_DATE, **options)

    if messages[0]["role"] == "system":
        system, first, *rest = messages
        with suppress(TemplateError):
            if system["content"].strip() in (text := apply(messages)):
                return text
        # The template refuses a system turn, as Gemma 2's does, or drops it.
        messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
    try:
        return apply(messages)
    except TemplateError as error:
        raise RefusedPrompt(str(error)) from None


class RefusedPrompt(Exception):
    """The model's chat template does not take this conversation."""


def _plain(messages: Messages, template: Template) -> str:
    user, assistant = template.labels
    labels = {"user": f"{user} ", "assistant": f"{assistant} "}
    return "\n\n".join([*(labels.get(turn["role"], "") + turn["content"] for turn in messages), assistant])
