"""Whole runs on several ranks: through our launcher, and through torchrun on two nodes."""

import shutil
import signal
import socket

import psutil
import pytest
import torch
from safetensors.torch import load_file

from rlcore import RunDir, UserError
from rlcore.config import to_data, to_toml, validate
from rlcore.rundir import current_events
from rlcore.rundir.checkpoints import free_last_checkpoint, last_checkpoint
from tests.support import wrappers
from tests.support.runs import interrupt_at, train
from tests.support.system import wait_for

pytestmark = pytest.mark.slow
TWO = {"hardware": {"cpu_processes": 2}}


def assert_same(run, expected):
    assert [row["token_ids"] for row in run.rollouts()] == [row["token_ids"] for row in expected.rollouts()]
    assert run.verdict() == expected.verdict()
    assert max(row["logprob_gap"] for row in run.metrics()) < 1e-4
    [weights], [expected_weights] = (
        map(load_file, r.model_path.glob("*.safetensors")) for r in (run, expected)
    )
    torch.testing.assert_close(weights, expected_weights, atol=2e-4, rtol=0)


def test_two_ranks_sample_within_the_same_nucleus_and_skip_the_same(lucky, vary, tmp_path):
    settings = {
        "steps": 5,
        "tasks": [to_data(lucky)["tasks"][0] | {"count": 8}],
        "sampling": {"group_size": 2, "top_p": 0.9, "top_k": 2},
        "groups": {"skip_mastered": 0.9},
        "algorithm": {"kl_weight": 0.1},
        "optimizer": {"learning_rate": 1e-5},
        "eval": {"problems": 4},
    }
    one, two = train(vary(**settings), tmp_path / "one"), train(vary(**settings, **TWO), tmp_path / "two")
    assert_same(two, one)
    assert [row["skipped"] for row in two.metrics()] == [row["skipped"] for row in one.metrics()] != [0] * 5


def events(path, kind):
    return current_events(path, kind) if path.exists() else []


def ranks_of(process):
    children = psutil.Process(process.pid).children(recursive=True)
    found = {child.environ().get("RANK"): child for child in reversed(children)}
    return found["0"], found["1"]


def gone(processes):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)


