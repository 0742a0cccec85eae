"""A config with a supervised start, from Python and the command line."""

import pytest

import rlcore
from rlcore import RunDir, UserError
from rlcore.config import to_toml, validate
from rlcore.config.files import read_config
from rlcore.kinds.stages import start_of
from rlcore.models.ancestry import problems_trained_on
from rlcore.rundir import last_ready
from tests import tiny
from tests.support.runs import interrupt_at, train, untimed, weights
from tests.support.system import rollscope_here

START = {"steps": 3, "rows_per_step": 4, "learning_rate": 1e-3}


@pytest.fixture(scope="module")
def staged(vary):
    return vary(steps=2, seed=5, supervised_start=START, eval={"problems": 6}, checkpoint={"every": 1})


@pytest.fixture(scope="module")
def both(staged, tmp_path_factory):
    return train(staged, tmp_path_factory.mktemp("both"))


def test_grpo_begins_where_its_start_ended(both, staged):
    start = RunDir(both.path / "start")
    assert (start.config.kind, start.config.seed, start.config.model.name) == ("sft", 5, staged.model.name)
    assert [row["rows"] for row in start.metrics()] == [4] * 3
    assert (both.config.kind, both.config.supervised_start.steps) == ("grpo", 0)
    assert last_ready(both)["model_folder"] == str(start.model_path)

    def answers(run, step):
        return {row["problem_id"]: row["text"] for row in run.evals() if row["step"] == step}

    assert answers(both, 0) == answers(start, 3)
    assert len(answers(both, 0)) == 6
    assert problems_trained_on(str(both.model_path)).isdisjoint(answers(both, 0))


def test_a_run_that_was_moved_finds_its_start_and_is_extended(staged, tmp_path):
    train(staged, tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert RunDir(moved).config.model.name == str(moved / "start" / "model")
    assert len(list(train(staged.model_copy(update={"steps": 3}), moved).metrics())) == 3


def test_a_stop_in_either_run_loses_nothing(both, staged, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(start_of(staged), tmp_path / "half", on_event=interrupt_at("step", 2))
    with pytest.raises(KeyboardInterrupt):
        train(staged, tmp_path / "out", on_event=interrupt_at("checkpoint", 1))
    (tmp_path / "late").mkdir()
    for name in ("run.json", "config.toml"):  # as a kill during the start leaves the directory
        if (tmp_path / "out" / name).exists():
            (tmp_path / "late" / name).write_bytes((tmp_path / "out" / name).read_bytes())
    (tmp_path / "half").rename(tmp_path / "late" / "start")
    for out in ("out", "late"):
        run = train(staged, tmp_path / out)
        assert (untimed(run), weights(run.model_path)) == (untimed(both), weights(both.model_path))


@pytest.mark.parametrize(
    ("change", "words"),
    [({"steps": 4}, "has begun from a start of 3 steps"), ({"rows_per_step": 2}, "sft.rows_per_step is 4")],
)
def test_a_run_keeps_the_start_that_it_began_from(both, staged, change, words):
    other = staged.model_copy(update={"supervised_start": staged.supervised_start.model_copy(update=change)})
    with pytest.raises(UserError, match=words):
        train(other, both.path)


def test_the_command_trains_both_with_its_seed(staged, tmp_path, capsys):
    (file := tmp_path / "run.toml").write_text(to_toml(staged))
    result = rollscope_here("train", file, "--out", tmp_path / "out", "--set", "seed=1", "--force")
    assert result.returncode == 0, result.stderr
    runs = [RunDir(tmp_path / "out" / "start"), RunDir(tmp_path / "out")]
    assert [(run.config.seed, run.finished) for run in runs] == [(1, True)] * 2


def test_the_start_may_have_demonstrations_of_its_own(vary, tmp_path):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Answer: 7"}]
    file = tiny.write_rows(tmp_path / "demos.jsonl", [{"messages": turns}])
    start = START | {"demonstrations": str(file), "rows_per_step": 1}
    run = train(vary(steps=1, supervised_start=start, eval={"problems": 0}), tmp_path / "out")
    assert [task.source for task in RunDir(run.path / "start").config.tasks] == [str(file)]


@pytest.mark.parametrize(
    ("start", "key", "words"),
    [
        ({"settings": ["sft.max_token=9"]}, "settings", "Did you mean sft.max_tokens?"),
        ({"settings": ["kind=grpo"]}, "settings", "one supervised run"),
        ({"settings": ["eval.seed=2"]}, "settings", "problems that the run holds out"),
        ({"settings": ["sft.max_tokens=2"]}, "settings", "In the supervised start: The row is over 2 tokens"),
        ({"demonstrations": "/nowhere/demos.jsonl"}, "demonstrations", "In the supervised start: "),
    ],
)
def test_preflight_checks_the_start_too(vary, start, key, words):
    [error] = [
        each for each in rlcore.check(vary(supervised_start=START | start)) if each.severity == "error"
    ]
    assert error.key == f"supervised_start.{key}"
    assert words in str(error)


def test_the_recipes_own_settings_lapse_with_its_source(tmp_path):
    data = read_config("tools")
    assert start_of(validate(data)).tasks[0].two_calls < 1
    data["tasks"][0]["source"] = str(tmp_path / "mine.csv")
    assert start_of(validate(data)).eval.problems == data["eval"]["problems"]
