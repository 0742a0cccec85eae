"""Which tokens of a conversation are trained on, under templates with the quirks of public ones."""

import pytest

from rlcore.models.conversations import ConversationEncoder
from rlcore.models.prompts import RefusedPrompt
from tests import tiny

TURNS = (
    "{% for m in messages %}[{{ m.role }}]BODY<end>\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]OPENS{% endif %}"
)
PLAIN = TURNS.replace("BODY", "{{ m.content }}").replace("OPENS", "")
REPLY_ONLY = "m.content.split('</think>')[-1]"
FORGETS = TURNS.replace("BODY", "{{ m.content if loop.last else " + REPLY_ONLY + " }}").replace("OPENS", "")
OPENS = TURNS.replace("BODY", "{{ " + REPLY_ONLY + " }}").replace("OPENS", "<think>")
CALLS = "{{ (tools or []) | map(attribute='function.description') | join }}" + PLAIN.replace(
    "<end>",
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<end>",
)
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Adds."}}]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
WORDS = tiny.tokenizer()


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def shaded(template, messages, tools=()):
    WORDS.chat_template = template
    examples = ConversationEncoder(WORDS, {tiny.EOS, tiny.SECOND_EOS}, False).encode(messages, tools)
    pieces = (zip(each.tokens, each.mask, strict=True) for each in examples)
    marked = ("".join(f"«{WORDS.decode(t)}»" if on else WORDS.decode(t) for t, on in own) for own in pieces)
    return [text.replace("»«", "") for text in marked]


@pytest.mark.parametrize(
    ("template", "texts", "wanted"),
    [
        (PLAIN, "q|A|r|B", ["[user]q<end>\n[assistant]«A<end>»\n[user]r<end>\n[assistant]«B<end>»"]),
        (
            FORGETS,
            "q|<think>t</think>A|r|B",
            [
                "[user]q<end>\n[assistant]«<think>t</think>A<end>»",
                "[user]q<end>\n[assistant]A<end>\n[user]r<end>\n[assistant]«B<end>»",
            ],
        ),
        (OPENS, "q|<think>t</think>A", ["[user]q<end>\n[assistant]<think>«t</think>A<end>»"]),
        (OPENS, "q|A", ["[user]q<end>\n[assistant]<think>«</think>A<end>»"]),
        (PLAIN.replace("<end>\n", ""), "q|A", ["[user]q[assistant]«A</s>»"]),
        (
            None,
            "q|A|r|B",
            [
                "<s>User: q\n\nAssistant:« A</s>»",
                "<s>User: q\n\nAssistant: A\n\nUser: r\n\nAssistant:« B</s>»",
            ],
        ),
    ],
)
def test_each_reply_is_trained_after_the_prompt_that_it_would_be_sampled_after(template, texts, wanted):
    assert shaded(template, chat(*texts.split("|"))) == wanted


def test_tools_are_in_the_templates_format_or_else_in_a_plain_one():
    messages = [*chat("q"), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    messages += [{"role": "tool", "content": "2"}, {"role": "assistant", "content": "B"}]
    assert shaded(CALLS, messages, TOOLS) == [
        'Adds.[user]q<end>\n[assistant]«[TOOL_CALLS]add{"a": 1}<end>»\n[tool]2<end>\n[assistant]«B<end>»'
    ]
    [plain] = shaded(PLAIN, messages, TOOLS)
    assert shaded(CALLS.replace("[TOOL_CALLS]", ""), messages, TOOLS) == [plain]  # its calls cannot be read
    assert plain.startswith('[system]You can call these tools:\n{"name": "add", ')
    assert plain.endswith(
        '«<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call><end>»\n'
        "[user]<tool_response>2</tool_response><end>\n[assistant]«B<end>»"
    )


def test_a_reply_is_not_cut_at_an_end_token_inside_it():
    with pytest.raises(RefusedPrompt, match="goes on after the end token"):
        shaded(PLAIN, chat("q", "Write </s> to end a sequence."))
