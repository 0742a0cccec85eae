"""Reads rows that a model should imitate: conversations, prompts with their replies, and plain text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rlcore.datasets import layouts
from rlcore.datasets.conversation import checked_text, holds_messages, read_turns
from rlcore.datasets.layouts import Layout
from rlcore.datasets.question import read_question
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, Row, Source
from rlcore.datasets.summary import Summary
from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, column_name, is_blank, plain, unpacked
from rlcore.formats.chat import is_templated
from rlcore.formats.tools import text_with_calls
from rlcore.types import Demonstration, Message

MESSAGES, SHAREGPT, TEXT, JOINED = "messages", "ShareGPT", "text", "prompt and completion, joined as written"
_CONVERSATIONS = ("messages", "conversations", "conversation")
_PROMPTS = (*layouts.QUESTIONS, "instruction", "query", "input", "messages")
_REPLIES = ("completion", "response", "output", "answer", "solution", "reference", "target")
_SYSTEM = ("system", "system_prompt", "system_message")
_WITH_REPLIES = (layouts.COMPLETION.name, layouts.ALPACA.name)
_RESULT_ROLES = ("tool", "function", "observation", "function_response", "ipython")
_CALL_ROLES = ("function_call", "tool_call")  # ShareGPT's
_LONGEST_ANSWER = 80  # characters. Past that, a reference is a reply to imitate, which no verifier can match
_HINT = (
    'Give each row "messages" that end with the assistant\'s, a "prompt" and a "completion", or a "text"; '
    "or name the prompt column, and the reply's as the reference column."
)


class HasAnswers(NotTaskData):
    """The rows are problems that a verifier can check, so they are to be read as a task."""


@dataclass(frozen=True)
class Form:
    """Where a source's rows keep their demonstration."""

    name: str
    column: str  # of the conversation, the text or the reply
    prompt: Layout | None = None  # how the prompt is read, where it is apart from the reply

    @property
    def prompt_column(self) -> str:
        return self.prompt.prompts[0] if self.prompt and self.prompt.prompts else self.column


def offers_demonstrations(summary: Summary) -> bool:
    """Whether a supervised run is likely to find replies or solutions in its rows."""
    columns = {*map(column_name, summary.columns)}
    has_replies = bool(summary.reference_column) or not columns.isdisjoint(_CONVERSATIONS)
    return summary.holds == "demonstrations" or (summary.holds == "problems" and has_replies)


def offers_problems(summary: Summary) -> bool:
    """Whether it holds problems, or demonstrations whose prompts can be read as a task."""
    return summary.holds == "problems" or (summary.holds == "demonstrations" and summary.layout == MESSAGES)


def unmistakable(sample: Sequence[Row], source: Source) -> Form | None:
    """The form of rows that are whole conversations or plain text, and have nothing to check an answer by."""
    if source.prompt_column or source.reference_column or source.prompt_format or source.chosen_column:
        return None
    rows = [layouts.normalised(row) for row in sample]
    others = (layouts.KNOWN_COLUMNS | {"reward_model"}) - {*_CONVERSATIONS, "text"}
    if any(not others.isdisjoint(row) for row in rows):
        return None
    return _conversations(rows) or (
        Form(TEXT, "text") if layouts.other_kind(rows) == layouts.PLAIN_TEXT else None
    )


def detect(sample: Sequence[Row], source: Source) -> Form:
    """The form of these first rows. Raises `HasAnswers` if they are problems for a verifier."""
    rows = [layouts.normalised(row) for row in sample]
    names = {name for row in rows for name in row}
    named = [
        layouts.existing(column, rows, sample, source) if column and column.lower() != NO_REFERENCE else None
        for column in (source.prompt_column, source.reference_column)
    ]
    if not named[1] and not source.prompt_format:
        if (kind := layouts.other_kind(rows)) and kind != layouts.PLAIN_TEXT and not named[0]:
            raise NotTaskData(f"{source.name} holds {kind}, not demonstrations to imitate. {_HINT}")
        if form := _conversations(rows, [named[0]] if named[0] else _CONVERSATIONS):
            return form
    task = None
    with suppress(UserError):
        task = layouts.detect(sample, source)
    if task and _has_answers(task, rows):
        raise HasAnswers(f"{source.name} holds problems with answers to check. Read it as a task.")
    prompt = named[0] or next((name for name in _PROMPTS if name in names), None)
    reply = named[1] or next((name for name in _REPLIES if name in names and name != prompt), None)
    if reply and task and task.prompt_format:
        return Form("named columns", reply, task)
    if prompt and reply:
        is_alpaca = prompt == "instruction"
        name = layouts.ALPACA.name if is_alpaca else "prompt and completion"
        layout = Layout(name, (prompt,), (reply,), usual=(prompt, reply))
        is_joined = reply == "completion" and 2 * sum(
            _is_cut(r.get(prompt), r.get(reply)) for r in rows
        ) > len(rows)
        return Form(JOINED if is_joined else layout.name, reply, layout)
    if text := named[0] or named[1] or ("text" if "text" in names else None):
        return Form(TEXT, text)
    raise NeedsMapping(
        f"{source.name} has no replies to learn from. Its columns are: "
        f"{layouts.listed_columns(sample)}. {_HINT}",
        sample,
    )


