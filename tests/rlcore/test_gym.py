"""reasoning-gym's generators as sources, with their own scoring."""

import pickle
import sys
from itertools import islice

import pytest

from rlcore import UserError
from rlcore.config import load_config, parse_toml, to_toml, validate
from rlcore.rescoring.rescore import rescore
from rlcore.rundir.problems import StoredProblems, problem_line
from rlcore.tasks.assignment import open_assignment
from rlcore.types import Problem, Submission
from rlcore.verifiers import gym
from tests import tiny
from tests.support.episodes import save_speaker
from tests.support.findings import found
from tests.support.form import URL, exported, imported, submit
from tests.support.runs import interrupt_at, train

# Each hands the answer to eval, itself or through sympy.
EVALUATING = ["string_insertion", "spiral_matrix", "binary_matrix", "n_queens", "countdown", "puzzle24"]
EVALUATING += ["simple_integration", "intermediate_integration", "polynomial_multiplication"]


def config_of(name, **settings):
    return tiny.config(tasks=[{"source": f"reasoning_gym:{name}", **settings}])


def problems(name, count=1, seed="", **settings):
    return list(
        islice(open_assignment(config_of(name, **settings), "problems", 0).task.shuffled(seed), count)
    )


@pytest.fixture(scope="module")
def score():
    verifier = gym.GymVerifier(seconds=2)
    yield lambda problem, answer: verifier.score([Submission(problem, answer)])[0]
    verifier.close()


def test_the_seed_alone_decides_the_problems_and_options_take_their_types():
    options = {"min_animals": "2", "max_animals": 2}
    first, other, again = (problems("leg_counting", 120, seed, options=options) for seed in "aba")
    assert first == again != other
    assert len({each.question for each in first}) == 120
    assert {len(each.columns["metadata"]["animals"]) for each in first} == {2}


def test_a_stored_problem_is_scored_on_an_answer_of_several_lines(score, tmp_path):
    assignment = open_assignment(config_of("rearc"), "problems", 0)
    problem = next(assignment.task.shuffled(""))
    (tmp_path / "stored").write_bytes(problem_line("a", problem.id, problem))
    stored = StoredProblems([tmp_path / "stored"]).find("a", problem.id, problem.question, problem.reference)
    answer = assignment.template(problem).extract(f"So:\n<answer>\n{problem.reference}\n</answer>")
    assert "\n" in answer
    assert score(stored, answer).correct


def test_partial_credit_is_a_score_and_a_malformed_answer_is_wrong(score):
    [legs], [factors] = problems("leg_counting"), problems("prime_factorization")
    partial = score(legs, f"{legs.reference} legs")
    assert 0 < partial.value < 1
    assert not partial.correct
    assert (score(factors, "many").value, score(legs, None).status) == (0, "no_answer")
    assert score(Problem("Other data", "1"), "1").value is None


def test_faulty_scorers_do_not_pay_for_any_answer(score):
    [life], [puzzle] = problems("game_of_life_halting"), problems("puzzle24")
    assert score(life, life.reference).correct
    assert score(puzzle, puzzle.reference).correct
    assert score(life, "perhaps").value == score(puzzle, "6*4*1*1").value == 0


@pytest.mark.parametrize("name", EVALUATING)
def test_an_answer_is_never_run_as_a_program(name, score, tmp_path):
    [problem], program = problems(name), f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    for answer in (program, f'sin("{program}")', f"[open('{tmp_path}/ran', 'w')]"):
        assert score(problem, answer).value < 0.1
    assert not (tmp_path / "ran").exists()
    assert score(problem, problem.reference).correct


@pytest.mark.slow
def test_an_answer_that_takes_for_ever_is_wrong(score):
    outcome = score(problems("countdown")[0], "9**9**9**9")
    assert (outcome.value, outcome.status in ("timeout", "memory")) == (0, True)


@pytest.mark.slow
def test_the_names_that_are_offered_are_those_that_it_registers():
    from reasoning_gym.factory import DATASETS

    assert {*gym.generator_names(), *gym.REFUSED} == {*DATASETS}


@pytest.mark.parametrize(
    ("name", "options", "key", "said"),
    [
        ("leg_countng", None, "source", "Did you mean leg_counting"),
        ("codeio", None, "source", "outside any sandbox"),
        ("leg_counting", {"max_animal": 3}, "options", "Did you mean max_animals"),
        ("leg_counting", {"max_animals": "few"}, "options", "max_animals cannot be 'few'"),
        (
            "leg_counting",
            {"min_animals": 9, "max_animals": 2},
            "options",
            "refuses these options: max_animals",
        ),
        ("leg_counting", {"seed": 1}, "options", "run's seed decides"),
    ],
)
def test_a_mistake_is_named(name, options, key, said):
    with pytest.raises(UserError, match=said) as caught:
        problems(name, options=options)
    assert caught.value.key == f"tasks.0.{key}"


def test_without_the_package_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "reasoning_gym", None)
    with pytest.raises(UserError, match="scripts/setup --reasoning-gym"):
        problems("leg_counting")


@pytest.mark.django_db
def test_options_survive_files_flags_and_the_form(owner):
    flags = ["tasks.0.source=reasoning_gym:leg_counting", "tasks.0.options={max_animals = 4}"]
    config = load_config("quickstart", flags)
    assert validate(parse_toml(to_toml(config).encode(), "x")) == pickle.loads(pickle.dumps(config)) == config
    page = imported(owner, to_toml(config))
    assert exported(owner, page) == config
    [task] = exported(owner, submit(owner, page, "refresh", {"tasks.0.menu": "reasoning_gym:maze"})).tasks
    assert (task.source, task.options, task.verifier) == ("reasoning_gym:maze", None, "reasoning_gym")
    assert 'value="reasoning_gym:maze"' in owner.get(URL).text


@pytest.mark.slow
def test_a_run_holds_problems_out_resumes_and_is_rescored(tmp_path):
    model = save_speaker(tmp_path / "model", {f"<answer>{word}</answer>": 1 for word in ("True", "False")})
    config = tiny.config(
        steps=3,
        model={"name": str(model)},
        tasks=[{"source": "reasoning_gym:ransom_note", "options": {"max_note_length": 4}}],
        sampling={"prompts_per_step": 3, "group_size": 4, "max_tokens": 4},
        eval={"problems": 6, "sets": [{"source": "reasoning_gym:rush_hour", "problems": 2}]},
        checkpoint={"every": 1},
    )
    assert found(config) == {}
    whole = train(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "resumed", on_event=interrupt_at("checkpoint", 2))
    rows = list(train(config, tmp_path / "resumed").rollouts())

    assert rows == list(whole.rollouts())
    assert {row["correct"] for row in rows} == {True, False}
    assert {row["question"] for row in rows}.isdisjoint(row["question"] for row in whole.evals())
    result = rescore(whole, config, regrade=True)
    assert (result["rollouts"], result["changed"]) == (36, 0)
