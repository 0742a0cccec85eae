"""Keeps text from becoming one of a model's markers when a conversation is tokenised.

A marker that is a token is split by a seam, which passes through the chat template and is dropped on
tokenising: the model sees the same characters in ordinary tokens. A marker that is only text has no other
spelling, so it gets a backslash.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from rlcore.formats.thinking import MARKERS
from rlcore.types import Tokens

_SEAM = "RollscopeSeam7f3a9c"  # letters and digits, which no template escapes or trims
_UNUSUAL = re.compile(r"[^ -~\n]")
_TAG = re.compile(r"[<\[\u25c1\u2329\u3008].+[>\]\u25b7\u232a\u3009]")
_CONTROL = re.compile(r"[|\uff5c]|tool|arg_", re.IGNORECASE)
_ASKED_FOR = re.compile(r"think|tool|function|arg_", re.IGNORECASE)  # tags that instructions mention


def unguarded(text: str) -> str:
    """The text as the model reads it."""
    return text.replace(_SEAM, "")


class Markers:
    """`written` has the markers that the chat template writes around turns and results."""

    def __init__(self, tokenizer: Any, written: Iterable[str] = ()) -> None:
        self._tokenizer, template = tokenizer, str(tokenizer.chat_template)
        self._normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
        added = tokenizer.added_tokens_decoder
        self.ids: dict[str, int] = {token.content: number for number, token in added.items()}
        self.special = {t.content for t in added.values() if t.special} | set(tokenizer.all_special_tokens)
        written = set(written)
        # Added tokens are also words, runs of spaces and HTML tags, which are ordinary text.
        tokens = self.special | {
            text
            for text in self.ids
            if _TAG.fullmatch(text)
            and (text in template or text in written or text in MARKERS or _CONTROL.search(text))
        }
        texts = written - self.ids.keys()
        mentioned = {text for text in (tokens | texts) - self.special if _ASKED_FOR.search(text)}
        self._tokens, self._texts = _first_characters(tokens), _first_characters(texts)
        self._in_prompts = _first_characters(tokens - mentioned), _first_characters(texts - mentioned)
        self._hidden = re.compile("|".join(map(re.escape, self.special - set(MARKERS))) or "(?!)")

    def split(self, text: str) -> str:
        """The same text, which will be tokenised with no control token."""
        return self._split(self._tokens, text)

    def guard(self, text: str) -> str:
        """The text with no marker of any kind."""
        return self.split(self._texts.sub(r"\g<0>\\", text))

    def guard_instruction(self, text: str) -> str:
        """As `guard`, but it may mention tags such as <think>, unless they are special tokens."""
        tokens, texts = self._in_prompts
        return self._split(tokens, texts.sub(r"\g<0>\\", text))

    def visible(self, text: str) -> str:
        """Without the special tokens that a completion's text leaves out."""
        return self._hidden.sub("", text)

    def encode(self, text: str, adds_bos: bool = False) -> Tokens:
        first, *rest = text.split(_SEAM)
        return (*self._encode(first, adds_bos), *(token for each in rest for token in self._following(each)))

    def encode_following(self, text: str) -> Tokens:
        """The tokens of text that goes on from other text, and so gets no leading space."""
        return tuple(token for each in text.split(_SEAM) for token in self._following(each))

    def _split(self, tokens: re.Pattern[str], text: str) -> str:
        text = text.encode(errors="replace").decode()  # tokenizers refuse half a surrogate pair
        text = tokens.sub(rf"\g<0>{_SEAM}", text.replace(_SEAM, _SEAM[0] + _SEAM + _SEAM[1:]))
        # A tokenizer may turn wide brackets into plain ones, or drop characters, before it looks for tokens.
        if self._normalizer and _UNUSUAL.search(text) and tokens.search(self._normalizer.normalize_str(text)):
            return _UNUSUAL.sub(rf"{_SEAM}\g<0>{_SEAM}", text)
        return text

    def _following(self, text: str) -> list[int]:
        for before in ("0", "\n", "a", "."):
            known, both = self._encode(before), self._encode(before + text)
            if both[: len(known)] == known:
                return both[len(known) :]
        return self._encode(text)

    def _encode(self, text: str, adds_bos: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=adds_bos, verbose=False)


def _first_characters(markers: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the first character of each marker, so that it also finds those that overlap."""
    rests = defaultdict(list)
    for marker in sorted(markers):
        if len(marker) > 1:
            rests[marker[0]].append(re.escape(marker[1:]))
    return re.compile("|".join(f"{re.escape(a)}(?={'|'.join(rest)})" for a, rest in rests.items()) or "(?!)")
