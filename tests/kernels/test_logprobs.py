"""The fused kernel gives the plain log-probs, entropies and gradients."""

from dataclasses import asdict, replace

import pytest
import torch

from rlcore.models import policy as policy_module
from rlcore.models.fast_paths import with_fast_paths
from rlcore.models.network import FUSED_LOGPROBS
from rlcore.models.nucleus import cutoffs
from rlcore.types import ALL_TOKENS, Nucleus
from tests import tiny

pytestmark = pytest.mark.triton
PAIRS = [((3, 4, 5), (6, 7, 399)), ((3, 4, 5), (0,)), ((3, 10), (11, 12, 300, 13))]


@pytest.mark.parametrize(
    ("entropy_grad", "nucleus"), [(False, ALL_TOKENS), (True, ALL_TOKENS), (True, Nucleus(0.9, 200))]
)
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "granite"])
def test_the_fused_path_is_taken_and_gives_the_plain_numbers(
    architecture, entropy_grad, nucleus, device, monkeypatch
):
    monkeypatch.setattr("rlcore.models.fused_logprobs.BLOCK", 128)
    monkeypatch.setattr(policy_module, "_FUSED_CHUNK_BYTES", 3 * 4 * tiny.VOCABULARY)
    plain, results = tiny.policy(architecture), []
    plain.model.to(device)
    fused = with_fast_paths(plain, tiny.config(sampling=asdict(nucleus)))
    assert fused.fast_paths[FUSED_LOGPROBS] is None
    for policy in (plain, fused):
        logprobs, entropies = policy.logprobs(tiny.examples(PAIRS), 0.7, nucleus, entropy_grad=entropy_grad)
        weights = torch.linspace(-1, 2, len(logprobs), device=device)
        loss = (weights * logprobs + weights.flip(0) * entropies).sum()
        results.append([logprobs, entropies, *torch.autograd.grad(loss, list(policy.model.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_kernel_finds_the_plain_cutoffs_among_ties_and_forbidden_tokens(dtype, device):
    from rlcore.models.fused_logprobs import fused_cutoffs

    rows = [(0.7, 0.9, 0), (1.5, 0.5, 0), (1, 1, 7), (1, 0.8, 40), (1, 1e-9, 0), (1, 0.6, 9000), (1, 1, 0)]
    logits = 3 * torch.randn(len(rows) + 2, 5000, generator=torch.Generator().manual_seed(0))
    logits[:, ::3], logits[-1, 5] = -torch.inf, torch.nan
    logits = logits.to(device, dtype)
    settings = torch.tensor([*rows, (0, 0.5, 3), (1, 0.5, 3)], device=device).T.contiguous()
    *found, greedy, _ = fused_cutoffs(logits, *settings)[:, 0].tolist()  # the search ends in spite of NaN
    expected = [cutoffs(logits[[i]].float(), t, Nucleus(p, k)).item() for i, (t, p, k) in enumerate(rows)]
    assert (found, greedy) == (expected, -torch.inf)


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