def _has_answers(layout: Layout, rows: list[Row]) -> bool:
    if not layout.references or layout.name in _WITH_REPLIES or layout.usual[1] in _REPLIES[:3]:
        return False
    if layout.name in (*layouts.COMPOSITE, layouts.VERL.name, layouts.SQUAD.name):
        return True
    cells = [layouts.with_nested(row, layout) for row in rows]
    texts = [cell_text(row.get(layouts.reference_column(row, layout) or "")) for row in cells]
    return 2 * sum(len(text.rpartition("####")[2]) <= _LONGEST_ANSWER for text in texts) > len(texts)


def _is_cut(prompt: Any, completion: Any) -> bool:
    """Whether the two are one text that was cut in two, as the whitespace at the cut shows."""
    if not (isinstance(prompt, str) and isinstance(completion, str)) or holds_messages(prompt):
        return False
    return prompt[-1:].isspace() or completion[:1].isspace() or is_templated(prompt)


def _conversations(rows: list[Row], columns: Sequence[str] = _CONVERSATIONS) -> Form | None:
    for column in columns:
        lists = [unpacked(row[column]) for row in rows if holds_messages(row.get(column))]
        ends = [each[-1] for each in lists if isinstance(each, list) and each and isinstance(each[-1], dict)]
        replied = sum(_role(end) not in ("user", "human", "system") for end in ends)
        if replied and 2 * replied >= len(ends):
            return Form(SHAREGPT if "from" in ends[0] else MESSAGES, column)
    return None


def read_demonstration(original: Row, form: Form) -> Row:
    """The row in canonical form. Raises ValueError with the reason if it cannot become one."""
    row = layouts.normalised(original)
    if is_blank(cell := row.get(form.column)):
        raise ValueError(f'no "{form.column}"')
    if form.name == TEXT:
        return {"text": _text(cell, form.column)}
    if form.name == JOINED:
        if is_blank(prompt := row.get(form.prompt_column)):
            raise ValueError(f'no "{form.prompt_column}"')
        return {"prompt": _text(prompt, form.prompt_column), "completion": _text(cell, form.column)}
    messages = _prompt(row, form.prompt) if form.prompt else []
    if holds_messages(cell) or not form.prompt:
        messages += read_messages(cell, form.column)
    else:
        messages.append({"role": "assistant", "content": _text(cell, form.column).strip()})
    system = next((row[name] for name in _SYSTEM if not is_blank(row.get(name))), None)
    if system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(system, "system").strip()})
    while messages and messages[-1]["role"] != "assistant":  # nothing is learned after the last reply
        messages.pop()
    _require_trainable(messages)
    return {"messages": messages} | ({"tools": tools} if (tools := _tools(row.get("tools"))) else {})


def _prompt(row: Row, layout: Layout) -> list[Message]:
    """Replies that are part of the prompt are not trained on."""
    if not layout.prompt_format and holds_messages(cell := row.get(layout.prompts[0])):
        messages = read_messages(cell, layout.prompts[0])
    else:
        turns = read_question(row, layout).turns
        messages = [{"role": role, "content": content} for role, content in turns]
    return [each | {"weight": 0} if each["role"] == "assistant" else each for each in messages]


