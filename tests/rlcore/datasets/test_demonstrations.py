"""Rows for supervised training, in each layout."""

import json

import pytest

from rlcore.datasets import Source, library, open_dataset
from rlcore.datasets.demonstrations import HasAnswers
from rlcore.errors import UserError
from tests import tiny

ASKED, SAID = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1.5}}}
WITH_TOOLS = {
    "messages": [
        ASKED,
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "2"},
        SAID,
    ],
    "tools": [{"type": "function", "function": {"name": "add"}}],
}


def read(tmp_path, rows, holds="demonstrations", name="rows", **choices):
    return open_dataset(Source(tiny.write_rows(tmp_path / f"{name}.jsonl", rows), holds=holds, **choices))


def sharegpt(**turns):
    return [{"from": role, "value": text} for role, text in turns.items()]


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ({"messages": [ASKED, SAID]}, {"messages": [ASKED, SAID]}),
        ({"conversations": sharegpt(human="Hi", gpt="Hello")}, {"messages": [ASKED, SAID]}),
        ({"prompt": "Hi", "completion": "Hello"}, {"messages": [ASKED, SAID]}),
        ({"instruction": "Hi", "input": "", "output": "Hello"}, {"messages": [ASKED, SAID]}),
        (
            {"instruction": "Greet.", "input": "Ann", "output": "Hello"},
            {"messages": [{"role": "user", "content": "Greet.\n\nAnn"}, SAID]},
        ),
        (
            {"prompt": [ASKED, SAID, ASKED], "completion": [SAID]},
            {"messages": [ASKED, SAID | {"weight": 0}, ASKED, SAID]},
        ),
        ({"prompt": "The sky is", "completion": " blue."}, {"prompt": "The sky is", "completion": " blue."}),
        ({"text": "Once.\n", "id": 3}, {"text": "Once.\n"}),
        (WITH_TOOLS, WITH_TOOLS),
        (
            {
                "conversations": sharegpt(
                    human="Hi", function_call=json.dumps(CALL["function"]), observation="2", gpt="Hello"
                ),
                "tools": '[{"name": "add"}]',
            },
            WITH_TOOLS,
        ),
    ],
)
def test_each_layout_is_read_and_its_conversion_reads_the_same(tmp_path, row, wanted):
    dataset = read(tmp_path, [row] * 2)
    assert dataset.row(0) == wanted
    assert read(tmp_path, [dataset.row(0)] * 2, name="converted").summary.sha256 == dataset.summary.sha256


def test_bad_rows_are_skipped_with_their_reason(tmp_path):
    unnamed = {"role": "assistant", "tool_calls": [{"function": {"arguments": "{}"}}]}
    rows = [[ASKED, SAID], [ASKED, SAID], [ASKED], [ASKED, SAID | {"content": " "}], [ASKED, unnamed], "Hi"]
    dataset = read(tmp_path, [{"messages": each} for each in rows])
    assert [each.reason for each in dataset.skipped()] == [
        "repeats an earlier row",
        "no reply of the assistant's to train on",
        "a reply of the assistant's is empty",
        'a tool call has no "name"',
        'the "messages" is not a list of messages',
    ]


@pytest.mark.parametrize(
    ("row", "error", "words"),
    [
        ({"question": "2 + 3?", "answer": "Add.\n#### 5"}, HasAnswers, "answers to check"),
        ({"prompt": "Hi", "chosen": "a", "rejected": "b"}, UserError, "preference pairs"),
        ({"prompt": "Hi"}, UserError, "no replies to learn from"),
    ],
)
def test_other_rows_are_named(tmp_path, row, error, words):
    with pytest.raises(error, match=words):
        read(tmp_path, [row])


def test_the_library_keeps_conversations_whole_and_still_gives_their_prompts(tmp_path):
    rows = [{"messages": [ASKED, SAID]}, {"messages": [ASKED, SAID | {"content": "Hey"}]}]
    source = Source(tiny.write_rows(tmp_path / "chats.jsonl", rows), holds="any")
    version, _ = library.save("chats", library.origin_of(source))
    first, second = open_dataset(Source(version.source, holds="demonstrations"))
    assert (version.summary.holds, version.summary.shared) == ("demonstrations", 1)
    assert first.split_key == second.split_key
    assert first.id != second.id
    assert [each.question for each in open_dataset(Source(version.source, reference_optional=True))] == ["Hi"]
