"""What runs write is what records.py declares, and what releases wrote is brought to the same shapes."""

import pytest
from pydantic import TypeAdapter

from rlcore import RunDir
from rlcore.rundir import Cursor, last_ready, read_events, read_rows, records, upgrade
from rlcore.rundir.ending import LOST_RANK, Ending
from tests.support.released import STORED
from tests.support.runs import train

COMMON = {
    "progress": records.ProgressReport,
    "notice": records.Notice,
    "ready": records.Ready,
    "checkpoint": records.Checkpoint,
    "eval": records.Evaluation,
    "set": records.Evaluation,
}


def require(shape, value):
    TypeAdapter(shape).validate_python(value, extra="forbid")


def kinds_checked(run, step, rows):
    events = [event for event, _ in read_events(run.path, Cursor())]
    shapes = COMMON | {"step": step}
    for event in events:
        if event.kind in shapes:
            require(shapes[event.kind], event.data)
        if event.rows:
            require(list[rows[event.kind]], read_rows(run.path, event))
    return {event.kind for event in events}


def test_a_grpo_run_writes_the_declared_fields_and_no_others(rewarded_by, tmp_path):
    sets = [{"source": "arithmetic_chain", "problems": 2}]
    config = rewarded_by("math", "exact", steps=2, eval={"problems": 4, "sets": sets})
    rows = {"step": records.RolloutRow, "eval": records.AnswerRow, "set": records.AnswerRow}
    kinds = kinds_checked(train(config, tmp_path), records.PolicyStep, rows)
    assert kinds >= {"ready", "step", "eval", "set", "checkpoint"}


def test_so_does_a_reward_model_run(ranking, tmp_path):
    run = train(ranking.model_copy(update={"steps": 2}), tmp_path)
    assert kinds_checked(run, records.PairStep, {"eval": records.PairRow}) >= {"ready", "step", "eval"}


@pytest.mark.parametrize("manifest", sorted(STORED.rglob("run.json")), ids=lambda path: path.parent.name)
def test_a_stored_runs_setup_and_checkpoints_have_todays_shapes(manifest):
    run = RunDir(manifest.parent)
    ready = last_ready(run)
    require(records.Ready, {key: value for key, value in ready.items() if key != "model_digest"})
    assert list(ready["tasks"]) == run.config.task_labels
    checkpoints = [event.data for event, _ in read_events(run.path, Cursor()) if event.kind == "checkpoint"]
    assert checkpoints
    require(list[records.Checkpoint], checkpoints)


@pytest.mark.parametrize(
    "ending",
    [
        Ending("finished"),
        Ending("interrupted"),
        Ending("alert", "Stopped on a severe alert."),
        Ending("user_error", "No such file."),
        Ending("micro_batch", "Memory ran out.", micro_batch_tokens=8),
        Ending("crash", "Training crashed.", "Traceback"),
        LOST_RANK,
    ],
    ids=lambda ending: ending.code,
)
def test_an_ending_that_was_stored_without_its_code_gets_it_back(ending):
    stored = {key: value for key, value in ending.data.items() if key != "code"}
    assert upgrade.end(stored) == ending.data
    assert Ending.recorded(stored) == ending


def test_a_code_counts_whatever_the_reason_says():
    assert Ending.recorded(Ending("user_error", LOST_RANK.reason).data).code == "user_error"
