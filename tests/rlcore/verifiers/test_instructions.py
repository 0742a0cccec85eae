import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.tasks.writing import constrained_writing, open_question
from rlcore.types import Problem, Submission
from rlcore.verifiers.instructions import Constraint, InstructionsVerifier, read_constraints
from rlcore.verifiers.instructions.constraints import CHECKS, count_sentences

ENGLISH = "the weather is lovely this morning and we are going for a walk"
GERMAN = "das wetter ist heute sehr gut und wir gehen zusammen spazieren"
# The end of each id: its kwargs, a reply that meets it, and replies that do not.
CASES = {
    "existence": ({"keywords": ["C++", "tea"]}, "TEA and c++", "tea and CCC"),
    "frequency": ({"keyword": "a.", "frequency": 2, "relation": "at least"}, "A. banana.", "a. ab"),
    "forbidden_words": ({"forbidden_words": ["cat", "c++"]}, "category c", "A Cat.", "in C++ too"),
    "letter_frequency": ({"letter": "E", "let_frequency": 2, "let_relation": "less than"}, "one", "Eve"),
    "response_language": ({"language": "de"}, GERMAN, ENGLISH, "12345"),
    "number_sentences": ({"num_sentences": 2, "relation": "less than"}, "Dr. Li paid 2.50.", "Hi. Bye"),
    "number_paragraphs": ({"num_paragraphs": 2}, "a\n***\nb\n***", "a *** *** b", "a\n\nb"),
    "number_words": ({"num_words": 3, "relation": "at least"}, "it's here", "two words !"),
    "nth_paragraph_first_word": (
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "elm"},
        'Oak.\n\n\n\n"Elm," he said.',
        "Elm\n\nElms",
        "a\n\nelm\n\nb",
    ),
    "number_placeholders": ({"num_placeholders": 2}, "[name] at [place]", "[name] at [place"),
    "postscript": ({"postscript_marker": "P.S."}, "Bye\np. s. soon", "PxSx"),
    "number_bullet_lists": ({"num_bullets": 2}, "**Bold**\n- a\n  * b", "- a", "- a\n- b\n- c"),
    "constrained_response": ({}, "Well. My answer is maybe.", "Maybe."),
    "number_highlighted_sections": ({"num_highlights": 2}, "*a* and **b**", "**a** and * *", "*a\nb* *"),
    "multiple_sections": ({"section_spliter": "Day", "num_sections": 2}, "Day 1 a Day 2", "Day 12, Day two"),
    "json_format": ({}, '```JSON\n{"a": 1}\n```', 'Here: {"a": 1}'),
    "title": ({}, "<<Rain>>\ntext", "<< >>", "<<a\nb>>"),
    "two_responses": ({}, "a\n******\nb", "a ****** a", "a ****** b ****** c", "******b"),
    "repeat_prompt": ({"prompt_to_repeat": "Say hi."}, " say HI. Hi!", "Hi! Say hi."),
    "end_checker": ({"end_phrase": "Any questions?"}, '"Done. any questions?"\n', "Any questions? No."),
    "quotation": ({}, ' "hello"\n', '"', '"hello" there'),
    "capital_word_frequency": ({"capital_frequency": 2, "capital_relation": "at least"}, "I RAN", "DON'T Go"),
    "english_capital": ({}, ENGLISH.upper(), ENGLISH.title(), GERMAN.upper(), "123"),
    "english_lowercase": ({}, ENGLISH, ENGLISH.capitalize(), GERMAN, "123"),
    "no_comma": ({}, "a b", "a, b"),
}
EVERY = {name: CASES[name.partition(":")[2]][0] for name in CHECKS}
COMMA, WORDS = "punctuation:no_comma", "length_constraints:number_words"
FEW = {"num_words": 3, "relation": "less than"}


def reference(constraints):
    return json.dumps({"instruction_id_list": list(constraints), "kwargs": list(constraints.values())})


def score(constraints, reply):
    return InstructionsVerifier().score([Submission(Problem("", reference(constraints)), reply)])[0]


@pytest.mark.parametrize("case", CASES)
def test_each_constraint(case):
    [name] = [name for name in CHECKS if name.endswith(f":{case}")]
    kwargs, good, *bad = CASES[case]
    assert [score({name: kwargs}, reply).value for reply in [good, *bad]] == [1] + [0] * len(bad)


def test_the_score_is_the_share_met_and_says_what_was_counted():
    result = score({COMMA: {}, WORDS: FEW}, "one two three four")
    assert result.value == 0.5
    assert result.explanation == f"Constraints met: 1 of 2. {WORDS}: words: 4, wanted less than 3."


@pytest.mark.parametrize("reply", [None, "", " \n"])
def test_an_empty_reply_meets_nothing(reply):
    assert score({COMMA: {}}, reply).value == 0


