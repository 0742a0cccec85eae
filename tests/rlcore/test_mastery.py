"""`groups.skip_mastered`: what is drawn less often, and that a run still resumes to the same numbers."""

import shutil
from collections import Counter
from itertools import cycle, islice

import pytest

from rlcore import RunDir
from rlcore.config import to_data
from rlcore.kinds import kind_of
from rlcore.rundir import current_events
from rlcore.rundir.checkpoints import free_last_checkpoint
from rlcore.tasks.mastery import Mastery
from rlcore.types import Group, Problem, Prompt, Rollout, Score
from tests import tiny
from tests.support.runs import interrupt_at, train, untimed, weights

A, B = (Prompt(problem=Problem(name, "7"), task=0, text=name, token_ids=(3,)) for name in "ab")


class InTurn:
    """A mix of the simplest order."""

    def __init__(self, *prompts):
        self.drawn, self._prompts = 0, cycle(prompts)

    def draw(self, count):
        self.drawn += count
        return list(islice(self._prompts, count))


def group(prompt, *values):
    return Group(prompt, tuple(Rollout(None, Score(value, "ok", "", ""), True) for value in values))


@pytest.mark.parametrize(
    ("groups", "share"),
    [
        ([[group(A, 1, 1)]], 0.2),
        ([[group(A, 1, 1)], [group(A, 1, None)]], 0.2),  # a verifier's failure changes nothing
        ([[group(A, 1, None)]], 0.5),
        ([[group(A, 1, 1)], [group(A, 1, 0)]], 0.5),
        ([[group(A, 1, 0), group(A, 1, 1)]], 0.5),
        ([[group(A, 1, 1), group(B, 1, 1)]], 0.5),  # everything is mastered, and the step is still full
    ],
)
def test_a_problem_is_drawn_less_often_until_it_is_failed(groups, share):
    mix = InTurn(A, B)
    mastery = Mastery(mix, 0.75, seed=0)
    for step in groups:
        mastery.end_step(step, ())
    drawn = Counter(prompt.text for prompt in mastery.draw(1000))
    assert (drawn.total(), drawn["a"] / 1000) == (1000, pytest.approx(share, abs=0.04))
    assert mastery.end_step([], ())["skipped"] == mix.drawn - 1000


@pytest.fixture(scope="module")
def skipping(vary, tmp_path_factory):
    """A mix with refills, of six problems that the model mostly gets right or wrong."""
    folder, tasks = tmp_path_factory.mktemp("skipping"), []
    for name, answers in (("easy", "333"), ("hard", "779")):
        rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": a} for i, a in enumerate(answers)]
        source = tiny.write_rows(folder / f"{name}.jsonl", rows)
        tasks.append({"source": source, "template": "answer_line", "examples": 0})
    return lambda steps: vary(
        steps=steps,
        tasks=tasks,
        sampling={"prompts_per_step": 3, "group_size": 2, "top_k": 2},
        groups={"skip_mastered": 0.8, "refill_tries": 2},
        optimizer={"learning_rate": 1e-5},
        eval={"problems": 0},
        checkpoint={"every": 3},
    )


@pytest.fixture(scope="module")
def whole(skipping, tmp_path_factory):
    return train(skipping(7), tmp_path_factory.mktemp("whole"))


def test_a_run_records_what_it_masters_and_skips(whole):
    mastered = set()
    for row in whole.metrics():
        outcomes = {}
        for each in (each for each in whole.rollouts() if each["step"] == row["step"]):
            key = f"{whole.config.task_labels.index(each['task'])}:{each['problem_id']}"
            outcomes[key] = outcomes.get(key, True) and each["correct"]
        assert mastered or not row["skipped"]
        mastered = (mastered - outcomes.keys()) | {key for key, right in outcomes.items() if right}
        assert row["mastered"] == len(mastered)
    assert sum(row["skipped"] for row in whole.metrics()) > 0
    charts = kind_of(whole.config).display.charts(whole.config, {}, frozenset())
    assert "skipped" in [chart.key for chart in charts["Where the compute went"]]


def test_a_resumed_or_extended_run_skips_the_same(skipping, whole, tmp_path):
    with pytest.raises(RuntimeError):  # a crash, so that steps after the checkpoint are done again
        train(skipping(6), tmp_path / "run", on_event=interrupt_at("step", 5, RuntimeError))
    train(skipping(6), tmp_path / "run")
    freed = RunDir(shutil.copytree(tmp_path / "run", tmp_path / "freed"))
    run = train(skipping(7), tmp_path / "run")
    assert (untimed(run), list(run.rollouts())) == (untimed(whole), list(whole.rollouts()))
    assert weights(run.model_path) == weights(whole.model_path)

    free_last_checkpoint(freed)
    asked = [
        [row["problem_id"] for row in each.rollouts()] for each in (train(skipping(7), freed.path), whole)
    ]
    assert asked[0] == asked[1]


def test_a_score_with_no_right_answer_is_never_mastered(lucky, vary, tmp_path):
    def generous(completions, **_):
        return [1.0 + index / 100 for index in range(len(completions))]

    task = to_data(lucky)["tasks"][0] | {"verifiers": [generous]}
    data = to_data(vary(steps=1, groups={"skip_mastered": 0.5}, eval={"problems": 0})) | {"tasks": [task]}
    run = train(data, tmp_path)
    assert [row["mastered"] for row in run.metrics()] == [0]
    assert any("skips nothing" in event.data["message"] for event in current_events(run.path, "notice"))
