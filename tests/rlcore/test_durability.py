"""A run's directory under damage, a lack of room, a pause, and a process that comes back late."""

import resource
import shutil
from contextlib import suppress

import pytest

from rlcore import RunDir, UserError
from rlcore.config import to_data, validate
from rlcore.rundir import Cursor, current_events, read_events
from rlcore.rundir.checkpoints import kept_checkpoints
from rlcore.rundir.fencing import CLAIM, Superseded, ask_to_pause, take_over
from rlcore.rundir.recorder import claim_directory
from rlcore.stats.scores import best_step
from tests.support.runs import interrupt_at, train, untimed, weights


@pytest.fixture(scope="module")
def config(vary):
    return vary(steps=4, checkpoint={"every": 1, "snapshots": 1}, eval={"every": 2, "problems": 4})


@pytest.fixture(scope="module")
def alone(config, tmp_path_factory):
    return train(config, tmp_path_factory.mktemp("alone"))


def assert_same(run, alone):
    assert (untimed(run), list(run.evals())) == (untimed(alone), list(alone.evals()))
    assert weights(run.model_path) == weights(alone.model_path)


def kept(path):
    on_disk = sorted(int(file.stem.partition("-")[2]) for file in path.glob("attempts/*/checkpoint-*"))
    assert on_disk == [event.step for event in kept_checkpoints(path)]
    return on_disk


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def test_a_damaged_checkpoint_gives_way_to_the_one_before_but_never_to_starting_over(config, alone, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path, on_event=interrupt_at("step", 4))
    assert kept(tmp_path) == [2, 3]
    for step in (2, 3):
        flip_a_bit(tmp_path / f"attempts/1/checkpoint-{step}.pt")
    with pytest.raises(UserError, match="Every checkpoint is damaged"):
        train(config, tmp_path)
    assert len(untimed(RunDir(tmp_path))) == 4

    flip_a_bit(tmp_path / "attempts/1/checkpoint-2.pt")
    assert_same(train(config, tmp_path), alone)
    assert current_events(tmp_path, "ready")[-1].step == 2
    assert "step 3 is damaged" in current_events(tmp_path, "notice")[-1].data["message"]
    assert kept(tmp_path) == [config.steps]


def test_the_best_checkpoint_outlives_later_ones_and_the_run(vary, lucky, tmp_path):
    # Rewarding wrong answers makes the early steps the best.
    task = lucky.tasks[0].model_dump() | {"verifier": "auto", "verifiers": [{"name": "math", "weight": -1}]}
    config = vary(
        steps=6,
        tasks=[task],
        eval={"every": 1, "samples": 4, "problems": 20},
        checkpoint={"every": 1, "keep": 1, "keep_best": True, "snapshots": 0},
    )
    seen = {}
    train(config, tmp_path, on_event=lambda e: e.kind == "step" and seen.update({e.step: kept(tmp_path)}))
    best = best_step({event.step: event.data for event in current_events(tmp_path, "eval") if event.step})
    assert best < 5
    assert (seen[6], kept(tmp_path)) == ([best, 5], [best, 6])


@pytest.mark.parametrize("activity", ["Step 3: updating the model", "Saving a checkpoint of step 3"])
def test_a_lack_of_room_fails_the_run_clearly_and_spoils_nothing(activity, config, alone, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def run_short(event):
        if event.data.get("activity") == activity:
            room = (tmp_path / "attempts/1/rows.jsonl").stat().st_size + 100
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    try:
        with pytest.raises(UserError, match=r"largest size allowed.*resume the run"):
            train(config, tmp_path, on_event=run_short)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert current_events(tmp_path, "end")[-1].data["status"] == "failed"
    assert (kept(tmp_path), list(tmp_path.glob("attempts/1/drafts/*"))) == ([1, 2], [])
    assert_same(train(config, tmp_path), alone)


def test_a_pause_repeats_no_step_even_without_regular_checkpoints(vary, alone, tmp_path, monkeypatch):
    config = vary(steps=4, checkpoint={"every": 0}, eval={"every": 2, "problems": 4})
    monkeypatch.setenv(CLAIM, "1")
    take_over(tmp_path, 1)

    def pause(event):
        if event.data.get("activity") == "Step 2: sampling":
            ask_to_pause(tmp_path, 1)

    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path, on_event=pause)
    monkeypatch.setenv(CLAIM, "2")
    assert_same(train(config, tmp_path), alone)
    done = [(e.kind, e.step) for e, _ in read_events(tmp_path, Cursor()) if e.kind in ("step", "eval")]
    assert len(done) == len(set(done)) == 4 + 3


