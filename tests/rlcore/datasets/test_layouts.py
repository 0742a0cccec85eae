import base64
import csv
import hashlib
import io
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from rlcore.datasets import NeedsMapping, NotTaskData, Source, Summary, open_dataset
from rlcore.errors import UserError
from rlcore.types import Problem


def turns(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]


SYSTEM = {"role": "system", "content": "Be brief."}
ASSERTS = ["assert f(1) == 2", "assert f(2) == 3"]
NO_COMMA = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
CHECK = {
    "test": "def check(candidate):\n    assert candidate(1)\n",
    "entry_point": "f",
    "prompt": "def f(x):\n",
}
ESSAY = (
    "Rivers carry water to the sea.\n#### Why\nThe land slopes, and water always finds the lowest way down."
)
ASKED = "Add one.\n\nIt must pass tests such as:\nassert f(1) == 2"
TEMPLATED = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
CALLS = {"fn_name": "f", "inputs": [[1]], "outputs": [2]}
LAYOUTS = [
    (
        {"Question": " Q ", "answer": "1 + 1 = <<1+1=2>>2\n#### 1,002", "Level of Skill": 3},
        ("question and answer", "math", Problem("Q", "1,002", "1 + 1 = 2")),
    ),
    (
        {"problem": "Q", "solution": "Long.", "answer": "Paris", "working": "no"},
        ("question and answer", "exact", Problem("Q", "Paris")),
    ),
    ({"question": "Q", "answer": ["a", "b"]}, ("question and answer", "exact", Problem("Q", '["a", "b"]'))),
    (
        {"prompt": [SYSTEM, *turns("A", "B", "Q")], "target": 4},
        (
            "TRL prompt-only",
            "judge",
            Problem("Q", "", history=(("system", "Be brief."), ("user", "A"), ("assistant", "B"))),
        ),
    ),
    ({"prompt": "Q", "completion": " 4"}, ("TRL prompt-completion", "math", Problem("Q", "4"))),
    (
        {"prompt": turns("Q"), "completion": turns("Q", ESSAY)[1:]},
        ("TRL prompt-completion", "judge", Problem("Q", ESSAY)),
    ),
    (
        {"messages": turns("Q", "It is 4."), "ground_truth": "4", "dataset": "MATH"},
        ("open-instruct", "math", Problem("Q", "4", checks=(("math", "4"),))),
    ),
    (
        {"messages": turns("Q"), "ground_truth": ["4", str([NO_COMMA])], "dataset": ["gsm8k", "ifeval"]},
        (
            "open-instruct",
            "per_row",
            Problem(
                "Q",
                json.dumps(["4", str([NO_COMMA])]),
                checks=(("math", "4"), ("instructions", str([NO_COMMA]))),
            ),
        ),
    ),
    (
        {"messages": turns("Q"), "ground_truth": ASSERTS[:1], "dataset": "ours"},
        ("open-instruct", "code", Problem("Q", json.dumps(ASSERTS[:1]))),
    ),
    ({"prompt": "user: Q", "ground_truth": ["4"]}, ("Dolci RL-Zero", "math", Problem("Q", "4"))),
    (
        {"prompt": turns("Q"), "reward_model": {"style": "rule", "ground_truth": "4"}, "data_source": "x"},
        ("verl", "math", Problem("Q", "4")),
    ),
    (
        {"prompt": "Q", **NO_COMMA, "kwargs": [{"num_words": None}]},
        ("IFEval", "instructions", Problem("Q", json.dumps(NO_COMMA))),
    ),
    (
        {"text": "Add one.", "test_list": ASSERTS, "test_setup_code": ""},
        ("MBPP", "code", Problem(ASKED, json.dumps(ASSERTS))),
    ),
    (
        {"prompt": "Add one.", "test_list": ASSERTS, "test_imports": ["import math"]},
        ("MBPP", "code", Problem(ASKED, json.dumps({"tests": ASSERTS, "setup": "import math"}))),
    ),
    (
        {
            "question": "Q",
            "prompt": [{"role": "system", "content": "\nUse tags.\n"}, *turns("Q ")],
            "answer": 4,
        },
        ("question and answer", "math", Problem("Q ", "4", history=(("system", "\nUse tags.\n"),))),
    ),
    (
        {"prompt": turns("Q", "<think>\n"), "target": 4},
        ("TRL prompt-only", "judge", Problem("Q", "", prefill="<think>\n")),
    ),
    (
        {"prompt": TEMPLATED, "system": "Be brief.", "context": "C"},
        ("TRL prompt-only", "judge", Problem(TEMPLATED, "")),
    ),
    (
        {"prompt": [{"role": "user", "content": [{"type": "text", "value": "Q"}]}], "system": "Be brief."},
        ("TRL prompt-only", "judge", Problem("Q", "")),
    ),
    (
        {"Body": "Ann has 3 pens.", "Question": "Q", "Answer": 3, "System": "Be brief."},
        (
            "question and answer",
            "math",
            Problem("Ann has 3 pens.\n\nQ", "3", history=(("system", "Be brief."),)),
        ),
    ),
    (
        {"context": "Ann has 3 pens.", "question": "Ann has 3 pens. Q", "answer": 3},
        ("question and answer", "math", Problem("Ann has 3 pens. Q", "3")),
    ),
    (
        {"passage": ["One.", "Two."], "question": "Q", "answer": "Paris"},
        ("question and answer", "exact", Problem("One.\n\nTwo.\n\nQ", "Paris")),
    ),
    (
        {"instruction": "Add 3 to it.", "input": "3", "output": "6"},
        ("Alpaca", "math", Problem("Add 3 to it.\n\n3", "6")),
    ),
    (
        {"question": "Q", "solution": ["Count them."], "final_answer": ["12"], "context": ""},
        ("question and answer", "math", Problem("Q", "12")),
    ),
    (
        {"question": "Q", "choices": ["oak", "elm"], "answer": 0},
        ("multiple choice", "choice", Problem("Q\n\nA. oak\nB. elm", "A")),
    ),
    (
        {"question": "Q", "input_output": json.dumps(CALLS), "starter_code": "def f(x):\n    "},
        (
            "APPS or TACO",
            "code",
            Problem("Q\n\nStart from this code:\n```python\ndef f(x):\n```", json.dumps(CALLS)),
        ),
    ),
    (
        {
            "question_content": "Q",
            "public_test_cases": json.dumps([{"input": "1", "output": "2", "testtype": "functional"}]),
            "metadata": '{"func_name": "go"}',
        },
        (
            "LiveCodeBench",
            "code",
            Problem(
                "Q\n\nWrite it as a function named go.",
                json.dumps({"fn_name": "go", "inputs": ["1"], "outputs": ["2"]}),
            ),
        ),
    ),
    (CHECK, ("HumanEval", "code", Problem("def f(x):", json.dumps(CHECK)))),
]


