"""The tuned linear layers against PyTorch's own."""

from copy import deepcopy

import pytest
import torch

from rlcore.engines.native.engine import NativeEngine
from rlcore.models import linear
from rlcore.models.linear import FewRowsLinear, Linear, packed_weights, tune_linear_layers
from rlcore.types import Request
from tests import tiny


@pytest.fixture(params=["llama", "qwen2"])  # which has biases
def policies(request, monkeypatch):
    monkeypatch.setattr(linear, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD"})
    monkeypatch.setattr(linear, "_WIDE", "")
    plain = tiny.policy(request.param)
    for name, parameter in plain.model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_()
    fast = deepcopy(plain)
    tune_linear_layers(fast.model)
    if not any(isinstance(layer, Linear) for layer in fast.model.modules()):
        pytest.skip("this is not an x86 CPU")
    return plain, fast


@pytest.mark.parametrize("frozen", [False, True])
def test_logprobs_and_gradients_are_the_plain_ones(frozen, policies):
    pairs, results = [((3, 4, 5), (6, 7, 8)), ((3, 4, 5), (9,)), ((3, 10), (11, 12))], []
    for policy in policies:
        policy.model.model.layers[1].requires_grad_(not frozen)
        logprobs, _ = policy.logprobs(tiny.examples(pairs), 0.7)
        (logprobs * torch.arange(-2, 4)).sum().backward()
        results.append([logprobs, *(parameter.grad for parameter in policy.model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_packed_weights_sample_the_same_and_are_never_stale(policies, tokenizer):
    requests = [Request((3, 4, 5), 8, 0.9, 12), Request((3, 6), 8, 0.9, 12, seed=1)]
    engines = [NativeEngine(policy, tokenizer, frozenset({tiny.EOS})) for policy in policies]
    for _ in range(2):
        plain, fast = ([each for _, group in e.generate(requests) for each in group] for e in engines)
        assert [each.token_ids for each in fast] == [each.token_ids for each in plain]
        for ours, theirs in zip(fast, plain, strict=True):
            assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
        for policy in policies:
            policy.model.model.layers[0].mlp.down_proj.weight.data.mul_(-1)


def test_packing_keeps_to_its_room_and_leaves_bfloat16_alone(policies, monkeypatch):
    model = policies[1].model
    layers = [layer for layer in model.modules() if isinstance(layer, Linear)]
    monkeypatch.setattr(linear, "_MOST_PACKED_BYTES", layers[0].weight.nbytes)
    with packed_weights(model):
        assert [layer for layer in layers if layer.packed is not None] == layers[:1]
        with torch.autocast("cpu", torch.bfloat16):
            assert layers[0](torch.ones(2, 32)).dtype == torch.bfloat16
    assert layers[0].packed is None


@pytest.mark.parametrize("name", ["Intel Xeon Platinum 8375C", "AMD EPYC 9R14"])
def test_only_amd_cpus_go_through_onednn(name, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    tune_linear_layers(layer := torch.nn.Linear(256, 256))
    assert isinstance(layer, Linear) == name.startswith("AMD")
    assert isinstance(layer, FewRowsLinear) == name.startswith("Intel")


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("rows", [(1,), (1, 4), (2, 9), (48,), (49,)])
def test_few_rows_give_the_plain_product_and_only_a_sampler_rounds_otherwise(rows, bias):
    layer, states = FewRowsLinear(300, 70, bias), torch.randn(*rows, 300)
    plain = torch.nn.functional.linear(states, layer.weight, layer.bias).detach()
    with torch.inference_mode():
        torch.testing.assert_close(layer(states), plain, check_stride=True)
    with torch.no_grad():
        assert torch.equal(layer(states), plain)
