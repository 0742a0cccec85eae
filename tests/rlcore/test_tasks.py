import re
from collections import Counter
from itertools import islice

import pytest

from rlcore.errors import UserError
from rlcore.models.prompts import Prompter
from rlcore.tasks import open_task
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Mix, make_feeders
from rlcore.verifiers.registry import Verifiers
from tests import tiny


@pytest.fixture(scope="module")
def mix(tokenizer):
    with Verifiers() as verifiers:

        def build(notices=None, lacks=None, **tables):
            config, notify = tiny.config(**tables), ([] if notices is None else notices).append
            assignments = open_assignments(config, "problems", lacks or {}, notify)
            prompter = Prompter(config, tokenizer, None)
            return Mix(config, make_feeders(config, assignments, prompter, verifiers, notify))

        yield build


def generated(source, count=2000):
    return list(islice(open_task(tiny.config(tasks=[{"source": source}]).tasks[0]).shuffled("0"), count))


def numbered(path, count, extra=()):
    rows = [{"question": f"{path.stem} {i}", "answer": i} for i in range(count)] + list(extra)
    return {"source": tiny.write_rows(path, rows), "examples": 0}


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
    everything = [*drawn, *questions(built.held_out), built.feeders[0].examples[0].question]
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


def test_a_subset_is_seeded_and_not_a_prefix_however_large(mix, tmp_path, monkeypatch):
    tables = {"tasks": [numbered(tmp_path / "a.jsonl", 60) | {"fraction": 0.25}], "eval": {"problems": 0}}
    subset = set(questions(mix(**tables).draw(45)))
    assert len(subset) == 15
    assert subset not in ({f"a {i}" for i in range(15)}, set(questions(mix(**tables, seed=1).draw(15))))
    monkeypatch.setattr("rlcore.tasks.mix._EAGER_SUBSET", 10)
    assert Counter(questions(mix(**tables).draw(45))) == dict.fromkeys(subset, 3)


def test_an_evaluation_sets_problems_are_never_trained_on_or_held_out(mix, tmp_path):
    copies = [{"problem": f"A  {i}", "answer": i} for i in range(8)]
    sets = [{"source": tiny.write_rows(tmp_path / "b.jsonl", copies)}]
    built = mix(tasks=[numbered(tmp_path / "a.jsonl", 20)], eval={"problems": 4, "sets": sets})
    assert set(questions([*built.draw(40), *built.held_out])) == {f"a {i}" for i in range(8, 20)}
    assert len(built.sets[0].prompts) == 8


def test_a_set_is_asked_like_the_task_with_its_verifier_unless_it_has_a_template(mix, tmp_path):
    source = numbered(tmp_path / "a.jsonl", 3)["source"]
    tasks = [{"source": "constrained_writing"}, {"source": "sum_digits", "system": "Be brief."}]
    sets = [{"source": source, "samples": 4}, {"source": source, "template": "boxed", "max_tokens": 9}]
    built = mix(tasks=tasks, eval={"problems": 0, "sets": sets}, sampling={"temperature": 0.7})
    alike, own = built.sets
    before_question = built.first_prompts[1].text.rpartition("\n\n")[0]
    assert "Be brief." in before_question
    assert alike.prompts[0].text.startswith(before_question)
    assert ("boxed" in own.prompts[0].text, own.prompts[0].text.count("assistant")) == (True, 1)
    assert [(s.label, s.temperature, s.max_tokens) for s in built.sets] == [
        ("a.jsonl (1)", 0.7, 256),
        ("a.jsonl (2)", 0, 9),
    ]


@pytest.mark.parametrize(
    ("row", "settings", "template", "verifier"),
    [
        ({"answer": "4"}, {}, "boxed", "math"),
        ({"answer": "New York City"}, {}, "answer_line", "exact"),
        ({"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}, {}, "plain", "instructions"),
        ({"answer": "4"}, {"verifier": "exact"}, "answer_line", "exact"),
    ],
)
def test_auto_suits_the_data(row, settings, template, verifier, mix, tmp_path):
    source = tiny.write_rows(tmp_path / "a.jsonl", [{"prompt": f"Q{i}", **row} for i in range(4)])
    assignment = mix(tasks=[{"source": source, **settings}]).feeders[0].assignment
    assert (assignment.template_name, assignment.verifier_names) == (template, [verifier])


def test_only_an_optional_task_is_left_out_where_it_cannot_be_graded(mix):
    lacks, notices = {"judge": "There is no judge."}, []
    judged, digits = {"source": "open_questions", "optional": True}, {"source": "sum_digits"}
    built = mix(notices, lacks, tasks=[judged, digits], eval={"problems": 6})
    assert [prompt.task for prompt in [*built.held_out, *built.draw(4)]] == [1] * 10
    assert notices == ["The optional task open_questions is left out. There is no judge."]
    for tasks in ([judged], [digits, judged | {"optional": False}]):
        with pytest.raises(UserError, match="no judge"):
            mix(lacks=lacks, tasks=tasks)
