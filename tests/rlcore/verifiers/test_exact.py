import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.types import Problem, Submission
from rlcore.verifiers.exact import ExactVerifier, normalised


def score(reference, answer):
    return ExactVerifier().score([Submission(Problem("", reference), answer)])[0]


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("New York", "  new\n york. "),
        ("Paris", '**"Paris."**'),
        ("Paris", r"$\boxed{\text{Paris}}$."),
        ("Paris", "\u201cParis\u201d"),
        ("caf\u00e9", "CAFE\u0301"),
        ("-5", "\u22125"),
        ("A1", "\uff21\uff11"),
        ("it's", "it\u2019s"),
        ('["NYC", "New York"]', "nyc"),
        ('[1.50, "one and a half"]', "1.50"),
        ("[1, 2]", "[1, 2]"),
        ("null", "NULL"),
        (".", "."),
    ],
)
def test_typesetting_does_not_count(reference, answer):
    assert score(reference, answer).value == 1


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("-5", "5"),
        ("1.5", "15"),
        (".5", "5"),
        ("1.50", "1.5"),
        ("C", "C++"),
        ("007", "7"),
        ("22", "2\u00b2"),
        ("5", "5!"),
        ("0.3", "0.3..."),
        ("init", "__init__"),
        ("therapist", "the rapist"),
        ("Masse", "Ma\u00dfe"),
        ("resume", "r\u00e9sum\u00e9"),
        ("Paris", "Paris or Rome"),
        ("[1, 2]", "1"),
        ('["a", "b"]', '["a", "b"]'),
    ],
)
def test_different_answers_stay_different(reference, answer):
    assert (score(reference, answer).value, score(reference, answer).status) == (0, "ok")


@pytest.mark.parametrize("reference", ["", " ", "[]", '["", null]'])
def test_an_empty_reference_is_never_a_free_reward(reference):
    assert ExactVerifier().objection(Problem("", reference)).endswith(")")
    assert (score(reference, "").value, score(reference, "").status) == (None, "error")


@pytest.mark.parametrize("answer", [None, "", " \n"])
def test_no_answer_is_wrong(answer):
    assert (score("a", answer).value, score("a", answer).status) == (0, "no_answer")


@given(st.text().filter(normalised))
def test_any_accepted_text_is_accepted(text):
    assert score(json.dumps(["other", text]), text).correct


@pytest.mark.parametrize("reference", ["true", "False", "Yes", "no"])
@pytest.mark.parametrize("answer", ["True", "false", "Yes.", "**No**"])
def test_yes_is_true_and_no_is_false(reference, answer):
    assert score(reference, answer).correct == (
        (reference in ("true", "Yes")) == (answer in ("True", "Yes."))
    )
