"""Ctrl-C and SIGTERM at each moment of a run, and what else must never cost its work."""

import json
import signal

import pytest
import torch
import transformers

from rlcore import RunDir, UserError
from rlcore.rundir import current_events
from rlcore.rundir.checkpoints import kept_checkpoints
from rlcore.rundir.ending import STOPPED, ending_of
from rlcore.system import stopping
from tests.support.runs import train
from tests.support.system import rollscope_here


@pytest.fixture(scope="module")
def config(vary):
    return vary(steps=4, eval={"every": 2, "problems": 4})


@pytest.fixture(scope="module")
def alone(config, tmp_path_factory):
    return train(config, tmp_path_factory.mktemp("alone"))


def stopped(config, out, *activities):
    """The run after a Ctrl-C at each of these activities."""
    waiting = list(activities)

    def press(event):
        if waiting and event.kind == "progress" and event.data["activity"] == waiting[0]:
            del waiting[0]
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(config, out, on_event=press)
    assert (waiting, current_events(out, "end")[-1].data["status"]) == ([], "stopped")
    return RunDir(out)


def assert_same(run, alone):
    assert (list(run.rollouts()), list(run.evals())) == (list(alone.rollouts()), list(alone.evals()))
    assert (run.model_path / "model.safetensors").read_bytes() == (
        alone.model_path / "model.safetensors"
    ).read_bytes()
    assert run.snapshots()[4] == run.model_path
    assert not list(run.path.glob("attempts/*/snapshot-4"))


@pytest.mark.parametrize(
    ("activity", "saved"),
    [
        ("Step 2: sampling", 1),
        ("Step 2: grading", 1),
        ("Step 2: updating the model", 2),
        ("Saving a snapshot of step 2", 2),
        ("Evaluating after step 2", 2),
        ("Saving a checkpoint of step 4", 4),
        ("Evaluating after step 4", 4),
    ],
)
def test_ctrl_c_saves_a_checkpoint_and_a_model_and_resuming_repeats_nothing(
    config, alone, tmp_path, activity, saved
):
    run = stopped(config, tmp_path, activity)
    assert [event.step for event in kept_checkpoints(tmp_path)] == [saved] == [max(run.snapshots())]
    assert len(list(run.metrics())) == saved
    transformers.AutoModelForCausalLM.from_pretrained(run.snapshots()[saved])
    assert_same(train(config, tmp_path), alone)


def test_a_stop_saves_even_where_the_settings_save_nothing(vary, ranking, tmp_path):
    nothing = {"every": 0, "snapshots": 0}
    for name, config in {"policy": vary(checkpoint=nothing), "ranker": ranking}.items():
        run = stopped(config, tmp_path / name, "Step 2: updating the model")
        assert ([event.step for event in kept_checkpoints(run.path)], list(run.snapshots())) == ([2], [2])


def test_a_second_ctrl_c_ends_at_once(config, alone, tmp_path):
    stopped(config, tmp_path, "Step 3: sampling", "Saving a checkpoint of step 2")
    assert kept_checkpoints(tmp_path) == []
    assert_same(train(config, tmp_path), alone)


def test_a_second_sigterm_does_not():
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with stopping.held() as stop:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert (stop.asked, signal.signal(signal.SIGTERM, before)) == (True, signal.default_int_handler)


def test_an_interruption_that_torch_replaces_with_its_own_error_is_still_a_stop(config):
    class Interrupted:
        writes = 0

        def write(self, data):
            self.writes += 1
            if self.writes == 3:
                raise KeyboardInterrupt
            return len(data)

        def flush(self):
            pass

    with pytest.raises(RuntimeError) as replaced:
        torch.save({"weight": torch.zeros(1000)}, Interrupted())
    assert ending_of(replaced.value, config) == STOPPED


def test_the_clock_saves_checkpoints_between_the_usual_ones(vary, tmp_path):
    run = train(vary(steps=3, checkpoint={"minutes": 1e-9}, eval={"problems": 0}), tmp_path)
    assert [event.step for event in current_events(run.path, "checkpoint")] == [1, 2, 3]


def test_weights_that_are_not_finite_are_never_saved(vary, tmp_path):
    config = vary(steps=1, optimizer={"learning_rate": 1, "weight_decay": 1e300}, eval={"problems": 0})
    with pytest.raises(UserError, match="no longer finite"):
        train(config, tmp_path)
    assert (RunDir(tmp_path).finished, RunDir(tmp_path).snapshots(), kept_checkpoints(tmp_path)) == (
        False,
        {},
        [],
    )


DAMAGE = {
    "missing": lambda rows: rows.unlink(),
    "cut": lambda rows: rows.write_bytes(rows.read_bytes()[:200]),
    "changed": lambda rows: rows.write_bytes(rows.read_bytes().replace(b'"length":', b'"lenght":', 1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_rows_are_reported_at_the_start_and_do_not_cost_the_model(config, alone, tmp_path, damage):
    stopped(config, tmp_path, "Step 3: sampling")
    DAMAGE[damage](tmp_path / "attempts/1/rows.jsonl")
    events = []
    run = train(config, tmp_path, on_event=events.append)
    said = [
        event.data["message"]
        for event in events[: [e.kind for e in events].index("ready")]
        if event.kind == "notice"
    ]
    assert any("rows.jsonl are damaged or missing" in message for message in said)
    assert run.finished
    assert (run.model_path / "model.safetensors").read_bytes() == (
        alone.model_path / "model.safetensors"
    ).read_bytes()


def test_a_missing_step_is_reported(config, tmp_path):
    stopped(config, tmp_path, "Step 4: sampling")
    file = tmp_path / "attempts/1/events.jsonl"
    lines = [(line, json.loads(line)) for line in file.read_text().splitlines(keepends=True)]
    file.write_text("".join(line for line, event in lines if (event["kind"], event["step"]) != ("step", 2)))
    assert "lacks step 2" in rollscope_here("export", tmp_path, "metrics").stderr
    train(config, tmp_path)
    assert any("lacks step 2" in event.data["message"] for event in current_events(tmp_path, "notice"))