@pytest.mark.parametrize(("row", "expected"), LAYOUTS)
def test_each_layout_is_read_and_converts_to_itself(row, expected, read):
    dataset = read([row])
    assert (dataset.summary.layout, dataset.summary.suits, dataset[0]) == expected
    assert dataset[0].columns == row
    converted = b"".join(dataset.canonical())
    again = read(converted, "converted.jsonl")
    assert (again.summary.layout, again.summary.suits, again[0]) == ("canonical", *expected[1:])
    assert again.summary.sha256 == dataset.summary.sha256 == hashlib.sha256(converted).hexdigest()


@pytest.mark.parametrize(("row", "expected"), LAYOUTS)
def test_each_layout_is_read_from_a_csv_with_json_in_its_cells(row, expected, read):
    cells = [cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()]
    csv.writer(text := io.StringIO()).writerows([row, cells])
    assert read(text.getvalue(), "a.csv")[0] == expected[2]


def test_other_columns_are_kept_under_extra(read):
    assert json.loads(next(read([LAYOUTS[0][0]]).canonical())) == {
        "messages": turns("Q"),
        "reference": "1,002",
        "extra": {"level_of_skill": 3, "working": "1 + 1 = 2"},
    }
    assert json.loads(next(read([{"prompt": "Q"}]).canonical())) == {
        "messages": turns("Q"),
        "reference": None,
    }


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ({"prompt": "Q", "chosen": "a", "rejected": "b"}, "preference pairs"),
        (
            {"chosen": turns("Q", "a"), "rejected": turns("Q", "b"), "messages": turns("Q")},
            "preference pairs",
        ),
        (
            {"chosen": "\n\nHuman: Q\n\nAssistant: a", "rejected": "\n\nHuman: Q\n\nAssistant: b"},
            "transcripts",
        ),
        ({"prompt": "Q", "completion": "a", "label": True}, "unpaired"),
        ({"prompt": "Q", "completions": ["a"], "labels": [True]}, "stepwise"),
        ({"text": "Once upon a time."}, "plain text"),
    ],
)
def test_data_for_other_kinds_of_training_is_named(row, kind, read):
    with pytest.raises(NotTaskData, match=f"{kind}.*A task needs a prompt"):
        read([row])