def on_two_nodes(start, config, out):
    (file := out.with_suffix(".toml")).write_text(to_toml(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return [
        start(
            *["torch.distributed.run", "--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1"],
            *[f"--master-port={port}", "-m", "rollscope", "train", file, "--out", out],
        )
        for node in range(2)
    ]


def test_a_run_resumes_at_another_rank_count_and_after_a_rank_dies(
    vary, trained, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(site := tmp_path_factory.mktemp("site")))
    (site / "sitecustomize.py").write_text(SLOW_OVER_AN_ERROR)
    often, heard = {"checkpoint": {"every": 2}}, []

    def kill_a_rank(event):
        heard.append(event)
        if (event.kind, event.step) == ("checkpoint", 4):
            heard.append(ranks := ranks_of(psutil.Process()))
            ranks[1].kill()

    with pytest.raises(KeyboardInterrupt):
        train(vary(**often), tmp_path, on_event=interrupt_at("step", 3))
    with pytest.raises((UserError, KeyboardInterrupt), match="died or stopped answering"):
        train(vary(**often, **TWO), tmp_path, on_event=kill_a_rank)
    wait_for(lambda: gone(next(each for each in heard if isinstance(each, tuple))))
    assert (heard[-1].kind, heard[-1].data["status"]) == ("end", "failed")
    assert len(list(tmp_path.glob("attempts/2/checkpoint-*/*.distcp"))) >= 2

    run = train(vary(**often), tmp_path)
    readies = [event for event in heard if getattr(event, "kind", "") == "ready"]
    assert [(ready.step, ready.data["ranks"]) for ready in readies] == [(2, 2)]
    assert events(tmp_path, "ready")[-1].step >= 4
    assert_same(run, trained)
    assert [path.name for path in tmp_path.glob("attempts/*/checkpoint-*")] == ["checkpoint-10.pt"]


def test_two_ranks_extend_a_run_from_its_weights_and_then_from_their_checkpoint(vary, trained, tmp_path):
    runs = [RunDir(shutil.copytree(trained.path, tmp_path / name)) for name in ("two", "one")]
    for run, ranks in zip(runs, (TWO, {}), strict=True):
        free_last_checkpoint(run)
        for steps in (11, 12):
            train(vary(steps=steps, **ranks), run.path)
    assert last_checkpoint(runs[0].path, 12).is_dir()
    assert_same(*runs)


def test_two_nodes_complete_a_lora_run(start, vary, tmp_path):
    config = vary(lora={"rank": 4}, algorithm={"kl_weight": 0.01}, checkpoint={"every": 4})
    nodes = on_two_nodes(start, config, tmp_path / "run")
    assert [node.wait() for node in nodes] == [0, 0], [node.output() for node in nodes]
    assert ["Verdict" in node.output() for node in nodes] == [True, False]
    assert_same(RunDir(tmp_path / "run"), train(config, tmp_path / "alone"))


def test_a_silent_node_ends_the_other(start, vary, tmp_path):
    """As when its machine loses power: no connection is closed. The watch allows it 30 seconds."""
    nodes = on_two_nodes(start, vary(steps=100_000), tmp_path / "run")
    wait_for(lambda: events(tmp_path / "run", "step"), 120)
    [rank] = psutil.Process(nodes[1].pid).children()
    rank.send_signal(signal.SIGSTOP)
    assert nodes[0].wait() == 1
    [end] = events(tmp_path / "run", "end")
    assert end.data["status"] == "failed"
    assert "died or stopped answering" in end.data["reason"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_ranks_go_with_the_command_that_started_them(how, start, vary, tmp_path):
    (tmp_path / "run.toml").write_text(to_toml(vary(steps=100_000, **TWO)))
    command = start("rollscope", "train", tmp_path / "run.toml", "--out", tmp_path / "run", "--force")
    wait_for(lambda: events(tmp_path / "run", "step"), 120)
    children = psutil.Process(command.pid).children(recursive=True)
    command.send_signal(how)
    command.wait()
    wait_for(lambda: gone(children))
    assert [end.data["status"] for end in events(tmp_path / "run", "end")] == ["stopped"]
    assert "Traceback" not in command.output()
    if how == signal.SIGTERM:
        last, saved = (events(tmp_path / "run", kind)[-1].step for kind in ("step", "checkpoint"))
        assert last == saved == max(RunDir(tmp_path / "run").snapshots())


def test_when_a_rank_runs_out_of_memory_all_start_again_with_less(vary, trained, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SHORT_OF_MEMORY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run = train(vary(**TWO), tmp_path / "run")
    first, *_, last = events(run.path, "end")
    assert first.data["reason"].startswith("Rank 1: Memory ran out")
    assert last.data["status"] == "finished"
    assert events(run.path, "ready")[-1].data["micro_batch_tokens"] <= first.data["micro_batch_tokens"] < 100
    assert_same(run, trained)


# Rank 0 is still busy with the error that another's death caused when torchrun's signal reaches it.
SLOW_OVER_AN_ERROR = """
import os, time, traceback
if os.environ.get("RANK") == "0":
    describe = traceback.format_exception
    traceback.format_exception = lambda *given, **named: time.sleep(1) or describe(*given, **named)
"""

# Rank 1 has room for a training pass over one problem's completions, and not over two problems'.
SHORT_OF_MEMORY = """
import os
if os.environ.get("RANK") == "1":
    import torch
    def watch(module, arguments, output):
        if type(module).__name__ == "LlamaMLP" and torch.is_grad_enabled() and output.shape[1] > 48:
            torch.empty(2**60, dtype=torch.uint8)
    torch.nn.modules.module.register_module_forward_hook(watch)
"""


def test_a_vision_wrapper_trains_on_two_ranks_as_on_one(vary, tmp_path):
    settings = {
        "steps": 2,
        "model": {"name": str(wrappers.save(tmp_path / "base", "gemma4"))},
        "sampling": {"prompts_per_step": 2, "group_size": 2, "max_tokens": 4},
        # A random model earns no reward, so the gradient is the entropy's.
        "groups": {"drop_tied": False},
        "algorithm": {"entropy_bonus": 0.1},
        "optimizer": {"learning_rate": 1e-4},
        "eval": {"problems": 2},
    }
    alone = train(vary(**settings), tmp_path / "one")
    assert min(row["grad_norm"] for row in alone.metrics()) > 0
    assert_same(train(vary(**settings, **TWO), tmp_path / "two"), alone)


def test_a_sharded_teacher_teaches_as_a_whole_one_does(distilling, distilled, tmp_path):
    run = train(validate(to_data(distilling) | TWO), tmp_path)
    assert [row["token_ids"] for row in run.rollouts()] == [row["token_ids"] for row in distilled.rollouts()]
    own, whole = ([row["teacher_kl"] for row in each.metrics()] for each in (run, distilled))
    assert own == pytest.approx(whole, abs=1e-3)
