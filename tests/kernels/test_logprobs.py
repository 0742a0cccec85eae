"""The fused kernel gives the plain log-probs, entropies and gradients."""

from dataclasses import replace

import pytest
import torch

from rlcore.models import policy as policy_module
from rlcore.models.fast_paths import with_fast_paths
from rlcore.models.network import FUSED_LOGPROBS
from tests import tiny

pytestmark = pytest.mark.triton
PAIRS = [((3, 4, 5), (6, 7, 399)), ((3, 4, 5), (0,)), ((3, 10), (11, 12, 300, 13))]


@pytest.mark.parametrize("entropy_grad", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "granite"])
def test_the_fused_path_is_taken_and_gives_the_plain_numbers(architecture, entropy_grad, device, monkeypatch):
    monkeypatch.setattr("rlcore.models.fused_logprobs.BLOCK", 128)
    monkeypatch.setattr(policy_module, "_FUSED_CHUNK_BYTES", 3 * 4 * tiny.VOCABULARY)
    plain, results = tiny.policy(architecture), []
    plain.model.to(device)
    fused = with_fast_paths(plain, tiny.config())
    assert fused.fast_paths[FUSED_LOGPROBS] is None
    for policy in (plain, fused):
        logprobs, entropies = policy.logprobs(tiny.examples(PAIRS), 0.7, entropy_grad=entropy_grad)
        weights = torch.linspace(-1, 2, len(logprobs), device=device)
        loss = (weights * logprobs + weights.flip(0) * entropies).sum()
        results.append([logprobs, entropies, *torch.autograd.grad(loss, list(policy.model.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_forbidden_tokens_count_for_nothing_and_a_diverged_model_shows(device):
    policy = replace(tiny.policy(), fast_paths={FUSED_LOGPROBS: None})
    policy.model.lm_head = torch.nn.Identity()
    policy.model.to(device)
    logits = torch.full((2, 5000), -torch.inf, device=device)
    logits[:, 4500:4502] = torch.tensor([0.0, 1.0])
    logits[1, 7] = torch.nan
    logprobs, entropies = policy.score(logits.requires_grad_(), [0, 1], [4501, 4501], 0.5, entropy_grad=True)
    assert logprobs[0].item() == pytest.approx(-0.127, abs=1e-3)
    assert entropies[0].item() == pytest.approx(0.365, abs=1e-3)
    assert logprobs[1].isnan()
    assert torch.autograd.grad(logprobs[0] + entropies[0], logits)[0][0].isfinite().all()
