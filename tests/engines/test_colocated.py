"""Real vLLM in the trainer's process."""

import os
import random
from dataclasses import replace
from importlib.metadata import version

import pytest
import torch

from rlcore.engines.probe import probe_engine
from rlcore.engines.vllm import process
from rlcore.errors import UserError
from rlcore.types import Request
from tests import tiny
from tests.engines.rigs import LONG, PROMPTS, open_rig

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm")]


def probe(rig, exact=True):
    return probe_engine(rig.engine, rig.trainer, PROMPTS, exact, trains=True, longest=200)


def test_the_probe_catches_vllms_default_logprobs(folder, monkeypatch):
    monkeypatch.setattr(process, "LOGPROBS_MODE", "raw_logprobs")
    with open_rig("colocated", folder) as rig, pytest.raises(UserError, match="reports raw log-probs"):
        probe(rig)


@pytest.mark.parametrize(
    ("skipped", "named"),
    [("collective_rpc", "samples from stale weights"), ("reset_prefix_cache", "stale prefix cache")],
)
def test_the_probe_catches_a_skipped_push_or_reset(skipped, named, folder, monkeypatch):
    with open_rig("colocated", folder) as rig:
        monkeypatch.setattr(rig.engine._vllm, skipped, lambda *args, **kwargs: True)
        with pytest.raises(UserError, match=named):
            probe(rig)


def test_it_leaves_the_process_as_it_was_and_never_caps_a_completion_silently(folder):
    def state():
        drawn = (random.getstate(), torch.get_rng_state().tolist())
        return (
            *drawn,
            torch.set_num_threads,
            os.environ.get("LD_PRELOAD"),
            os.environ.get("LOCAL_WORLD_SIZE"),
        )

    before = state()
    with open_rig("colocated", folder, longest=154) as rig:
        assert state() == before
        assert len(rig.sample(Request(LONG, 1, 0.0, 4))[0][0].token_ids) == 4
        with pytest.raises(UserError, match="cut a completion at 4 of 5 tokens"):
            rig.sample(Request(LONG, 1, 0.0, 5))


def test_a_model_that_vllm_lacks_is_sent_to_the_native_engine(tmp_path):
    model = tiny.save(tmp_path, tiny.model("bloom"))
    config = model / "config.json"
    config.write_text(config.read_text().replace("BloomForCausalLM", "UnheardOfForCausalLM"))
    with (
        pytest.raises(UserError, match=r"UnheardOf.*Set engine\.kind to native"),
        open_rig("colocated", model),
    ):
        pass


def test_it_is_never_sent_weights_with_its_cache_awake_nor_shut_down_asleep(folder, monkeypatch):
    """vLLM's CPU build cannot sleep, so what it would be told on a GPU is noted instead."""
    calls = []

    def note(owner, name, then=lambda *args, **kwargs: None):
        def noted(*args, **kwargs):
            calls.append(" ".join([name, *(args[0] if name == "wake_up" and args else ())]))
            return then(*args, **kwargs)

        monkeypatch.setattr(owner, name, noted)

    with open_rig("colocated", folder) as rig:
        vllm = rig.engine._vllm
        rig.engine._setup = replace(rig.setup, device=torch.device("cuda"))
        note(vllm, "sleep")
        note(vllm, "wake_up")
        note(vllm, "collective_rpc", vllm.collective_rpc)
        note(vllm.engine_core, "shutdown", vllm.engine_core.shutdown)
        rig.engine.weights_updated(1)
        assert calls == ["sleep", "wake_up weights", "collective_rpc", "wake_up kv_cache"]
        rig.engine.sleep()
    assert calls[4:7] == ["sleep", "wake_up", "shutdown"]


@pytest.mark.cuda
@pytest.mark.parametrize("rank", [0, 4])
def test_on_a_gpu_it_gives_its_memory_back_and_wakes_up_to_date(rank, folder):
    if "cpu" in version("vllm"):
        pytest.skip("this is vLLM's CPU build")
    with open_rig("colocated", folder, rank=rank, device="cuda") as rig:
        free, total = torch.cuda.mem_get_info()
        rig.engine.sleep()
        assert torch.cuda.mem_get_info()[0] - free > total / 4
        rig.engine.weights_updated(1)
        assert probe(rig, exact=False)["gap_after_push"] < 0.1
        rig.engine.sleep()  # as when a run is stopped in an update
    assert torch.ones(2, device="cuda").sum() == 2