@pytest.mark.parametrize("unit", ["[", "<", "* ", "\n", " ", "a-", ".", "9"])
def test_a_long_degenerate_reply_is_graded(unit):
    """A quadratic pattern would run into the suite's limit on hanging."""
    constraints = {name: kwargs for name, kwargs in EVERY.items() if "english" not in name}
    assert 0 < score(constraints, unit * 100_000 + "x").value < 1


@pytest.mark.parametrize(
    ("text", "count"),
    [("1. Go.\n2. Stop!", 2), ('He said "no." She left', 2), ("J. Doe, e.g. here... and there?!", 1)],
)
def test_sentences(text, count):
    assert count_sentences(text) == count


LITERAL = str([{"instruction_id": [COMMA, WORDS], "kwargs": [None, FEW]}])


@pytest.mark.parametrize(
    "text",
    [
        reference({COMMA: {"num_words": None}, WORDS: {**FEW, "num_words": 3.0, "letter": None}}),
        LITERAL,
        json.dumps(LITERAL),
        json.dumps([LITERAL]),
        str([LITERAL]),
        json.dumps([{"instruction_id": COMMA}, {"instruction_id": WORDS, "kwargs": FEW}]),
    ],
)
def test_every_spelling_of_a_reference(text):
    assert read_constraints(text) == [Constraint(COMMA, {}), Constraint(WORDS, FEW)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("42", "not a list of constraints"),
        ("[" * 10_000, "not a list of constraints"),
        (reference({}), "no constraints"),
        (
            reference({"punctuation:no_commas": {}}),
            f"no_commas is not a known constraint (did you mean {COMMA}",
        ),
        (reference({WORDS: {"num_words": 3}}), "lacks the kwarg relation"),
        (reference({WORDS: {**FEW, "relation": "around"}}), f"relation of {WORDS} cannot be 'around'"),
        (reference({WORDS: {**FEW, "num_words": 2.5}}), "whole number"),
        (reference({COMMA: FEW}), "has no kwarg num_words"),
        (reference({"keywords:existence": {"keywords": "tea"}}), "a list of words"),
        (reference({"language:response_language": {"language": "German"}}), "one of af, ar"),
        (json.dumps({"instruction_id_list": [COMMA], "kwargs": [{}, {}]}), "one kwargs for each id"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_reference_is_refused_and_never_scored(text, reason):
    verifier, problem = InstructionsVerifier(), Problem("", text)
    assert reason in verifier.objection(problem)
    assert verifier.score([Submission(problem, "hello")])[0].value is None


@given(st.data(), st.sampled_from([name for name in EVERY if EVERY[name]]), st.text(min_size=1))
def test_any_kwarg_is_either_refused_or_graded(data, name, reply):
    values = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.text())
    constraints = {name: EVERY[name] | {data.draw(st.sampled_from(list(EVERY[name]))): data.draw(values)}}
    refused = InstructionsVerifier().objection(Problem("", reference(constraints)))
    assert (score(constraints, reply).value is None) == bool(refused)


@pytest.mark.parametrize("make", [constrained_writing, open_question])
def test_the_writing_tasks_are_varied_and_seeded(make):
    random = Random(0)
    assert len({make(random).question for _ in range(5000)}) > 3000
    assert make(Random(1)) == make(Random(1))


def short_reply(constraints):
    asked = {key: value for constraint in constraints for key, value in constraint.arguments.items()}
    ids = " ".join(constraint.id for constraint in constraints)
    words = " ".join([*asked.get("keywords", []), *[asked.get("keyword", "")] * 2])
    lines = [
        "<<Home>> we thought of the *weather* at [place] while they were walking through the old town",
        *["- they" for _ in range(asked.get("num_bullets", 0))],
        "***" if "num_paragraphs" in asked else "",
        f"{words} it is OK! they should have known.",
        asked.get("postscript_marker", "") + asked.get("end_phrase", ""),
    ]
    text = "\n".join(lines)
    if asked.get("num_words") == 25:
        text = text.replace(" while they were walking through the old town", " this evening")
    if asked.get("num_sentences") == 3:
        text = text.replace("[place]", "[place]!")
    text = text.lower() if "lowercase" in ids else text.upper() if "english_capital" in ids else text
    return f'"{text}"' if "quotation" in ids else text


def test_a_short_reply_can_meet_the_constraints_of_any_writing_problem():
    random = Random(0)
    for problem in (constrained_writing(random) for _ in range(300)):
        reply = short_reply(read_constraints(problem.reference))
        [result] = InstructionsVerifier().score([Submission(problem, reply)])
        assert result.correct, (problem.question, result.explanation)
