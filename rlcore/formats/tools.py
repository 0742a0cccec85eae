"""Rewrites conversations for chat templates that take no tools, or take calls only in some forms.

Where a template has no format of its own, tools, calls and results are text in a plain one.
"""

import json
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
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


def json_calls(functions: Sequence[Any], padding: str = "") -> str:
    return "\n".join(f"<tool_call>{padding}{_json(each)}{padding}</tool_call>" for each in functions)


def python_calls(functions: Sequence[Any]) -> str:
    """Calls as LFM2 writes them."""
    calls = (
        f"{each['name']}({', '.join(f'{key}={_json(value)}' for key, value in each['arguments'].items())})"
        for each in functions
    )
    return f"<|tool_call_start|>[{', '.join(calls)}]<|tool_call_end|>"


def text_with_calls(message: Message, write: Callable[[Sequence[Any]], str] = json_calls) -> str:
    """A message's text, followed by the calls that it makes."""
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["content"], write(functions) if functions else ""]))


def with_calls_as_text(
    messages: Sequence[Message], write: Callable[[Sequence[Any]], str] = json_calls
) -> list[Message]:
    """The conversation with each call in its reply's text."""
    return [
        {key: value for key, value in each.items() if key != "tool_calls"}
        | {"content": text_with_calls(each, write)}
        for each in messages
    ]


def with_results_as_text(
    messages: Sequence[Message], is_chosen: Callable[[Message], bool] = bool
) -> list[Message]:
    """The conversation with each run of results, or of the chosen ones, as one turn of the user's."""
    turns: list[Message] = []
    for is_result, run in groupby(messages, lambda each: each["role"] == "tool" and is_chosen(each)):
        if is_result:
            results = (f"<tool_response>{each['content']}</tool_response>" for each in run)
            turns.append({"role": "user", "content": "\n".join(results)})
        else:
            turns += run
    return turns


def with_descriptions(tools: Sequence[Any]) -> list[Any]:
    """The tools with the parts of a schema that are optional, but that some templates need."""
    empty = {"description": "", "parameters": {"type": "object", "properties": {}}}
    return [tool | {"function": empty | tool["function"]} if "function" in tool else tool for tool in tools]


def with_turns_alternating(messages: Sequence[Message]) -> list[Message]:
    """The conversation with one role's adjacent texts joined, and no user's turn right after a result."""
    turns: list[Message] = []
    for message in messages:
        if turns and turns[-1]["role"] == message["role"] != "tool" and "tool_calls" not in turns[-1]:
            message = message | {"content": f"{turns.pop()['content']}\n\n{message['content']}"}
        elif turns and (turns[-1]["role"], message["role"]) == ("tool", "user"):
            turns.append({"role": "assistant", "content": ""})
        turns.append(message)
    return turns


def with_replies_filled(messages: Sequence[Message]) -> list[Message]:
    """The conversation with a space for each empty reply, which a model may write and a template refuse."""
    return [
        each | {"content": " "}
        if each["role"] == "assistant" and not each["content"] and "tool_calls" not in each
        else each
        for each in messages
    ]


def with_strings_escaped(message: Message, quote: str) -> Message:
    """For a template that puts a call's strings between quotes as they are, where none could be read back."""
    escapes = str.maketrans({"\\": "\\\\", quote: f"\\{quote}"})

    def escaped(function: dict[str, Any]) -> dict[str, Any]:
        given = function["arguments"].items()
        return function | {
            "arguments": {k: v.translate(escapes) if isinstance(v, str) else v for k, v in given}
        }

    calls = [call | {"function": escaped(call["function"])} for call in message.get("tool_calls", ())]
    return message | {"tool_calls": calls} if calls else message


def one_call_a_turn(messages: Sequence[Message]) -> list[Message]:
    """The conversation with each call as a turn of its own, followed by its result."""
    turns: list[Message] = []
    rest = deque(messages)
    while rest:
        message = rest.popleft()
        if len(calls := message.get("tool_calls") or ()) < 2:
            turns.append(message)
            continue
        results = []
        while rest and rest[0]["role"] == "tool":
            results.append(rest.popleft())
        ids = [call.get("id") for call in calls]
        for call in calls:
            turns.append(message | {"tool_calls": [call]})
            message = {key: value for key, value in message.items() if key != "reasoning_content"}
            message["content"] = ""
            own = [each for each in results if each.get("tool_call_id") == call.get("id")]
            for result in (own or [each for each in results if each.get("tool_call_id") not in ids])[:1]:
                results.remove(result)
                turns.append(result)
        turns += results
    return turns


def with_call_ids(messages: Sequence[Message], form: type) -> list[Message]:
    """With each result naming its call, and with ids of nine characters, as the strictest templates ask."""
    turns: list[Message] = []
    waiting: list[tuple[str | None, Message]] = []  # the calls with no result yet, after the row's own ids
    for index, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            waiting = []
            for number, call in enumerate(calls):
                function = dict(call["function"])
                if form is str:
                    function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
                own: Message = {"id": f"c{index:05}{number:03}", "type": "function", "function": function}
                waiting.append((call.get("id"), own))
            message = message | {"tool_calls": [own for _, own in waiting]}
        elif message["role"] == "tool" and waiting:
            ids = [given for given, _ in waiting]
            _, own = waiting.pop(ids.index(given) if (given := message.get("tool_call_id")) in ids else 0)
            message = {"name": own["function"]["name"], **message, "tool_call_id": own["id"]}
        elif message["role"] == "tool":
            message = {key: value for key, value in message.items() if key != "tool_call_id"}
        elif message["role"] == "assistant":
            waiting = []
        turns.append(message)
    return turns


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
