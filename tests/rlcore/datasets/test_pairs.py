import csv
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlcore.datasets import NeedsMapping, NotTaskData, Source, library, open_dataset
from rlcore.types import Preference, Problem


def turns(*contents, first=0):
    roles = ("user", "assistant")
    return [{"role": roles[i % 2], "content": text} for i, text in enumerate(contents, first)]


def reply(text):
    return turns(text, first=1)


def transcript(*contents):
    return "".join(f"\n\n{('Human', 'Assistant')[i % 2]}: {text}" for i, text in enumerate(contents))


def pair(prompt, chosen="a", rejected="b", **more):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, **more}


def implicit(chosen, rejected):
    return {"chosen": chosen, "rejected": rejected}


def lines(dataset):
    return b"".join(dataset.canonical())


@pytest.fixture
def pairs(read):
    return lambda *given, **choices: read(*given, holds="pairs", **choices)


def test_messages_made_of_text_parts_are_read(pairs):
    def parts(answer):
        return [
            turn | {"content": [{"type": "text", "value": turn["content"]}]} for turn in turns("Q", answer)
        ]

    rows = [{"chosen_messages": parts("a"), "rejected_messages": parts("b")}] * 2
    assert list(pairs(rows)) == [Problem("Q", "", preference=Preference("a", "b"))]


SYSTEM = {"role": "system", "content": "Be brief."}
ONE_TURN = [
    ("JSON?", '{"value": 1}', '[{"role": "cook"}]'),
    ("The sky is", "blue.", "green."),
    ("Café?", "Yes,\nplease.", "007"),
]
MORE_TURNS = [(("Hi", "Hello.", "Go?"), "Go home", "Go home now"), (("Hi",), "", 'Say "no";\n\nthen go.')]
SINGLE = {
    "explicit prompt, text": lambda q, a, b: pair(q, f" {a}", f" {b}"),
    "implicit prompt, text": lambda q, a, b: implicit(f"{q} {a}", f"{q} {b}"),
}
ANY_LENGTH = {
    "canonical": lambda q, a, b: {"messages": turns(*q), **implicit(a, b)},
    "explicit prompt, messages": lambda q, a, b: pair(turns(*q), reply(a), reply(b)),
    "explicit prompt, repeated in both conversations": lambda q, a, b: pair(
        q[-1], turns(*q, a), turns(*q, b), messages=turns(*q, a)
    ),
    "explicit prompt, transcript": lambda q, a, b: pair(transcript(*q, "").rstrip(), f" {a}", f" {b}"),
    "implicit prompt, messages": lambda q, a, b: implicit(turns(*q, a), turns(*q, b)),
    "hh-rlhf transcripts": lambda q, a, b: implicit(transcript(*q, a), transcript(*q, b)),
}


def formats(rows):
    table = [[*rows[0]]]
    table += [[cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows]
    text, sheet, columns, book = io.StringIO(), io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    csv.writer(text, lineterminator="\n").writerows(table)
    for cells in table:
        book.active.append([cell or None for cell in cells])
    book.save(sheet)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), columns)
    return {
        "a.jsonl": rows,
        "a.json": json.dumps(rows, indent=1),
        "a.csv": text.getvalue(),
        "windows.csv": text.getvalue().replace("\n", "\r\n"),
        "a.xlsx": sheet.getvalue(),
        "a.parquet": columns.getvalue(),
    }


@pytest.mark.parametrize("layout", [*SINGLE, *ANY_LENGTH])
def test_every_layout_in_every_format_gives_the_same_bytes(layout, read):
    given = [((q,), a, b) for q, a, b in ONE_TURN] + ([] if layout in SINGLE else MORE_TURNS)
    rows = [
        SINGLE[layout](q[0], a, b) if layout in SINGLE else ANY_LENGTH[layout](q, a, b) for q, a, b in given
    ]
    expected = "".join(
        json.dumps(ANY_LENGTH["canonical"](*each), ensure_ascii=False) + "\n" for each in given
    )
    for name, content in formats(rows).items():
        dataset = read(content, name, holds="any")
        assert (name, dataset.summary.layout, lines(dataset).decode()) == (name, layout, expected)


@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be brief.", "question": "Add.\n\n1, 2", **implicit("a", "b")},
        {
            "System": "Be brief.",
            "Instruction": "Add.",
            "Input": "1, 2",
            "Chosen Response": "a",
            "Rejected Response": "b",
        },
        pair([SYSTEM, *turns("Add.\n\n1, 2")], system="Be brief."),
        pair([SYSTEM], turns("Add.\n\n1, 2", "a"), turns("Add.\n\n1, 2", "b")),
        pair("Be brief." + transcript("Add.\n\n1, 2", "")),
        pair(repr(SYSTEM).join("[\n") + " " + repr(turns("Add.\n\n1, 2"))[1:]),
        {
            "system": "Be brief.",
            "conversations": [{"from": "human", "value": "Add."}, {"from": "human", "value": "1, 2"}],
            **implicit({"from": "gpt", "value": "a"}, {"from": "gpt", "value": "b"}),
        },
    ],
)
def test_other_spellings(row, pairs):
    history = (("system", "Be brief."),)
    assert list(pairs([row])) == [
        Problem("Add.\n\n1, 2", "", history=history, preference=Preference("a", "b"))
    ]


