"""A plain format for tools, their calls and their results, for models whose chat template has none."""

import json
from collections.abc import Sequence
from typing import Any

from rlcore.types import Message

_OFFER = (
    "You can call these tools:\n{tools}\n\nTo call one, write "
    '<tool_call>{{"name": NAME, "arguments": {{...}}}}</tool_call> and wait for its result.'
)


def with_tools_described(messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
    """The conversation with the tools' schemas at the end of its system prompt."""
    offer = _OFFER.format(tools="\n".join(_json(tool.get("function", tool)) for tool in tools))
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": offer}, *messages]
    return [{"role": "system", "content": f"{messages[0]['content']}\n\n{offer}".lstrip()}, *messages[1:]]


def with_calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """The conversation with each call in its reply's text, and their results as one turn of the user's."""
    turns: list[Message] = []
    for index, message in enumerate(messages):
        if message["role"] != "tool":
            turn = {key: value for key, value in message.items() if key != "tool_calls"}
            turns.append(turn | {"content": text_with_calls(message)})
            continue
        result = f"<tool_response>{message['content']}</tool_response>"
        if index and messages[index - 1]["role"] == "tool":
            result = f"{turns.pop()['content']}\n{result}"
        turns.append({"role": "user", "content": result})
    return turns


def text_with_calls(message: Message) -> str:
    """A message's text, followed by the calls that it makes."""
    calls = (f"<tool_call>{_json(call['function'])}</tool_call>" for call in message.get("tool_calls", ()))
    return "\n".join(filter(None, [message["content"], *calls]))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