def test_an_id_ignores_the_whitespace_that_a_prompt_keeps(read):
    [problem] = read([{"prompt": [{"role": "system", "content": "\nS\n"}, *turns("Q\n")], "answer": 4}])
    assert problem.id == hashlib.sha256(b'["Q", "4", ["system", "S"]]').hexdigest()[:16]


def test_rows_that_differ_in_their_prefill_are_two_problems(read):
    assert len({each.id for each in read([{"prompt": turns("Q", start)} for start in "ab"])}) == 2


def test_rows_with_no_final_answer_are_skipped_unless_the_answers_are_words(read):
    sums = read([{"problem": f"Q{i}", "answer": each} for i, each in enumerate(["proof", 5, "notfound", 6])])
    assert ([each.reference for each in sums], sums.summary.skipped) == (["5", "6"], 2)
    assert read([{"question": each, "answer": each} for each in ("proof", "oak")]).size == 2


def test_named_columns_keep_the_rest_of_the_layout(read):
    row = {"task": "Call f.", "context": "C", "input_output": CALLS}
    dataset = read([row], prompt_column="task", reference_column="input_output")
    assert (dataset.summary.suits, dataset[0].question) == ("code", "C\n\nCall f.")


def test_columns_can_be_named(read):
    rows = [{"My Input": "Q", "out": 4, "info": {"gold": "5"}}]
    with pytest.raises(NeedsMapping) as raised:
        read(rows)
    assert raised.value.columns == {"My Input": "Q", "out": "4", "info": '{"gold": "5"}'}
    for column, reference in (("OUT", "4"), ("info.gold", "5"), ("none", "")):
        assert read(rows, prompt_column="my input", reference_column=column)[0] == Problem("Q", reference)
    with pytest.raises(UserError, match="Did you mean out"):
        read(rows, prompt_column="my input", reference_column="outt")


def test_bad_lines_and_repeats_are_reported(read):
    lines = [
        '{"question": "a", "answer": 1.50}',
        "{oops",
        '{"problem": "b"}',
        '{"question": "a", "answer": 2}',
        '{"question": " a", "answer": "1.50"}',
        '{"question": "c", "answer": "so ####"}',
        '{"question": "\\ud83d", "answer": 1}',
        '{"question": "d", "answer": 1, "note": "\\ud83d", "score": NaN}',
    ]
    dataset = read("\n".join(lines))
    assert [problem.reference for problem in dataset] == ["1.50", "2", "1"]
    assert dataset.summary.describe_skipped() == (
        'not a JSON object (line 2); no "answer" (line 3); repeats an earlier question (line 5); '
        "nothing after #### (line 6); half of a Unicode character (line 7)"
    )
    assert [row.repeats for row in dataset.skipped()] == [None, None, 1, None, None]
    assert (dataset.summary.skipped, dataset.summary.duplicates, dataset.summary.disagreeing) == (5, 1, 1)


def test_which_rows_are_kept_of_a_file_with_all_kinds_of_answers(read):
    rows = [
        {"prompt": "a", "answer": ["x", "y"]},
        {"prompt": "b", "answer": 1},
        {"prompt": "c", "answer": None},
    ]
    assert [problem.reference for problem in read(rows)] == ['["x", "y"]', "1"]
    assert [problem.reference for problem in read(rows, reference_optional=True)] == ['["x", "y"]', "1", ""]
    assert list(read(rows, plain_only=True)) == [Problem("b", "1")]
    assert list(read([{"question": "a", "level": 1}], reference_optional=True)) == [Problem("a", "")]


