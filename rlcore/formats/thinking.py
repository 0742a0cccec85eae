"""Tells a model's thinking from its reply, by the markers that each family of models writes."""

import re

# Those that a prompt may also ask for in words, and that reward functions look for.
_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
}
# Patterns for those that are part of a chat format, where thinking is a message or a field of its own.
_CHANNELS = {
    r"<\|channel\|>": r"<\|channel\|>final[^<]*(?:<\|constrain\|>[^<]*)?<\|message\|>",  # gpt-oss
    r"<\|channel>": r"<channel\|>",  # Gemma 4
    r"<\|START_THINKING\|>": r"<\|END_THINKING\|>",  # Command
    r"<\|content_thinking\|>": r"<\|content_text\|>",  # Inkling
    r"to=self<\|message\|>": r"to=user<\|message\|>",  # Muse
}
MARKERS = (  # a completion's text keeps these, even where they are special tokens
    *_TAGS,
    *_TAGS.values(),
    *("<|start|>", "<|channel|>", "<|message|>", "<|channel>", "<channel|>"),
    *("<|START_THINKING|>", "<|END_THINKING|>", "<|content_thinking|>", "<|content_text|>"),
)

_TAG, _CHANNEL = "|".join(map(re.escape, _TAGS)), "|".join(_CHANNELS)
_ENDS = re.compile("|".join([*map(re.escape, _TAGS.values()), *_CHANNELS.values()]))
# In the middle of a sentence, a tag is only being talked about.
_BEGINS = re.compile(rf"(?:^|[.:!?。])[ \t]*(?:{_TAG})|{_CHANNEL}", re.MULTILINE)
_TAGGED = re.compile(rf"\s*({_TAG})")
_JUST_BEGUN = re.compile(rf"(?:{_TAG}|(?:{_CHANNEL})(?:thought|analysis<\|message\|>)?)\s*\Z")
_IN_CHANNELS = re.compile("|".join([*_CHANNELS.values(), *_CHANNELS]))
_CHANNEL_MARKUP = re.compile(
    rf"<\|channel\|>\w*<\|message\|>|<\|channel>thought|<\|start\|>assistant|{_IN_CHANNELS.pattern}"
)
_PREAMBLE = re.compile(r"(.*)(?:<\|channel\|>|to=)commentary<\|message\|>(.*)", re.DOTALL)  # gpt-oss, Muse
_THOUGHT_CHANNEL = "<|channel>thought", "<channel|>"  # Gemma 4


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the reply, which together are the text. Thinking that never ends has no reply."""
    end = max((marker.end() for marker in _ENDS.finditer(text)), default=0)
    return (text, "") if _BEGINS.search(text[end:]) else (text[:end], text[end:])


def thinking_span(text: str, start: int, before: int) -> tuple[int, int] | None:
    """Where the first thinking that begins between these two places begins and ends."""
    if not (begun := _BEGINS.search(text, start, before)):
        return None
    return begun.start(), ended.end() if (ended := _ENDS.search(text, begun.end())) else len(text)


def tagged_thinking(text: str) -> tuple[str, str, str, str] | None:
    """If the text begins with a tag of thinking: that tag, the thinking, any closing tag, and the rest."""
    if not (begun := _TAGGED.match(text)):
        return None
    return begun[0], *text[begun.end() :].partition(_TAGS[begun[1]])


def opened_thinking(prompt: str) -> str:
    """The marker with which a prompt ends by opening the model's thinking, or else nothing."""
    return marker[0] if (marker := _JUST_BEGUN.search(prompt)) else ""


def closing_marker(opened: str) -> str:
    """The marker that ends the thinking that `opened` begins, or nothing if it has no end of its own."""
    return dict([*_TAGS.items(), _THOUGHT_CHANNEL]).get(opened.strip(), "")


def written_thinking(thought: str, chat_template: str) -> str:
    """The thinking as the model writes it before a reply, for where its chat template leaves it out."""
    opening, closing = _THOUGHT_CHANNEL
    if closing in chat_template:
        return f"{opening}\n{thought}\n{closing}"
    opening = next((tag for tag in _TAGS if tag in chat_template), "<think>")
    return f"{opening}\n{thought}\n{_TAGS[opening]}\n\n"


def before_thinking(text: str) -> str:
    """The text up to the first marker that opens or ends thinking."""
    return re.split(f"{_TAG}|{_CHANNEL}|{_ENDS.pattern}", text)[0]


def ends_thinking(text: str) -> bool:
    """Whether the text is a marker that ends thinking, and nothing else."""
    return bool(_ENDS.fullmatch(text.strip()))


def channels(text: str) -> tuple[str, str] | None:
    """The thinking without its markers and the reply, if the text has them as a chat format's channels."""
    if not _IN_CHANNELS.search(text):
        return None
    thinking, reply = split_thinking(text)
    return _CHANNEL_MARKUP.sub("", thinking).strip(), reply


def turn_channels(text: str) -> tuple[str, str] | None:
    """As `channels`, but a last message that tells the user of a coming call is the reply."""
    if (found := _PREAMBLE.match(text)) and not _IN_CHANNELS.search(found[2]):
        return _CHANNEL_MARKUP.sub("", found[1]).strip(), found[2]
    return channels(text)
