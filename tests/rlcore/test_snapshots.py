"""The weights that a run keeps along the way."""

import errno
import os

import pytest
from transformers import AutoTokenizer

from rlcore import RunDir, UserError
from rlcore.rundir import pin_snapshot
from rlcore.stats.scores import best_step
from tests.support.runs import interrupt_at, train, untimed, weights


def on_disk(run):
    return sorted(str(path.relative_to(run.path / "attempts")) for path in run.path.glob("attempts/*/snap*"))


def test_a_run_keeps_its_tokenizer_its_evaluated_steps_and_its_final_model(trained, tokenizer):
    assert trained.snapshots() == {5: trained.path / "attempts/1/snapshot-5", 10: trained.model_path}
    assert weights(trained.snapshots()[5]) != weights(trained.model_path)
    assert AutoTokenizer.from_pretrained(trained.tokenizer_path).get_vocab() == tokenizer.get_vocab()


def test_a_set_is_judged_against_its_own_first_evaluation(rival):
    first, *_, last = rival.sets()
    assert first["verdict"] is None
    verdict = last["verdict"]
    assert (verdict["n"], verdict["before"], verdict["after"]) == pytest.approx(
        (12, first["accuracy"], last["accuracy"])
    )


def test_the_best_snapshot_outlives_later_ones(vary, lucky, tmp_path):
    # Rewarding wrong answers makes the early steps the best.
    task = lucky.tasks[0].model_dump() | {"verifier": "auto", "verifiers": [{"name": "math", "weight": -1}]}
    config = vary(
        steps=6, tasks=[task], eval={"every": 1, "samples": 4, "problems": 20}, checkpoint={"snapshots": 1}
    )
    scores = {}
    run = train(config, tmp_path, on_event=lambda e: e.kind == "eval" and scores.update({e.step: e.data}))
    best = best_step({step: data for step, data in scores.items() if step})
    assert best < 5
    assert scores[best]["accuracy"] == max(scores[step]["accuracy"] for step in range(1, 7))
    assert list(run.snapshots()) == [best, 5, 6]
    assert on_disk(run) == [f"1/snapshot-{best}", "1/snapshot-5"]


def test_resuming_removes_superseded_snapshots_but_never_a_pinned_one(vary, tmp_path):
    def config(snapshots):
        return vary(
            steps=6, eval={"every": 1, "problems": 4}, checkpoint={"every": 3, "snapshots": snapshots}
        )

    with pytest.raises(KeyboardInterrupt):
        train(config(3), tmp_path / "run", on_event=interrupt_at("eval", 5))
    run = RunDir(tmp_path / "run")
    pinned = pin_snapshot(run.path, 4)
    with pytest.raises(UserError, match=r"step 9 are not kept.*3, 4, 5\."):
        pin_snapshot(run.path, 9)
    with pytest.raises(KeyboardInterrupt):
        train(config(3), run.path, on_event=interrupt_at("step", 4))
    assert max(run.snapshots()) == 3
    assert "1/snapshot-5" not in on_disk(run)

    train(config(2), run.path)
    assert run.snapshots()[4] == run.path / "attempts/3/snapshot-4"
    assert weights(pinned) == weights(run.snapshots()[4])

    alone = train(config(0), tmp_path / "alone")
    assert (list(alone.snapshots()), on_disk(alone)) == ([6], [])
    assert (untimed(run), weights(run.model_path)) == (untimed(alone), weights(alone.model_path))


def test_a_full_disk_costs_the_snapshot_and_not_the_run(vary, tmp_path):
    events = []

    def fill_the_disk(event):
        events.append(event)
        if event.data.get("activity") == "Saving a snapshot of step 1":
            (draft := tmp_path / "attempts/1/drafts/snapshot-1").mkdir()
            (draft / "config.json").symlink_to("/dev/full")

    if not os.access("/dev/full", os.W_OK):
        pytest.skip(f"no device that answers {errno.errorcode[errno.ENOSPC]}")
    run = train(vary(steps=2, eval={"every": 1, "problems": 2}), tmp_path, on_event=fill_the_disk)
    assert (run.finished, list(run.snapshots()), on_disk(run)) == (True, [2], [])
    assert any("lack of room" in event.data.get("message", "") for event in events)
