"""Turns chat messages into the exact text and tokens that a model sees."""

from typing import Any

from jinja2 import TemplateError

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.types import Tokens

_PLAIN_ROLES = {"user": "Problem:", "assistant": "Solution:"}
_DATE = "26 Jul 2024"  # some chat templates write today's, which would change the prompts mid-run


class Prompter:
    def __init__(self, config: RunConfig, tokenizer: Any, context: int | None) -> None:
        self._tokenizer, self._thinking = tokenizer, config.model.thinking
        self.is_chat = bool(tokenizer.chat_template)
        # With no end-of-turn token, a base model goes on to invent the next problem.
        self.stop = config.sampling.stop + (() if self.is_chat else (f"\n{_PLAIN_ROLES['user']}",))
        self.max_tokens = config.sampling.max_prompt_tokens
        if context is not None:
            if config.sampling.max_tokens >= context:
                raise UserError(
                    f"The model's context is {context:,} tokens, which leaves no room for a prompt. "
                    "Lower the token limit.",
                    "sampling.max_tokens",
                )
            self.max_tokens = min(self.max_tokens, context - config.sampling.max_tokens)

    def render(self, messages: list[dict[str, str]]) -> tuple[str, Tokens]:
        text = self._chat(messages) if self.is_chat else _plain(messages)
        # A chat template writes its own BOS.
        return text, tuple(self._tokenizer.encode(text, add_special_tokens=not self.is_chat))

    def _chat(self, messages: list[dict[str, str]]) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=self._thinking,
                date_string=_DATE,
            )
        except TemplateError as error:
            raise UserError(
                f"The model's chat template refused the prompt: {error}. "
                "Try no worked examples, or another model.",
                "model.name",
            ) from None


def _plain(messages: list[dict[str, str]]) -> str:
    turns = [f"{_PLAIN_ROLES[message['role']]} {message['content']}" for message in messages]
    return "\n\n".join([*turns, _PLAIN_ROLES["assistant"]])
