import json
import re
from collections import Counter
from contextlib import closing
from itertools import islice

import pytest

from rlcore.errors import UserError
from rlcore.prompts import Prompter
from rlcore.tasks import open_task
from rlcore.tasks.jsonl import read_problems
from rlcore.tasks.mix import Mix, open_tasks
from rlcore.verifiers.math import MathVerifier
from tests import tiny

ROWS = '{"question": "Two?", "answer": "2"}\n'
ROWS += '{"question": "Café?", "answer": "1 + 1 = <<1+1=2>>2\\n#### 1,002"}\n'


@pytest.fixture(scope="module")
def mix(tokenizer):
    with closing(MathVerifier()) as verifier:

        def build(notices=None, **tables):
            config = tiny.config(**tables)
            notify = (lambda message: None) if notices is None else notices.append
            return Mix(config, open_tasks(config), Prompter(config, tokenizer, None), verifier, notify)

        yield build


def generated(source, count=2000):
    return list(islice(open_task(tiny.config(tasks=[{"source": source}]).tasks[0]).shuffled("0"), count))


def numbered(path, count, extra=()):
    rows = [{"question": f"{path.stem} {i}", "answer": i} for i in range(count)] + list(extra)
    path.write_text("\n".join(map(json.dumps, rows)))
    return {"source": str(path), "examples": 0}


def questions(prompts):
    return [prompt.problem.question for prompt in prompts]


def test_sum_digits_has_its_published_ranges_and_right_answers():
    counts, values = set(), set()
    for problem in generated("sum_digits"):
        numbers = re.findall(r"\d+", problem.question)
        counts.add(len(numbers))
        values.update(map(int, numbers))
        assert int(problem.reference) == sum(int(digit) for digit in problem.question if digit.isdigit())
    assert (counts, values) == ({2, 3, 4}, set(range(10, 100)))


def test_arithmetic_chain_has_its_published_ranges_and_right_answers():
    seen = {name: set() for name in ("Start with", "Add", "Subtract", "Multiply by", "length")}
    for problem in generated("arithmetic_chain"):
        value, steps = 0, re.findall(r"([A-Z][a-z ]+) (\d+)\.", problem.question)
        for name, n in ((name, int(n)) for name, n in steps):
            assert value <= 900
            assert name != "Subtract" or value > max(2, n)
            value = {"Start with": n, "Add": value + n, "Subtract": value - n, "Multiply by": value * n}[name]
            seen[name].add(n)
        seen["length"].add(len(steps) - 1)
        assert int(problem.reference) == value
    assert [(min(s), max(s)) for s in seen.values()] == [(2, 24), (1, 18), (1, 17), (2, 9), (2, 4)]


def test_every_step_has_fresh_problems_and_none_are_held_out_or_examples(mix):
    built = mix(eval={"problems": 100})
    drawn = [question for _ in range(50) for question in questions(built.draw(8))]
    everything = [*drawn, *questions(built.held_out), built.splits[0].examples[0].question]
    assert len(set(everything)) == 400 + 100 + 1


def test_the_held_out_prompts_do_not_depend_on_the_runs_seed(mix):
    first, second = mix(seed=1), mix(seed=2)
    assert first.held_out == second.held_out
    assert first.draw(5) != second.draw(5)
    assert mix(eval={"seed": 1}).held_out != first.held_out


def test_a_file_is_used_up_before_it_repeats_in_a_new_order(mix, tmp_path):
    built = mix(tasks=[numbered(tmp_path / "a.jsonl", 30)], eval={"problems": 10})
    first, second = questions(built.draw(20)), questions(built.draw(20))
    assert first != second
    assert set(first) == set(second) == {f"a {i}" for i in range(30)} - set(questions(built.held_out))


def test_a_small_source_holds_out_half_and_says_so(mix):
    notices = []
    built = mix(notices, tasks=[{"source": "sum_digits", "numbers": [1, 1], "values": [1, 21]}])
    assert len(built.held_out) == 10
    assert "half of them (10)" in notices[0]
    assert not set(questions(built.draw(50))) & set(questions(built.held_out))


