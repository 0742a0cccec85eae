"""Recognises text that is already in a chat template. It needs no tokenizer."""

import re

from rlcore.types import Problem

_BAR = r"[|\uff5c]"  # DeepSeek's is the wide one
_FIRST_MARKER = re.compile(
    rf"\s*(?:[<\u2329\u3008]{_BAR}|<(?:s|bos|BOS_TOKEN|start_of_turn)>|\[(?:INST|gMASK)\])"
)
_REPLY_HEADER = re.compile(
    r"(?:<\|[^<>\s]+>|<start_of_turn>|</s>)\n?(?:assistant|model)\b"
    r"(?:<\|(?:end_header_id|header_end|end_of_role|im_sep|im_middle)\|>)?\n{0,2}"
    rf"|<{_BAR}(?:[Aa]ssistant|CHATBOT_TOKEN|message_model){_BAR}>\n?|<assistant>\n?|\[/INST\]"
)
_TURN_MARKERS = re.compile(
    rf"(?:(?:<{_BAR}[^<>\s]+>|<\w+{_BAR}>|<(?:/?s|bos|\w+_of_turn)>|\[/?INST\])\s*"
    r"(?:(?:system|user|assistant|model)(?=[\n<])\s*)?)+"
)
_ASKED = re.compile(r"\b(?:User|Human):")


def reply_header(text: str) -> re.Match[str] | None:
    """The markers that open the last reply, if the text is in the chat template of some model."""
    headers = list(_REPLY_HEADER.finditer(text)) if _FIRST_MARKER.match(text) else []
    return headers[-1] if headers else None


def is_transcript(text: str) -> bool:
    """Whether the text is turns of "User:" and "Assistant:", as base models are prompted.

    It breaks off where the reply or its thinking begins, unlike a dialogue that a question only quotes.
    """
    before, _, reply = text.rpartition("Assistant:")
    return bool(_ASKED.search(before)) and (not reply.strip() or reply.rstrip().endswith("<think>"))


def is_templated(text: str) -> bool:
    return bool(reply_header(text)) or is_transcript(text)


def untemplated(text: str) -> str:
    """What templated text says before its last reply, as paragraphs, for a reader with another template."""
    if not (header := reply_header(text)):
        return text
    return "\n\n".join(filter(None, map(str.strip, _TURN_MARKERS.split(text[: header.start()]))))


def begun_reply(problem: Problem) -> str:
    """The start of the reply that the row has written, as a last turn or at the end of templated text."""
    text = problem.question
    if header := reply_header(text):
        return text[header.end() :] + problem.prefill
    return (text.rpartition("Assistant:")[2] if is_transcript(text) else "") + problem.prefill
