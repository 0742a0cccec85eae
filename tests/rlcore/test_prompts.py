"""From a problem to what the model sees, and from what it writes to a grade."""

import pytest

from rlcore.config.sources import VerifierConfig
from rlcore.engines.rows import Row, Sampler
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES
from rlcore.models.prompts import Prompter
from rlcore.types import Problem, Request
from rlcore.verifiers.grader import Grader
from rlcore.verifiers.registry import Verifiers
from tests import tiny

PROBLEM = Problem("Two?", "2")
BRIEFED = Problem("Two?", "2", history=(("system", "Be brief."),))


def prompt(template, problem=PROBLEM, chat_template=tiny.CHAT_TEMPLATE, examples=(), **tables):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = chat_template
    template = TEMPLATES[template] if isinstance(template, str) else template
    return Prompter(tiny.config(**tables), tokenizer, None).prompt(template, problem, examples, 0)


def test_a_base_model_gets_plain_text_with_one_bos_and_a_stop_string():
    plain = prompt("boxed", chat_template=None)
    assert plain.text == f"Problem: {TEMPLATES['boxed'].instruction}\n\nTwo?\n\nSolution:"
    assert (plain.token_ids.count(tiny.BOS), plain.stop) == (1, ("\nProblem:",))
    assert prompt("plain", BRIEFED, None).text == "Be brief.\n\nUser: Two?\n\nAssistant:"


@pytest.mark.parametrize(
    ("name", "form"), [("rlzero_math", "2\nAnswer: 1"), ("rlzero_code", "```python\n2\n```")]
)
def test_rlzero_is_plain_text_even_for_a_chat_model(name, form):
    template, made = TEMPLATES[name], prompt(name, examples=[Problem("One?", "1", "2")])
    assert made.text == (
        f"{template.instruction}\n\nProblem: One?\n\n{template.reminder}\n\nSolution: {form}"
        f"\n\nProblem: Two?\n\n{template.reminder}\n\nSolution:"
    )
    assert (made.token_ids.count(tiny.BOS), made.token_ids.count(tiny.EOS)) == (1, 0)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("1 + 1 = 2\nAnswer: 2\nWhat is 3 + 3?\nAnswer: 6\n", "1 + 1 = 2\nAnswer: 2\n"),
        ("Answer:\n2\n\nQuestion: 3 + 3?\nAnswer: 6\n", "Answer:\n2\n"),
        ("Answer: $$\n2\n$$\nProblem: 3", "Answer: $$\n2\n$$"),
    ],
)
def test_a_base_model_that_runs_past_its_answer_stops_there_and_has_finished(written, kept, tokenizer):
    made, sampler = prompt("rlzero_math"), Sampler(tokenizer, frozenset())
    row = Row(Request(made.token_ids, 1, 0, 999, made.stop, 0, made.last_line), None)
    for token in tokenizer.encode(written, add_special_tokens=False):
        if not row.finish_reason:
            sampler.append(row, token, 0.0)
    completion = sampler.completion(row, 0)
    assert (completion.text, completion.finish_reason) == (kept, "stop")
    assert TEMPLATES["rlzero_math"].extract(completion.text) == "2"


@pytest.mark.parametrize(
    "treatment",
    [
        "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}{{ m.content }}",
        "{% if m.role != 'system' %}{{ m.content }}{% endif %}",
    ],
    ids=["refused", "dropped"],
)
def test_a_system_turn_that_the_template_will_not_take_joins_the_first_user_turn(treatment):
    chat_template = "{% for m in messages %}[{{ m.role }}]" + treatment + "{% endfor %}"
    assert prompt("plain", BRIEFED, chat_template).text == "[user]Be brief.\n\nTwo?"
    assert prompt("plain", BRIEFED).text == "<s>system\nBe brief.</s>user\nTwo?</s>assistant\n"


def test_an_instruction_takes_the_place_of_the_templates():
    made = prompt(TEMPLATES["boxed"].worded("Box it: \\boxed{}.", "You count."))
    assert made.text == "<s>system\nYou count.</s>user\nBox it: \\boxed{}.\n\nTwo?</s>assistant\n"


@pytest.mark.parametrize(
    ("thinking", "completion", "right"),
    [
        (True, "Answer: 3? No.</think>\nAnswer: 2", True),
        (True, "Perhaps\nAnswer: 2", False),  # the template opened the thinking, and it never ended
        (True, "Answer: 2</think>I forget.", False),
        (False, "Perhaps\nAnswer: 2", True),
        (False, "<think>Perhaps\nAnswer: 2", False),
    ],
)
def test_thinking_is_judged_on_prefill_plus_completion_and_holds_no_answer(thinking, completion, right):
    made = prompt("answer_line", model={"name": "x", "thinking": thinking})
    with Verifiers() as verifiers:
        grader = Grader([VerifierConfig(name="math")], lambda _: TEMPLATES["answer_line"], verifiers)
        [grade] = grader.grade([(PROBLEM, made.prefill + completion, ())])
    assert (made.prefill, grade.score.correct, grade.formatted) == ("<think>" * thinking, right, right)


def test_the_models_context_bounds_the_prompt(tokenizer):
    assert Prompter(tiny.config(), tokenizer, context=300).longest(256, "key") == 44
    with pytest.raises(UserError, match="no room"):
        Prompter(tiny.config(), tokenizer, context=256).longest(256, "key")
