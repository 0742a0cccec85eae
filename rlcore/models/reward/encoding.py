"""Turns a conversation and a reply into the tokens that a reward model scores. It needs no torch."""

import sys
from pathlib import Path

from transformers import AutoConfig
from transformers.models.auto import modeling_auto

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.formats.templates import Messages
from rlcore.models.adapters import is_adapter
from rlcore.models.metadata import load_tokenizer, quantisation, unloadable
from rlcore.models.prompts import chat_text
from rlcore.models.trust import pretrained
from rlcore.types import Example

# For a model with none. It is saved with the model, so that its users write the text that it was trained on.
_PLAIN_TEMPLATE = (
    "{% for turn in messages %}{% if turn.role != 'system' %}{{ turn.role | capitalize }}: {% endif %}"
    "{{ turn.content }}{{ (eos_token or '') if loop.last else '\\n\\n' }}{% endfor %}"
)


class Encoder:
    """A decoder reads the chat template's text. One like BERT reads prompt and reply as two texts."""

    limit_key = "reward_model.max_tokens"

    def __init__(self, folder: Path) -> None:
        if is_adapter(folder):
            raise UserError(
                f"{folder} is an adapter, and a reward model needs a whole model. Merge it into its base "
                "first.",
                "model.name",
            )
        try:
            self.config = config = pretrained(AutoConfig.from_pretrained, folder)
            self.tokenizer = tokenizer = load_tokenizer(folder, config)
        except Exception as error:  # tokenizers raises bare exceptions
            raise unloadable(error) from None
        if config.model_type not in modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES:
            raise UserError(
                f"transformers has no sequence classifier for {config.model_type} models. Name another "
                "model.",
                "model.name",
            )
        quantisation(config)
        if not tokenizer.encode("Answer", add_special_tokens=False):
            raise UserError(
                "The model has no tokenizer files. Save its tokenizer into its folder.", "model.name"
            )
        self.has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
        self.has_template = bool(tokenizer.chat_template)  # of its own
        self.decodes = not (
            config.is_encoder_decoder or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        )
        # bfloat16 would make ties of an encoder's close scores, and round a merged adapter away.
        self.needs_float32 = not self.decodes or getattr(config, "merged_adapter", False)
        self.context: int = getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize
        if not self.decodes:  # RoBERTa has two positions more than it can use
            self.context = min(self.context, tokenizer.model_max_length)
        elif not self.has_template:
            starts = tokenizer.encode("Answer")[0] == tokenizer.bos_token_id
            tokenizer.chat_template = "{{ bos_token }}" * starts + _PLAIN_TEMPLATE
        self.pad = self._choose_pad()

    def longest(self, config: RunConfig) -> int:
        """The most tokens in a text that the run trains on."""
        return min(config.reward_model.max_tokens, self.context)

    def encode(self, messages: Messages, reply: str) -> Example:
        """A conversation and its reply as tokens. Raises `RefusedPrompt` if the chat template refuses it."""
        if not self.tokenizer.chat_template:
            return self.encode_texts("\n\n".join(turn["content"] for turn in messages), reply)
        return self._trimmed(self._chat(messages, reply))

    def encode_texts(self, *texts: str) -> Example:
        """One text or two, with no template."""
        encoded = self.tokenizer(*texts, verbose=False)
        types = None if self.decodes else encoded.get("token_type_ids")
        return (
            Example(tuple(encoded["input_ids"]), types=tuple(types))
            if types
            else self._trimmed(encoded["input_ids"])
        )

    def _chat(self, messages: Messages, reply: str) -> list[int]:
        text = chat_text(self.tokenizer, [*messages, {"role": "assistant", "content": reply}])
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _trimmed(self, tokens: list[int]) -> Example:
        """transformers reads a decoder's score at the last token that is not padding, and so must we."""
        while self.decodes and len(tokens) > 1 and tokens[-1] == self.pad:
            tokens.pop()
        return Example(tuple(tokens))

    def _choose_pad(self) -> int:
        """A trained head keeps its own. A new one gets a token that ends no conversation, if any does not."""
        tokenizer, own = self.tokenizer, getattr(self.config.get_text_config(), "pad_token_id", None)
        named = [tokenizer.pad_token_id, tokenizer.unk_token_id, *tokenizer.all_special_ids]
        known = [token for token in [own, *named] if token is not None and token >= 0] or [0]
        if self.has_head or not self.decodes:
            return known[0]
        ends = (tokenizer.eos_token_id, self._chat([{"role": "user", "content": "Hello"}], "Hello")[-1])
        return next((token for token in known if token not in ends), known[0])
