"""Rows that an environment or an agent gets whole: which are problems, and how they are divided."""

import pytest

from rlcore.config import to_data, validate
from rlcore.datasets import Source, library
from rlcore.envs.hosted.hints import as_kind, hinted_kinds
from rlcore.errors import UserError
from rlcore.models.prompts import Prompter
from rlcore.preflight.mixing import check_twins
from rlcore.preflight.rows import check_rows
from rlcore.rundir.problems import StoredProblems, problem_line
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.episodes import episode_row
from rlcore.tasks.mix import Copies, Mix, Split, make_feeders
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
    "boards": [{"prompt": "Move.", "board": "X".rjust(i + 1).ljust(60)} for i in range(60)],
    "inner indices": [{"prompt": "Move.", "state": {"index": i}} for i in range(60)],
    "names alike": [{"prompt": "Solve.", "N": i, "n": 1} for i in range(60)],
    "no prompt but answers": [{"board": i, "answer": i % 2} for i in range(60)],
}
CODE = """
class Game:
    def reset(self, **row): return "Go."
    def get_reward(self): return 0.0
class Maze(Game):
    def reset(self, goal): pass
class Open(Game):
    def reset(self, goal, **row): pass
def zipped(completions, zip, **others): return [0.0] * len(completions)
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


def test_a_column_that_nothing_gets_makes_no_other_problem(opened, imported, write, tokenizer):
    code = write(CODE, "maze.py")
    rows = [{"id": i, "prompt": "Go.", "goal": i % 30, "zip": i} for i in range(60)]
    for source in (rows, imported(rows)):
        assert len(opened(source, environment=f"{code}:Maze")[1].task) == 30
    assert len(opened(rows, environment=f"{code}:Maze", verifier=f"{code}:zipped")[1].task) == 60
    drawn = opened([row | {"goal": 0} for row in rows], environment=f"{code}:Maze")[1]
    assert (len(drawn.task), drawn.summary.copies) == (60, 59)

    def twins(name):
        config, assignment = opened(rows, environment=f"{code}:{name}")
        with Verifiers() as verifiers:
            prompter = Prompter(config, tokenizer, None)
            mix = Mix(config, make_feeders(config, [assignment], prompter, verifiers, print))
        goals = [prompt.problem.columns["goal"] for prompt in mix.held_out]
        return sum(goals.count(goal) == 1 for goal in goals), [each.message for each in check_twins(mix)]

    count, [message] = twins("Open")
    assert message.startswith(f"{count} of the 10 held-out")
    assert message.endswith("columns: id, zip.")
    assert twins("Maze")[1] == twins("Game")[1] == []  # which may be told its problem by the zip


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


def test_repeats_are_dropped_wherever_their_answer_is(opened):
    rows = [{"prompt": f"Add {i}.", "info": {"sum": i}} for i in range(5)] * 4
    assert len(opened(rows, reference_column="info.sum")[1].task) == 5


def test_a_set_has_its_tasks_limits_unless_it_names_its_own():
    task = {"source": "sum_digits", "tools": ["calculator"], "max_turns": 2, "episode_seconds": 5}
    sets = [{"name": "same"}, {"name": "longer", "max_turns": 8, "episode_seconds": 300}]
    config = tiny.config(tasks=[task], eval={"sets": [{"source": "sum_digits"} | each for each in sets]})
    played = [each.config for each in open_assignments(validate(to_data(config)), "problems", {}, print)]
    assert [(each.max_turns, each.episode_seconds) for each in played] == [(2, 5), (2, 5), (8, 300)]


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


def rows_of(assignment, *names):
    """As they would be printed, since 1 == 1.0 == True."""
    return repr([[episode_row(problem, [])[name] for name in names] for problem in assignment.task])


def test_a_tables_numbers_are_numbers_unless_that_would_change_one(opened, write):
    table = write(
        "prompt;Max Tries;size;is_hard;code;price;answer\n"
        ";(count);(m);;;(EUR);\n"
        "1; 3;2,5;TRUE;007;1,50;true\n"
        "2;;\u22124\xa0000;false;12;2,25;false\n"
        "3;10;0,25;True;NA;3;true\n",
        "games.csv",
    )
    stored = library.save("games", library.origin_of(Source(str(table), holds="any")))[0].source
    for source in (str(table), stored):
        assignment = opened(source)[1]
        assert rows_of(assignment, "max_tries", "size", "is_hard", "code", "price", "answer") == repr(
            [
                [3, 2.5, True, "007", "1.50", "true"],
                [None, -4000, False, "12", "2.25", "false"],
                [10, 0.25, True, "NA", "3", "true"],
            ]
        )
        assert assignment.task[2].columns["Max Tries"] == "10"  # for a reward function
        code, price = (each.message for each in check_rows(assignment) if each.code == "numbers_as_text")
        assert 'column "code" as text, because line 3 has "007"' in code
        assert '"1.50"' in price


def test_two_numbers_in_a_cell_are_not_joined(opened, write):
    assignment = opened(str(write("seed,screen\n1,640 480\n2,800 600\n", "a.csv")))[1]
    assert rows_of(assignment, "screen") == repr([["640 480"], ["800 600"]])


def test_a_row_of_units_is_no_game_and_a_doubtful_number_is_asked_about(opened, write):
    for units in ("(number),(name)", "number,name"):
        assignment = opened(str(write(f"seed,level\n{units}\n1,easy\n2,hard\n", "a.csv")))[1]
        assert rows_of(assignment, "seed", "level") == repr([[1, "easy"], [2, "hard"]])
        assert "row of units" in assignment.summary.describe_skipped()
    with pytest.raises(UserError, match=r"line 2: 1\.125 .* Set decimal"):
        opened(str(write("seed;size\n1;1.125\n2;2.250\n", "b.csv")))


def test_the_hints_of_reset_convert_its_cells():
    def reset(a: int, b: "float | None", c: str, d: bool, e: list[int], f: int | str, g, **row: int): ...

    kinds = hinted_kinds(reset)
    cells = {"a": "1,200", "b": "1.50", "c": 7, "d": "FALSE", "e": "[1, 2]"}
    assert repr([as_kind(cells[name], kind) for name, kind in kinds.items()]) == repr(
        [1200, 1.5, "7", False, [1, 2]]
    )
    for text, kind in (("NA", int), ("2.5", int), ("2,5", float), ("no", bool), ("1", list)):
        with pytest.raises(ValueError, match=text):
            as_kind(text, kind)


def test_tools_in_rows_are_reported(opened):
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    called = [{"role": "assistant", "tool_calls": tools}, {"role": "tool", "content": "7"}]
    rows = [{"prompt": "Q", "tools": tools}, {"prompt": [*called, {"role": "user", "content": "Q"}]}]
    plain = {"environment": None, "verifier": "judge"}
    assignment = opened(rows, **plain)[1]
    assert [each.code for each in check_rows(assignment)] == ["tools_column"]
    assert "a tool's call or result" in assignment.summary.describe_skipped()
    assert not list(check_rows(opened(rows[:1], **plain, prompt_format="{tools} {prompt}")[1]))
