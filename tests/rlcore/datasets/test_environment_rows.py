"""Rows that an environment or an agent gets whole: which are problems, and how they are divided."""

import pytest

from rlcore.datasets import Source, library
from rlcore.errors import UserError
from rlcore.models.prompts import Prompter
from rlcore.preflight.rows import check_rows
from rlcore.rundir.problems import StoredProblems, problem_line
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Copies, Split, make_feeders
from rlcore.verifiers.registry import Verifiers
from tests import tiny

PLAY = [{"role": "system", "content": "Play."}]
ROWS = {
    "secrets": [{"prompt": "Guess.", "secret": i} for i in range(60)],
    "ids": [{"prompt": "Guess.", "id": i} for i in range(60)],
    "answers": [{"prompt": "Guess.", "answer": i} for i in range(60)],
    "one prompt": [{"prompt": "Guess."}] * 60,
    "three prompts": [{"prompt": f"Guess {i}."} for i in range(3)] * 20,
    "levels": [{"prompt": "Guess.", "level": i} for i in range(3)] * 20,
    "empty prompts": [{"prompt": [{"role": "user", "content": ""}]}] * 60,
    "system prompt alone": [{"prompt": PLAY, "seed": i} for i in range(60)],
    "no prompt": [{"seed": i} for i in range(60)],
    "no prompt but answers": [{"board": i, "answer": i % 2} for i in range(60)],
}
CODE = """
class Game:
    def reset(self, **row): return "Go."
    def get_reward(self): return 0.0
"""


@pytest.fixture
def opened(write):
    def open_(source, **settings):
        own = {"environment": f"{write(CODE, 'game.py')}:Game", "verifier": "environment", "examples": 0}
        name = str(write(source)) if isinstance(source, list) else source
        config = tiny.config(tasks=[{"source": name} | own | settings], eval={"problems": 10})
        return config, open_assignments(config, "problems", {}, print)[0]

    return open_


@pytest.fixture
def imported(write):
    def save(rows):
        prompt = None if "prompt" in rows[0] else "none"
        source = Source(str(write(rows)), holds="any", prompt_column=prompt)
        return library.save("set", library.origin_of(source))[0].source

    return save


@pytest.mark.parametrize("name", ROWS)
def test_each_row_is_a_problem_of_its_own_from_a_file_or_the_library(name, opened, imported):
    assignment = opened(ROWS[name])[1]
    problems = list(assignment.task)
    assert len({each.split_key for each in problems}) == len({each.id for each in problems}) == 60
    assert list(opened(imported(ROWS[name]))[1].task) == problems
    assert [each.columns for each in problems] == ROWS[name]
    assert all(each.title for each in problems)
    assert {each.severity for each in check_rows(assignment)} <= {"info"}


def test_copies_are_divided_between_training_and_evaluation(opened, tokenizer):
    config, assignment = opened(ROWS["one prompt"])
    evaluated = Copies(opened([{"prompt": "Guess."}])[1].task)
    with Verifiers() as verifiers:
        feeders = make_feeders(config, [assignment], Prompter(config, tokenizer, None), verifiers, print)
        split = Split(config, feeders[0], 10, lambda problem: bool(evaluated.of(problem)))
    assert (len(split.held_out), split.quota) == (10, 50)


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (ROWS["secrets"] * 5, 60),
        (ROWS["secrets"][:10] * 2, 10),
        (ROWS["answers"][:10] * 6, 10),
        ([*ROWS["no prompt"], {"seed": 3}], 60),
    ],
)
def test_accidental_repeats_are_dropped(rows, kept, opened, imported):
    assert len(opened(rows)[1].task) == len(opened(imported(rows))[1].task) == kept


def test_a_task_without_an_environment_gets_neither_copies_nor_empty_prompts(opened, imported):
    plain = {"environment": None, "verifier": "judge"}
    assert len(opened(imported(ROWS["three prompts"]), **plain)[1].task) == 3
    with pytest.raises(UserError, match="have no prompt"):
        opened(imported(ROWS["no prompt"]), **plain)


def test_a_problem_without_a_question_is_listed_by_its_columns_and_rescored_as_it_was(opened, write):
    problem = opened(ROWS["no prompt"])[1].task[7]
    assert (problem.question, problem.title) == ("", "seed: 7")
    stored = StoredProblems([write(problem_line("a", problem.id, problem))])
    assert stored.find("a", problem.id, problem.title).question == ""


def test_tools_in_rows_are_reported(opened):
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    called = [{"role": "assistant", "tool_calls": tools}, {"role": "tool", "content": "7"}]
    rows = [{"prompt": "Q", "tools": tools}, {"prompt": [*called, {"role": "user", "content": "Q"}]}]
    plain = {"environment": None, "verifier": "judge"}
    assignment = opened(rows, **plain)[1]
    assert [each.code for each in check_rows(assignment)] == ["tools_column"]
    assert "a tool's call or result" in assignment.summary.describe_skipped()
    assert not list(check_rows(opened(rows[:1], **plain, prompt_format="{tools} {prompt}")[1]))
