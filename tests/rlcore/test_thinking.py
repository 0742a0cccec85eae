"""Thinking is told from the reply by each model's own markers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.engines.rows import Row, Sampler
from rlcore.engines.vllm.sampling import follow
from rlcore.formats.answers import lenient_answers, reply_of
from rlcore.formats.templates import TEMPLATES
from rlcore.formats.thinking import MARKERS, split_thinking
from rlcore.models.prompts import Prompter, chat_text
from rlcore.plugins.batch import Batch
from rlcore.types import Problem, Request, Submission
from tests import tiny

FAMILIES = {  # what opens the thinking, what ends it, and the special tokens
    "channels": (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"],
    ),
    "thought": ("<|channel>thought\n", "<channel|>", ["<|channel>", "<channel|>"]),
    "brackets": ("[THINK]", "[/THINK]", ["[THINK]", "[/THINK]"]),
    "special tags": ("<think>", "</think>", ["<think>", "</think>"]),
    "plain tags": ("<think>", "</think>", []),
}


def with_special(tokens):
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": tokens})
    return tokenizer


def sampled(tokenizer, text):
    """The completion's text when an engine draws these tokens."""
    sampler, row = Sampler(tokenizer, frozenset([tiny.EOS])), Row(Request((0,), 1, 0, 999), None)
    tokens = [*tokenizer.encode(text, add_special_tokens=False), tiny.EOS]
    follow(row, sampler, [(token, 0.0) for token in tokens], None)
    return sampler.completion(row, 0).text


@pytest.mark.parametrize(("opens", "ends", "special"), FAMILIES.values(), ids=FAMILIES)
def test_only_what_follows_the_thinking_is_the_reply(opens, ends, special):
    tokenizer = with_special(special)
    text = sampled(tokenizer, f"{opens}Answer: 7{ends}bl<end>ue")
    assert (reply_of(text), lenient_answers(text)) == ("blue", [])
    assert "Answer: 7" in split_thinking(text)[0]
    assert reply_of(sampled(tokenizer, f"{opens}Answer: 7")) == ""
    assert reply_of(sampled(tokenizer, "Answer: 7")) == "Answer: 7"


@pytest.mark.parametrize(("opens", "ends", "special"), FAMILIES.values(), ids=FAMILIES)
def test_thinking_that_the_chat_template_opens_must_end_too(opens, ends, special):
    tokenizer = with_special(special)
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("<think>", "{{ " + repr(opens) + " }}")
    prompter = Prompter(tiny.config(model={"name": "x", "thinking": True}), tokenizer, None)
    prefill = prompter.prompt(TEMPLATES["plain"], Problem("Colour?", "blue"), (), 0).prefill
    assert [reply_of(prefill + sampled(tokenizer, text)) for text in ("7", f"7{ends}blue")] == ["", "blue"]


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("Let me see.\n<think>Answer: 7", ""),
        ("Let me see. <think>Answer: 7", ""),
        ("<think>a</think>b\n<think>Answer: 7", ""),
        ("The tag <think> opens it.", "The tag <think> opens it."),
        ("<|channel|>analysis<|message|>7<|start|>assistant<|channel|>fin", ""),
        ("<|channel|>commentary to=f<|message|>{}", ""),
        ("<|channel|>final <|constrain|>json<|message|>{}", "{}"),
    ],
)
def test_the_reply(text, reply):
    assert reply_of(text) == reply


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from([*MARKERS, "final", "analysis", "\n", "a"])).map("".join))
def test_thinking_and_reply_make_up_the_text_and_a_reply_holds_no_more_thinking(text):
    thinking, reply = split_thinking(text)
    assert thinking + reply == text
    assert split_thinking(reply) == ("", reply)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reward_function_gets_tags_in_the_content_but_a_channel_apart(family):
    opens, ends, special = FAMILIES[family]
    text = sampled(with_special(special), f"{opens}Answer: 7{ends}blue")
    problem = Problem("Colour?", "", columns={"prompt": [{"role": "user", "content": "Colour?"}]})
    [[message]] = Batch((Submission(problem, None, text),), ("prompt",), 0, 1).keywords(False)["completions"]
    if family in ("channels", "thought"):
        assert (message["content"], message["thinking"]) == ("blue", "Answer: 7")
    else:
        assert message == {"role": "assistant", "content": f"{opens}Answer: 7{ends}blue"}


def test_no_chat_template_writes_todays_date():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = (
        "{% macro today() %}{{ strftime_now('%Y-%m-%d %H:%M') }}{% endmacro %}{{ today() }}, "
        "{{ date_string if date_string is defined else strftime_now('%d %b %Y') }}. {{ messages[0].content }}"
    )
    assert chat_text(tokenizer, [{"role": "user", "content": "So?"}]) == "2024-07-26 00:00, 26 Jul 2024. So?"