def test_counts_and_fractions_set_each_tasks_share(mix, tmp_path):
    tasks = [
        numbered(tmp_path / "a.jsonl", 40) | {"count": 5},
        numbered(tmp_path / "b.jsonl", 10) | {"fraction": 2.0},
    ]
    drawn = Counter(questions(mix(tasks=tasks, eval={"problems": 0}).draw(50)))
    assert sorted(Counter((question[0], n) for question, n in drawn.items()).items()) == [
        (("a", 2), 5),
        (("b", 4), 10),
    ]


def test_skipping_restores_the_place_in_the_stream(mix, tmp_path):
    tables = {
        "tasks": [numbered(tmp_path / "a.jsonl", 12), {"source": "sum_digits", "count": 7}],
        "eval": {"problems": 4},
    }
    resumed = mix(**tables)
    resumed.skip_to(17)
    assert resumed.draw(20) == mix(**tables).draw(37)[17:]


def test_long_prompts_and_unreadable_answers_are_left_out_and_counted(mix, tmp_path):
    bad, notices = [{"question": "z " * 2000, "answer": 1}, {"question": "Eh?", "answer": "???"}], []
    built = mix(notices, tasks=[numbered(tmp_path / "a.jsonl", 5, bad)], eval={"problems": 0})
    assert set(questions(built.draw(20))) == {f"a {i}" for i in range(5)}
    assert built.left_out == 2
    assert sum("left out" in notice for notice in notices) == 2


def test_a_task_with_nothing_usable_is_refused_with_the_reason(mix):
    with pytest.raises(UserError, match="over 5 tokens"):
        mix(sampling={"max_prompt_tokens": 5})


def test_worked_examples_are_chat_turns_after_one_bos(mix):
    [prompt] = mix(tasks=[{"source": "sum_digits", "examples": 2}]).draw(1)
    assert re.findall(r"(user|assistant)\n?", prompt.text) == ["user", "assistant"] * 3
    assert (prompt.token_ids[0], prompt.token_ids.count(tiny.BOS)) == (tiny.BOS, 1)


def test_a_base_model_gets_plain_text_with_one_bos_and_a_stop_string():
    prompter = Prompter(tiny.config(), tiny.tokenizer(chat=False), None)
    text, ids = prompter.render([{"role": "user", "content": "Hi"}])
    assert (text, ids.count(tiny.BOS), prompter.stop) == ("Problem: Hi\n\nSolution:", 1, ("\nProblem:",))


def test_the_thinking_switch_reaches_the_chat_template(tokenizer):
    prompters = [
        Prompter(tiny.config(model={"name": "x", "thinking": on}), tokenizer, None) for on in (True, False)
    ]
    assert [p.render([{"role": "user", "content": "Hi"}])[0].endswith("<think>") for p in prompters] == [
        True,
        False,
    ]


def test_the_models_context_bounds_the_prompt(tokenizer):
    assert Prompter(tiny.config(), tokenizer, context=300).max_tokens == 44
    with pytest.raises(UserError, match="no room"):
        Prompter(tiny.config(), tokenizer, context=256)


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "\ufeff" + ROWS,
        ROWS.replace("}\n", "}\r\n"),
        "\n" + ROWS.replace("}\n", "}\n  \n"),
        ROWS.rstrip(),
        ROWS.replace('"question"', '"Question "').replace('"answer"', '"ANSWER"'),
        ROWS.replace('"question"', '"problem"').replace('"2"', "2"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(content.encode())
    file = read_problems(tmp_path / "a.jsonl")
    assert [(p.question, p.reference, p.solution) for p in file.problems] == [
        ("Two?", "2", None),
        ("Café?", "1,002", "1 + 1 = 2"),
    ]
    assert file.skipped == {}


def test_numbers_stay_as_typed_and_bad_lines_are_reported(tmp_path):
    lines = [
        '{"question": "a", "answer": 1.50}',
        "{oops",
        '{"question": "b"}',
        '{"question": "a", "answer": 2}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    file = read_problems(tmp_path / "a.jsonl")
    assert [problem.reference for problem in file.problems] == ["1.50"]
    assert (
        file.describe_skipped()
        == 'not a JSON object (line 2); no "answer" (line 3); repeats an earlier question (line 4)'
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file at"),
        (b"", "it is empty"),
        (ROWS.encode("utf-16"), "not UTF-8"),
        (b"question,answer\na,1", "not a JSON"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(content, message, tmp_path):
    if content is not None:
        (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_problems(tmp_path / "a.jsonl")