def test_token_detail_is_kept_for_the_same_whole_groups_each_time(vary, trained, tmp_path):
    thin, again = (
        list(
            train(
                vary(steps=3, sampling={"token_detail": 0.5}, eval={"every": 0}), tmp_path / name
            ).rollouts()
        )
        for name in "ab"
    )
    detail = dict.fromkeys(["prompt_ids", "token_ids", "logprobs", "trainer_logprobs", "entropies"])
    sampled = {(row["step"], row["group"]) for row in thin if row["token_ids"]}
    assert 2 <= len(sampled) <= 10
    whole = list(trained.rollouts())[: 3 * 24]
    assert thin == again == [row if (row["step"], row["group"]) in sampled else row | detail for row in whole]


@pytest.mark.parametrize(
    ("frozen_at", "successor_stops_at"),
    [
        (("start", None), ("step", 3)),
        (("progress", "Saving a checkpoint of step 2"), ("step", 3)),
        (("checkpoint", 2), ("step", 3)),  # it would next remove older checkpoints
        (("eval", 2), ("step", 4)),  # and here, snapshots
        (("progress", "Saving the model"), ("never", None)),
    ],
)
def test_a_process_that_comes_back_late_changes_nothing(
    frozen_at, successor_stops_at, config, alone, tmp_path, monkeypatch
):
    def contents():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return {path: (path.stat().st_ino, path.read_bytes()) for path in files}

    def freeze(event):
        if (event.kind, event.data.get("activity", event.step)) == frozen_at:
            take_over(tmp_path, 2)
            monkeypatch.setenv(CLAIM, "2")
            with suppress(KeyboardInterrupt):
                train(config, tmp_path, on_event=interrupt_at(*successor_stops_at))
            monkeypatch.setenv(CLAIM, "1")
            left.update(contents())

    left = {}
    monkeypatch.setenv(CLAIM, "1")
    with pytest.raises(Superseded):
        train(config, tmp_path, on_event=freeze)
    with pytest.raises(Superseded):  # nor can it begin anew
        train(config, tmp_path)
    assert contents() == left

    # It may have been frozen between seeing that it could append an event, and doing so.
    with (tmp_path / "attempts/1/events.jsonl").open("a") as events:
        events.write('{"kind": "end", "time": 0, "data": {"status": "finished", "reason": null}}\n')
    monkeypatch.setenv(CLAIM, "3")
    assert_same(train(config, tmp_path), alone)


def test_a_command_and_a_worker_keep_each_other_out(config, tmp_path):
    for first, second in [(None, 1), (1, None)]:
        with claim_directory(tmp_path, config, first), pytest.raises(UserError, match="Another process"):
            claim_directory(tmp_path, config, second).__enter__()


def test_a_run_does_not_resume_on_other_starting_weights(config, alone, tmp_path):
    model = shutil.copytree(config.model.name, tmp_path / "model")
    own = validate(to_data(config) | {"model": {"name": str(model), "device": "cpu"}})
    with pytest.raises(KeyboardInterrupt):
        train(own, tmp_path / "run", on_event=interrupt_at("step", 2))
    shutil.copy(alone.model_path / "model.safetensors", model)
    with pytest.raises(UserError, match=r"weights \(model.safetensors\) changed since this run began"):
        train(own, tmp_path / "run")
    shutil.copy(f"{config.model.name}/model.safetensors", model)
    assert_same(train(own, tmp_path / "run"), alone)