@pytest.mark.parametrize(
    ("chosen", "rejected", "parts"),
    [
        ("Go home", "Go home now", ("Go", "home", "home now")),
        ("It is sunny", "It is sunset", ("It is", "sunny", "sunset")),
        ("Two and two? It is 4", "Two and two? It is 5", ("Two and two?", "It is 4", "It is 5")),
        ("你好吗\uff1f我很好", "你好吗\uff1f我不好", ("你好吗\uff1f", "我很好", "我不好")),
    ],
)
def test_plain_text_is_never_cut_mid_word(chosen, rejected, parts, pairs):
    problem = pairs([implicit(chosen, rejected)])[0]
    assert (problem.question, problem.preference.chosen, problem.preference.rejected) == parts


def test_every_odd_row_is_skipped_or_noted_by_line(pairs):
    twice = transcript("Q", "one") + "\n\nAssistant: two"
    rows = [
        (pair("Q"), None),
        (pair("Q", "a", "c"), None),
        (pair("Q ", " a"), "repeats an earlier pair"),
        (pair("Q", "b", "a"), ["contradicts an earlier pair"]),
        (pair("Q", "a", "a\n"), "the two replies are the same"),
        (pair("Q", ""), ["the chosen reply is empty"]),
        (pair("Q", None), 'no "chosen"'),
        (pair(" ", "I do", "I go"), 'no "prompt"'),
        (pair("Q", True), 'the "chosen" is not text or a list of messages'),
        (
            pair("Q", '[{"role": "assistant"'),
            'the "chosen" starts as a list of messages, but is not valid JSON',
        ),
        (implicit(twice, transcript("Q", "b")), ["assistant turns in a row were joined"]),
        (
            implicit(turns("Q", "a", "R", "c"), turns("Q", "b", "R", "d")),
            "the conversations differ before their last turn",
        ),
        (
            implicit(turns("Q", "a"), turns("Q")),
            "a conversation does not end with a reply from the assistant",
        ),
        (pair(turns("Q", "It is")), "the prompt does not end with a turn from the user"),
        (implicit(reply("a"), reply("b")), "the prompt does not end with a turn from the user"),
        (pair(turns("Hi", "Q", first=1)), "the assistant speaks before the user"),
        (
            pair([*turns("Q", "a"), SYSTEM, *turns("R")]),
            "a system turn comes in the middle of the conversation",
        ),
        (implicit("Yes", "Yet"), "no prompt, and the two texts do not start with the same words"),
        (
            pair("R", turns("Q", "x"), turns("Q", "y")),
            'the conversations do not hold the prompt (to ignore it, name "none" as its column)',
        ),
    ]
    dataset = pairs([row for row, _ in rows])
    said = {row.line: row.reason for row in dataset.skipped()} | {
        line: notes for _, line, notes in dataset.notes()
    }
    assert [said.get(line) for line in range(1, len(rows) + 1)] == [outcome for _, outcome in rows]
    assert (dataset.size + dataset.summary.skipped, dataset.summary.duplicates) == (len(rows), 1)
    assert dataset[-1].preference == Preference("one\n\ntwo", "b")
    assert len({problem.id for problem in dataset.shuffled("a")}) == dataset.size == 5
    assert pairs([rows[-1][0]], prompt_column="none")[0].question == "Q"


def test_margins_are_finite_and_make_a_new_version(pairs, write):
    scores = {"score_chosen": 8, "score_rejected": "6,5"}
    cells = [{"margin": 0, **scores}, {"margin": "", **scores}, {}, {"margin": "1e999"}, {"margin": -1}]
    dataset = pairs([pair(f"Q{i}", **more) for i, more in enumerate(cells)])
    assert [problem.preference.margin for problem in dataset] == [0, 1.5, None, None, -1]
    assert [line for _, line, _ in dataset.notes()] == [4, 5]
    saved = [
        library.save("a", library.origin_of(Source(str(write([pair("Q", margin=margin)])), holds="any")))[0]
        for margin in (1, 2, 1)
    ]
    assert [(each.version, each.open()[0].preference.margin) for each in saved] == [(1, 1), (2, 2), (1, 1)]