def _require_trainable(messages: list[Message]) -> None:
    replies = [i for i, each in enumerate(messages) if each["role"] == "assistant" and "weight" not in each]
    if not replies:
        raise ValueError("no reply of the assistant's to train on")
    if not any(each["role"] == "user" for each in messages[: replies[-1]]):
        raise ValueError("no message of the user's before the reply")
    if not all(text_with_calls(messages[index]).strip() for index in replies):
        raise ValueError("a reply of the assistant's is empty")


def read_messages(cell: Any, column: str) -> list[Message]:
    """Chat messages in OpenAI's or ShareGPT's spelling, as chat templates take them."""
    given = unpacked(cell)
    if not isinstance(given, list | tuple) or not given or not all(isinstance(each, dict) for each in given):
        raise ValueError(f'the "{column}" is not a list of messages')
    messages = [_message(each, column) for each in given]
    asked = next((index for index, each in enumerate(messages) if each["role"] == "user"), 0)
    # A greeting before the first question answers nothing.
    return [
        m | {"weight": 0} if i < asked and m["role"] == "assistant" else m for i, m in enumerate(messages)
    ]


def _role(message: Row) -> str:
    return str(message.get("role") or message.get("from")).strip().lower()


def _message(given: Row, column: str) -> Message:
    role, content = _role(given), given.get("content", given.get("value"))
    calls = given.get("tool_calls") or given.get("function_call")
    if role in _CALL_ROLES:
        role, content, calls = "assistant", "", content
    if role in _RESULT_ROLES:
        if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
            content = "".join(cell_text(part["text"]) for part in content)
        names = {key: cell_text(given[key]) for key in ("name", "tool_call_id") if given.get(key)}
        return {"role": "tool", "content": checked_text(content, column), **names}
    spelled = {**given, "role": role, "content": "" if calls and content is None else content}
    try:
        [(role, text)] = read_turns([spelled], column, exact=True)
    except ValueError as reason:
        raise ValueError(str(reason).replace("user or assistant", "user, assistant or tool")) from None
    message: Message = {"role": role, "content": text}
    if role != "assistant":
        return message
    if thought := next(filter(None, map(given.get, ("reasoning_content", "thinking", "reasoning"))), None):
        message["reasoning_content"] = checked_text(thought, column)
    if calls:
        calls = unpacked(calls)
        message["tool_calls"] = [_call(each) for each in (calls if isinstance(calls, list) else [calls])]
    return message | ({"weight": 0} if plain(given.get("weight")) == 0 else {})


def _call(given: Any) -> Message:
    function = (given.get("function") or given) if isinstance(given, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError('a tool call has no "name"')
    if not isinstance(arguments := unpacked(_without_nulls(function.get("arguments") or {})), dict):
        raise ValueError('the "arguments" of a tool call are not a JSON object')
    call = {
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
    return call | ({"id": cell_text(given["id"])} if given.get("id") else {})


def _tools(cell: Any) -> list[Any]:
    if is_blank(cell):
        return []
    tools = [unpacked(each) for each in given] if isinstance(given := unpacked(cell), list) else [given]
    functions = [(each.get("function") or each) if isinstance(each, dict) else None for each in tools]
    if not all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in functions):
        raise ValueError('the "tools" are not a list of JSON schemas, each with a "name"')
    return [{"type": "function", "function": _without_nulls(each)} for each in functions]


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _text(cell: Any, column: str) -> str:
    if isinstance(cell, list | dict):
        raise ValueError(f'the "{column}" is not text')
    return checked_text(cell, column, exact=True)


def demonstration_of(canonical: Row) -> Demonstration:
    if "messages" in canonical:
        return Demonstration(tuple(canonical["messages"]), tuple(canonical.get("tools", ())))
    return Demonstration(
        before=canonical.get("prompt", ""), text=canonical.get("text") or canonical["completion"]
    )


def split_turns(demonstration: Demonstration) -> tuple[list[tuple[str, str]], str]:
    """The turns up to the user's last, and all that follows it. Plain text is its own prompt."""
    if not demonstration.messages:
        return [("user", demonstration.before or demonstration.text)], demonstration.text
    turns = [(each["role"], text_with_calls(each)) for each in demonstration.messages]
    end = max(index for index, (role, _) in enumerate(turns) if role == "user") + 1
    return turns[:end], "\n\n".join(f"Tool: {text}" if role == "tool" else text for role, text in turns[end:])
