"""Turns a conversation and one of a pair's replies into the tokens that DPO trains on. It needs no torch."""

import sys
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.formats.templates import Messages
from rlcore.models.conversations import ConversationEncoder
from rlcore.types import Example


class ReplyEncoder:
    """Only the reply and its end token are trained on, and no earlier turn of the assistant's."""

    limit_key = "dpo.max_tokens"

    def __init__(self, config: RunConfig, folder: Path) -> None:
        self._conversations = conversations = ConversationEncoder.load(folder, config.model.thinking)
        self.tokenizer, self.context = conversations.tokenizer, conversations.context or sys.maxsize

    def encode(self, messages: Messages, reply: str) -> Example:
        return self._conversations.encode_reply([*messages, {"role": "assistant", "content": reply}])