TEXT = st.lists(
    st.sampled_from(["a", " ", "\r", "\n", "\n\nHuman:", "\n\nAssistant:", '[{"role":']), max_size=4
).map("".join)
CELL = TEXT | st.lists(
    st.fixed_dictionaries({"role": st.sampled_from(["system", "user", "assistant"]), "content": TEXT}),
    max_size=3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    rows=st.lists(
        st.fixed_dictionaries({"chosen": CELL, "rejected": CELL}, optional={"prompt": CELL}), min_size=5
    )
)
def test_any_rows_are_accounted_for_and_convert_again_unchanged(rows, pairs):
    dataset = pairs([pair("Q"), *rows])
    assert dataset.size + dataset.summary.skipped == 1 + len(rows)
    assert lines(pairs(lines(dataset), "b.jsonl")) == lines(dataset)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"prompt": "Q", "completion": "a", "label": True}, "unpaired.*KTO"),
        ({"prompt": "Q", "completions": ["a"], "labels": [True]}, "stepwise.*process reward"),
        ({"text": "Once upon a time."}, "plain text.*pretraining"),
        ({"question": "Q", "answer": "1"}, "problems to solve.*GRPO"),
    ],
)
def test_other_data_is_named_with_its_use(row, said, pairs):
    with pytest.raises(NotTaskData, match=f"{said}.*This run needs"):
        pairs([row])


def test_columns_can_be_named(read, pairs):
    rows = [{"ask": "Q", "Good": "a", "info": {"bad": "b"}}]
    with pytest.raises(NeedsMapping, match=r"ask, Good, info\. Name the chosen"):
        pairs(rows)
    named = {"prompt_column": "ask", "chosen_column": "good", "rejected_column": "info.bad"}
    assert lines(read(rows, holds="any", **named)) == lines(pairs([pair("Q")], "b.jsonl"))
    with pytest.raises(NeedsMapping, match="no prompt for them"):
        pairs([{"ask": "Q", **implicit(reply, "I cannot")} for reply in ("I can", "Yes", "Sure")])
    with pytest.raises(NeedsMapping, match="Pairs have no reference"):
        read(rows, holds="any", reference_column="good", **named)
    with pytest.raises(NeedsMapping, match="both the chosen and the rejected"):
        pairs(rows, **named | {"rejected_column": "Good"})


def test_the_library_gives_each_caller_the_kind_it_wants(write):
    def saved(name, row, **choices):
        library.save(name, library.origin_of(Source(str(write([row])), holds="any", **choices)))
        return lambda holds, **more: open_dataset(Source(f"library:{name}", holds=holds, **more))[0]

    as_pair, both = Problem("Q", "", preference=Preference("a", "b")), pair("Q", answer="1")
    for opened in (saved("task", both), saved("named", both, chosen_column="chosen")):
        assert (opened("problems"), opened("pairs")) == (Problem("Q", "1"), as_pair)
    assert (saved("task", both)("any"), saved("pairs", pair("Q"))("any")) == (Problem("Q", "1"), as_pair)
    for opened in (saved("pairs", pair("Q")), saved("pairs-too", pair("Q", "c"), prompt_column="prompt")):
        with pytest.raises(NotTaskData, match=r'@1 holds preference pairs.*kind = "reward_model"'):
            opened("problems")
        assert opened("problems", reference_optional=True) == Problem("Q", "")
        assert opened("problems", prompt_column="prompt", reference_column="none") == Problem("Q", "")
    with pytest.raises(NotTaskData, match="library:odd@1 holds problems to solve"):
        saved("odd", {"in": "Q", "out": "1"}, prompt_column="in", reference_column="out")("pairs")


@pytest.mark.parametrize("saved", [False, True])
def test_pairs_give_their_prompts_once_each_to_a_verifier_that_needs_no_reference(saved, write):
    asked = [("Hi", "Hello", "Who are you?"), ("Hi", "Hello", "Who are you?"), ("Bye",)]
    rows = [implicit(transcript(*each, f"a{i}"), transcript(*each, "b")) for i, each in enumerate(asked)]
    name = str(write(rows))
    if saved:
        name = library.save("votes", library.origin_of(Source(name, holds="any")))[0].source
    prompts = open_dataset(Source(name, reference_optional=True))
    assert [(each.history, each.question, each.reference, each.preference) for each in prompts] == [
        ((("user", "Hi"), ("assistant", "Hello")), "Who are you?", "", None),
        ((), "Bye", "", None),
    ]
    assert prompts.summary.skipped == 0
    with pytest.raises(NotTaskData, match="Their prompts can be a task with the verifier reward_model"):
        open_dataset(Source(name))


def test_a_row_that_lost_its_prompt_does_not_pass_for_implicit_in_silence(read):
    lost = implicit("I can help.", "I will not.")
    [(_, line, [note])] = read([pair("Q"), lost, pair("R")], holds="pairs").notes()
    assert (line, note.startswith("it has no prompt")) == (2, True)
    assert not list(read([lost], "b.jsonl", holds="pairs").notes())