def test_references_that_their_verifier_cannot_read_are_skipped_with_the_reason(read):
    pickled = base64.b64encode(pickle.dumps(ASSERTS)).decode()
    unknown = json.dumps({"instruction_id_list": ["made:up"], "kwargs": [{}]})
    cases = [
        ("code", ASSERTS),
        ("code", pickled),
        ("ifeval", unknown),
        (["math", "code"], ["4"]),
        ("x", pickled),
    ]
    rows = [{"messages": turns(f"{i}"), "dataset": a, "ground_truth": b} for i, (a, b) in enumerate(cases)]
    reasons = [row.reason for row in read(rows).skipped()]
    for reason, cause in zip(reasons, ["pickle", "made:up", "different lengths", "pickle"], strict=True):
        assert cause in reason


def test_the_same_question_after_another_conversation_is_no_repeat(read):
    assert (
        read([{"prompt": turns("A", "B", "Q")}, {"prompt": turns("C", "B", "Q")}, {"prompt": "Q"}]).size == 3
    )


def test_order_statistics_and_threads(read):
    dataset = read([{"question": "x" * length, "answer": length} for length in range(1, 101)])
    problems, summary = list(dataset), dataset.summary
    assert list(dataset.shuffled("7")) == Random("7").sample(problems, 100)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(dataset.__getitem__, range(100))) == problems
    assert summary.longest == tuple(range(99, 79, -1))
    assert (
        summary.prompt_lengths.describe()
        == "shortest 1, median 51, mean 50.5, 95th percentile 96, longest 100"
    )
    assert sum(summary.prompt_lengths.histogram) == 100
    assert TypeAdapter(Summary).validate_python(json.loads(json.dumps(asdict(summary)))) == summary


def test_a_file_is_read_once_until_it_changes(write):
    path, reports = write([{"question": "a", "answer": 1}]), []
    first = open_dataset(Source(str(path)), lambda *report: reports.append(report))
    assert first.summary.file_sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert reports[-1] == (1, 1)
    assert open_dataset(Source(str(path))) is first
    write([{"question": "a", "answer": 22}])
    assert (open_dataset(Source(str(path)))[0].reference, first[0].reference) == ("22", "1")


names = st.sampled_from(sorted({name for row, _ in LAYOUTS for name in row} | {"reference", "extra"}))
cells = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.sampled_from(["", "a", "code", "math", "####", "a #### 1", "[{"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names | st.just("role"), inner, max_size=2),
    max_leaves=4,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.sampled_from([row for row, _ in LAYOUTS]), st.dictionaries(names, cells, max_size=2))
def test_any_row_is_kept_or_reported(read, row, changes):
    try:
        dataset = read([row, row | changes])
    except UserError as error:
        outcome = "a.jsonl" in str(error)
    else:
        outcome = len(list(dataset)) + len(list(dataset.skipped())) == 2
    assert outcome


@pytest.mark.parametrize("named", [{}, {"reference_column": "answers"}])
def test_spans_give_the_accepted_texts(named, read):
    spans = [{"text": texts, "answer_start": [0] * len(texts)} for texts in (["oak", "an oak", "oak"], [])]
    dataset = read(
        [{"context": "C", "question": f"Q{i}", "answers": s} for i, s in enumerate(spans)], **named
    )
    assert [(each.question, each.reference) for each in dataset] == [("C\n\nQ0", '["oak", "an oak"]')]
    assert (dataset.summary.layout, dataset.summary.suits) == ("SQuAD", "exact")


def test_a_passage_is_known_by_part_of_its_name(read):
    row = {"question": "Q", "wiki_passage": "P one.", "contexts": ["C one.", "C two."], "answer": "x"}
    others = {"source_document": "a.pdf", "num_passages": 2, "answer_context": "It is x."}
    assert read([row | others])[0].question == "P one.\n\nC one.\n\nC two.\n\nQ"
