"""Two ranks against one process, on the same rollouts."""

import json

import pytest
import torch

from rlcore.config import to_data
from rlcore.distributed.world import World
from tests import tiny
from tests.distributed.ranks import learn

pytestmark = pytest.mark.slow
MASKED = {"mask_truncated": True}
CASES = {
    "full": ("llama", {}),
    "tied embeddings, small micro-batches": ("gpt2", {"optimizer": {"micro_batch_tokens": 1}}),
    "unshared, checkpointed": ("bloom", {"optimizer": {"gradient_checkpointing": "on"}}),
    "a reference, several updates": (
        "qwen3",
        {"algorithm": {**MASKED, "preset": "grpo", "kl_weight": 0.1, "epochs": 2, "updates_per_batch": 2}},
    ),
    "LoRA": (
        "llama",
        {
            "lora": {"rank": 3},
            "algorithm": {**MASKED, "kl_weight": 0.1},
            "optimizer": {"gradient_checkpointing": "on", "learning_rate": 1e-3},
        },
    ),
    "bfloat16": ("llama", {"model": {"dtype": "bfloat16"}, "algorithm": {**MASKED, "importance_cap": 0}}),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda(2))])
def test_two_ranks_make_the_update_of_one(device, start, tmp_path):
    cases = {}
    for name, (architecture, tables) in CASES.items():
        model = {
            "name": str(tiny.save(tmp_path / name, tiny.model(architecture))),
            "device": device,
            "dtype": "float32",
        }
        shared = {"algorithm": MASKED, "sampling": {"max_tokens": 8}}
        cases[name] = to_data(tiny.config(**shared | tables | {"model": model | tables.get("model", {})}))
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    torchrun = start(
        *["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"],
        *["-m", "tests.distributed.ranks", tmp_path / "cases.json", tmp_path / "results.pt"],
    )
    assert torchrun.wait() == 0, torchrun.output()

    for name, (updates, gradients, held) in torch.load(tmp_path / "results.pt", weights_only=False).items():
        expected_updates, expected_gradients, whole = learn(World(), cases[name])
        tolerance = 0.1 if name == "bfloat16" else 1e-4
        assert held < 0.6 * whole, name
        assert len(gradients) >= 3, name
        for gradient, expected in zip(gradients, expected_gradients, strict=True):
            assert (gradient - expected).norm() < tolerance * expected.norm(), name
        for update, expected in zip(updates, expected_updates, strict=True):
            assert update.losses == pytest.approx(expected.losses, abs=tolerance), name
            assert update.grad_norms == pytest.approx(expected.grad_norms, rel=tolerance), name
            assert update.kl_sum == pytest.approx(expected.kl_sum, abs=tolerance), name
            assert (update.tokens, update.logprobs.keys()) == (expected.tokens, expected.logprobs.keys()), (
                name
            )
