"""`rlcore.train` and `rlcore.check`, given a dict with rows and functions in it."""

import json
import shutil
from pathlib import Path

import datasets
import numpy
import pandas
import pytest

from rlcore import RunDir, UserError, check, train
from rlcore.config import to_data
from rlcore.rundir.given_rows import write_rows
from tests.support.runs import interrupt_at

ROWS = [{"prompt": f"Name lucky number {n}!", "answer": "7"} for n in range(30)]


def paying(amount):
    def correct(completions, answer, log_metric, trainer_state, **kwargs):
        for value in (len(completions), numpy.float32(1), "no number", float("nan")):
            log_metric("size", value)
        if trainer_state.global_step == 0:
            log_metric("at first", 3)
        return [amount * (right in text) for text, right in zip(completions, answer, strict=True)]

    return correct


@pytest.fixture(scope="module")
def settings(lucky):
    def made(source=ROWS, verifiers=None, **changes):
        task = {"source": source, "verifiers": verifiers or [paying(1.0)]}
        model = {"name": Path(lucky.model.name), "device": "cpu"}
        short = {"steps": 2, "eval": {"problems": 4}, "checkpoint": {"every": 1}}
        return to_data(lucky) | {"model": model, "tasks": [task]} | short | changes

    return made


@pytest.fixture(scope="module")
def begun(settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("begun")
    with pytest.raises(KeyboardInterrupt):
        train(settings(), out, on_event=interrupt_at("checkpoint", 1), quiet=True)
    return RunDir(out)


def test_the_same_objects_resume_a_run_even_after_it_has_moved(settings, begun, tmp_path, capsys):
    moved, steps = shutil.copytree(begun.path, tmp_path / "moved"), []
    given = settings(datasets.Dataset.from_list(ROWS))
    run = train(given, moved, on_event=lambda event: event.kind == "step" and steps.append(event.step))
    assert (steps, run.finished) == ([2], True)
    assert isinstance(given["tasks"][0]["source"], datasets.Dataset)
    [stored] = moved.glob("data/*/train.jsonl")
    assert run.config.tasks[0].source == str(stored)
    assert list(map(json.loads, stored.read_text().splitlines())) == ROWS
    assert all(row["reward"] == ("7" in row["text"]) for row in run.rollouts())
    # Of the step's 24 completions, and not of an evaluation's 4.
    assert [each["logged"] for each in run.metrics()] == [
        {"size": 12.5, "at first": 3},
        {"size": 12.5, "at first": None},
    ]
    assert list(run.dataframe()["logged.size"]) == [12.5, 12.5]
    printed = capsys.readouterr()
    assert printed.out == ""
    assert all(each in printed.err for each in ("Resuming after step 1.", "step 2/2", "Verdict: "))


def test_preflight_is_printed_and_stops_nothing(settings, tmp_path, capsys):
    run = train(settings(verifiers=[{"name": paying(1), "weight": 0}], steps=1), tmp_path)
    assert run.finished
    assert "Error: tasks.0.verifiers.0.weight: With every weight at 0" in capsys.readouterr().err


def test_a_run_gives_dataframes_and_its_best_step(trained):
    assert list(trained.dataframe()["step"]) == list(range(1, 11))
    assert len(trained.dataframe("rollouts")) == 240
    accuracy = trained.dataframe("evals").groupby("step")["correct"].mean()
    assert accuracy[trained.best_step()] == accuracy.max() > accuracy[0]
    with pytest.raises(UserError, match="Did you mean rollouts"):
        trained.dataframe("rollout")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"verifiers": [paying(2.0)]}, r"the reward correct .* has changed, since amount, which it uses, is"),
        ({"verifiers": [lambda completions: []]}, "the function correct there and the function lambda here"),
        ({"source": ROWS[1:]}, "the rows of tasks.0.source have changed"),
    ],
)
def test_a_change_is_refused_by_name_and_leaves_the_run_as_it_was(settings, begun, changes, said):
    before = sorted(begun.path.rglob("*"))
    with pytest.raises(UserError, match=said):
        train(settings(**changes), begun.path)
    assert sorted(begun.path.rglob("*")) == before


def test_a_stored_config_asks_for_its_function(settings, tmp_path):
    given = settings(verifiers=["python:correct@0123456789abcdef"])
    with pytest.raises(
        UserError, match=r"tasks.0.verifiers.0.name: The reward correct was given as a Python"
    ):
        train(given, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert [finding.code for finding in check(given)] == ["verifier_unavailable"]


@pytest.mark.parametrize(
    "make",
    [
        iter,
        pandas.DataFrame,
        datasets.Dataset.from_list,
        lambda rows: datasets.Dataset.from_list(rows).with_format("pandas"),
        lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
        lambda rows: [row | {"nums": numpy.array(row["nums"])} for row in rows],
    ],
)
def test_rows_are_stored_alike_whatever_holds_them(make, tmp_path):
    rows = [
        {"prompt": [{"role": "user", "content": "Żółw?"}], "nums": [1, 2], "level": 1, "hint": None},
        {"prompt": [{"role": "user", "content": "Two?"}], "nums": [3], "level": 2, "hint": "007"},
    ]
    place = write_rows(make(rows), tmp_path, "train.jsonl")
    assert list(map(json.loads, (tmp_path / place).read_text().splitlines())) == rows


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"source": []}, "tasks.0.source: There are no rows"),
        ({"source": ["Why?"]}, "tasks.0.source: Row 1 is str"),
        ({"source": [{"prompt": object()}]}, "Row 1 cannot be stored"),
        ({"source": {"prompt": ["Why?"]}}, "This is one dict"),
        ({"source": datasets.DatasetDict(train=None, test=None)}, "the splits train, test"),
        ({"source": 7}, "This is int"),
        ({"source": paying}, "Call it"),
        ({"verifiers": [[1.0]]}, "tasks.0.verifiers.0.name: This takes one verifier"),
        ({"verifiers": [1.0]}, "float, which cannot be called"),
        ({"verifiers": [Path]}, "Path is a class"),
        ({"verifiers": [{"name": paying(1), "wieght": 2}]}, "Did you mean tasks.0.verifiers.0.weight"),
        ({"steps": 0}, "steps: 0 is too small"),
        ({"temperature": 1}, "Did you mean sampling.temperature"),
        ({"model": "owner/model"}, "model: This is str"),
        ({"model": {"name": object()}}, "save_pretrained"),
        ({"tasks": {"source": ROWS}}, "tasks: Give a list of dicts"),
        ({"tasks": [{"source": ROWS, "reward_funcs": [paying(1)]}]}, "reward_funcs: There is no such"),
        ({"eval": {"sets": [ROWS]}}, "eval.sets: Give a list of dicts"),
    ],
)
def test_a_mistake_is_a_user_error_and_makes_no_folder(settings, tmp_path, changes, said):
    with pytest.raises(UserError, match=said):
        train(settings(**changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_several_ranks_grade_with_the_objects(settings, tmp_path):
    run = train(settings(steps=1, hardware={"cpu_processes": 2}), tmp_path)
    assert {row["reward"] == ("7" in row["text"]) for row in run.rollouts()} == {True}
