"""A larger `steps` extends a run, and whatever was made from its final model keeps those weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file

from rlcore import RunDir, UserError
from rlcore.config import to_data, validate
from rlcore.jobs.merge import merge
from rlcore.kinds.card import model_card
from rlcore.models.ancestry import portable_adapter, problems_trained_on
from rlcore.models.commits import at_commit, commits_of, pinned
from rlcore.models.hub import find_base
from rlcore.models.reward.source import find_reward_model
from rlcore.rundir import current_events, last_ready
from rlcore.rundir.checkpoints import free_last_checkpoint, kept_checkpoints, last_checkpoint
from tests.support.runs import begin, interrupt_at, train, untimed, weights

SMALL = {"eval": {"problems": 4, "every": 0}, "sampling": {"prompts_per_step": 2}}
WARM = SMALL | {"optimizer": {"warmup_steps": 7}, "algorithm": {"kl_weight": 0.01}}


def longer(config, steps):
    return config.model_copy(update={"steps": steps})


def notices(run):
    return " ".join(event.data["message"] for event in current_events(run.path, "notice"))


def batches(run):
    return [row["problem_id"] for row in run.rollouts() if not row["sample"]]


def tensors(folder):
    [file] = folder.glob("*.safetensors")
    return load_file(file)


def forget(run, *fields):
    """Make its ready events those of a release that did not record these."""
    for file in run.path.glob("attempts/*/events.jsonl"):
        events = list(map(json.loads, file.read_text().splitlines()))
        for event in (each for each in events if each["kind"] == "ready"):
            event["data"] = {key: value for key, value in event["data"].items() if key not in fields}
            event["data"]["commits"] = {}
        file.write_text("".join(json.dumps(event) + "\n" for event in events))


@pytest.fixture(scope="module")
def both(vary, tmp_path_factory):
    return [train(vary(steps=steps, **WARM), tmp_path_factory.mktemp("whole")) for steps in (5, 8)]


@pytest.fixture
def five(both, tmp_path):
    return RunDir(shutil.copytree(both[0].path, tmp_path / "run"))


@pytest.fixture
def eight(both):
    return both[1]


def assert_same(run, eight):
    assert (untimed(run), list(run.rollouts())) == (untimed(eight), list(eight.rollouts()))
    assert weights(run.model_path) == weights(eight.model_path)
    assert (run.finished, run.config, run.verdict()) == (True, eight.config, eight.verdict())


def test_five_steps_and_then_three_equal_eight_even_within_the_warm_up(five, eight):
    before = weights(five.model_path)
    assert_same(train(eight.config, five.path), eight)
    assert {step: weights(folder) for step, folder in five.snapshots().items()} == {
        5: before,
        8: weights(eight.model_path),
    }
    assert [event.step for event in kept_checkpoints(five.path)] == [8]
    assert "after 8 of 8 steps" in (five.model_path / "README.md").read_text()
    assert notices(five) == "The run is extended from 5 to 8 steps."
    with pytest.raises(UserError, match="has 8 steps, and a run can only be made longer"):
        train(longer(eight.config, 7), five.path)


def test_an_extension_that_is_cut_short_at_each_of_its_renames_loses_nothing(five, eight, monkeypatch):
    before, replace, done = weights(five.model_path), Path.replace, set()

    def die_after_each_once(draft, destination):
        moved = replace(draft, destination)
        if destination.name not in done:
            done.add(destination.name)
            raise SystemExit  # which, like a kill, records no ending
        return moved

    monkeypatch.setattr(Path, "replace", die_after_each_once)
    while not (five.finished and five.config.steps == 8):
        try:
            train(eight.config, five.path)
        except SystemExit:
            assert weights(five.snapshots()[5]) == before
            assert five.model_path.is_dir()
    assert len(done) == 7  # the snapshot and its two notes, the config, the checkpoint, the model, the card
    assert_same(five, eight)


def test_an_unfinished_run_is_extended_too(five, eight):
    with pytest.raises(KeyboardInterrupt):
        train(longer(eight.config, 7), five.path, on_event=interrupt_at("step", 6))
    assert (five.finished, list(five.snapshots()), five.verdict()["final"]) == (False, [5], False)
    assert_same(train(eight.config, five.path), eight)


def test_one_that_cannot_begin_leaves_the_run_finished(five, eight):
    def refuse(event):
        if event.data.get("activity") == "Loading the model":
            raise UserError("No room.")

    with pytest.raises(UserError, match="No room"):
        train(eight.config, five.path, on_event=refuse)
    assert (five.finished, five.config.steps, five.snapshots()) == (True, 5, {5: five.model_path})
    free_last_checkpoint(five)
    shutil.rmtree(five.model_path)
    with pytest.raises(UserError, match="neither its final model nor its last checkpoint"):
        train(eight.config, five.path)


@pytest.mark.parametrize("fate", ["freed", "damaged"])
def test_without_its_checkpoint_it_goes_on_from_the_weights_and_the_data(fate, five, eight):
    checkpoint = last_checkpoint(five.path, 5)
    free_last_checkpoint(five) if fate == "freed" else checkpoint.write_bytes(b"half")
    train(eight.config, five.path)
    assert batches(five) == batches(eight)
    # The first new step samples from the same weights, and has the same KL reference.
    assert untimed(five)[:6] == untimed(eight)[:6]
    assert weights(five.model_path) != weights(eight.model_path)
    assert "fresh optimizer" in notices(five)
    assert "extended after step 5, with a fresh optimizer" in model_card(five, 8)


def test_a_decay_is_stretched_and_a_large_checkpoint_is_not_kept(vary, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=3_000_000))
    config = vary(steps=2, optimizer={"learning_rate": 1e-3, "decay": "linear"}, **SMALL)
    run = train(config, tmp_path)
    assert not list(tmp_path.glob("attempts/*/checkpoint-*"))
    train(longer(config, 10), tmp_path)
    assert [row["learning_rate"] for row in run.metrics()][:4] == pytest.approx([1e-3, 5e-4, 8e-4, 7e-4])
    assert "stretched over the new length, so the learning rate goes from 0.0005 to 0.0008" in notices(run)


@pytest.mark.parametrize("kind", ["adapter", "reward_model", "merged_reward_model"])
def test_adapters_and_reward_models_extend_with_or_without_a_checkpoint(kind, vary, ranking, tmp_path):
    config = vary(steps=3, **SMALL) if kind == "adapter" else longer(ranking, 3)
    config = validate(to_data(config) | {"lora": {"rank": 0 if kind == "reward_model" else 4}})
    whole, exact = train(longer(config, 5), tmp_path / "whole"), train(config, tmp_path / "exact")
    fresh = RunDir(shutil.copytree(exact.path, tmp_path / "fresh"))
    free_last_checkpoint(fresh)
    for run in (exact, fresh):
        train(whole.config, run.path)
    assert untimed(exact) == untimed(whole)
    torch.testing.assert_close(tensors(exact.model_path), tensors(whole.model_path), atol=0, rtol=0)
    for metric in ("loss", "reward"):
        assert untimed(fresh)[3][metric] == pytest.approx(untimed(whole)[3][metric], abs=1e-5)


@pytest.mark.parametrize("released", [False, True])
def test_a_fork_and_its_adapter_keep_the_weights_that_they_began_from(
    released, five, eight, vary, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = vary(
        steps=2, model={"name": str(five.model_path)}, lora={"rank": 2}, checkpoint={"every": 1}, **SMALL
    )
    fork, before = begin(config, tmp_path / "fork"), weights(five.model_path)
    whole = train(config, tmp_path / "whole")
    adapter = shutil.copytree(whole.model_path, tmp_path / "adapter")
    for_peft, began = adapter, tensors(five.model_path)["model.norm.weight"].clone()

    def base_in_peft():
        return AutoPeftModelForCausalLM.from_pretrained(for_peft).get_base_model().model.norm.weight

    if released:
        forget(fork), forget(whole)
        shutil.rmtree(five.path / "finals", ignore_errors=True)
        settings = json.loads((adapter / "adapter_config.json").read_text())
        settings |= {"base_model_name_or_path": str(five.model_path), "revision": None}
        ((adapter := whole.model_path) / "adapter_config.json").write_text(json.dumps(settings))
        (for_peft / "adapter_config.json").write_text(json.dumps(portable_adapter(adapter)))  # a download
    assert base_in_peft().equal(began)
    train(eight.config, five.path)

    assert base_in_peft().equal(began)
    assert not tensors(five.model_path)["model.norm.weight"].equal(began)
    assert untimed(train(config, fork.path)) == untimed(whole)
    assert weights(find_base(adapter)) == weights(find_base(fork.model_path)) == before
    assert at_commit(config, last_ready(whole)).model.name == str(five.snapshots()[5])
    assert problems_trained_on(str(whole.model_path)) == {*batches(five)[:10], *batches(whole)}
    shutil.rmtree(five.snapshots()[5])
    with pytest.raises(UserError, match=r"needs its base model.*snapshot-5"):
        find_base(adapter)


def test_a_run_keeps_the_reward_model_that_it_began_with(ranker, rewarded_by, tmp_path):
    judge = RunDir(shutil.copytree(ranker.path, tmp_path / "judge"))
    verifier = {"name": "reward_model", "model": str(judge.path)}
    config = rewarded_by(verifier, steps=2, checkpoint={"every": 1}, **SMALL)
    run = begin(config, tmp_path / "run")
    train(longer(judge.config, 13), judge.path)
    assert train(config, run.path).finished
    with pinned(commits_of(run)):
        assert weights(find_reward_model(str(judge.path))) == weights(ranker.model_path)
    assert find_reward_model(str(judge.path)) == judge.model_path


def test_a_run_from_anothers_model_does_not_replay_its_batches(five, vary, tmp_path):
    def child(model, out, **changes):
        return train(vary(steps=2, model={"name": str(model)}, **SMALL | changes), tmp_path / out)

    fork = child(five.model_path, "fork", lora={"rank": 2})
    merge(fork.model_path, tmp_path / "merged", "float32", "", lambda *_: None)
    (shutil.copytree(five.model_path, tmp_path / "released") / "rollscope.json").unlink()
    runs = [fork, child(fork.model_path, "a"), child(tmp_path / "merged", "b")]
    assert len({tuple(batches(run)[:4]) for run in (five, *runs)}) == 4
    assert batches(child(tmp_path / "released", "c")) == batches(fork)  # the same weights, the same order
    assert len({tuple(row["problem_id"] for row in run.evals()) for run in (five, *runs)}) == 1
    assert "not replayed" in notices(fork)


def test_a_fork_that_began_in_its_parents_order_resumes_in_it(five, vary, tmp_path):
    # A model from elsewhere gets the order that a release gave to all.
    model = shutil.copytree(five.model_path, tmp_path / "model", ignore=shutil.ignore_patterns("R*", "roll*"))
    config = vary(steps=2, model={"name": str(model)}, checkpoint={"every": 1}, **SMALL)
    forget(fork := begin(config, tmp_path / "fork"), "data_order")
    shutil.copy(five.model_path / "README.md", model)
    assert batches(train(config, fork.path)) == batches(five)[:4]
