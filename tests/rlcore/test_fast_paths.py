"""The update's fast paths give the plain numbers, and one that does not is left out.

Without a GPU, attention written out in full stands in for PyTorch's flash kernel.
"""

from dataclasses import replace

import pytest
import torch

from rlcore.engines.native.opening import fastest_decoder
from rlcore.models import flash
from rlcore.models.fast_paths import with_fast_paths
from rlcore.models.network import COMPILED, FLASH, FUSED_LOGPROBS, Checkpointing, compile_layers
from rlcore.models.tree import PrefixTree
from tests import tiny

STEM = tuple(range(3, 20))
PAIRS = [
    (STEM, tuple(range(30, 45))),
    (STEM, (30, 31, *range(60, 80))),
    (STEM[:4], (9, 8, 7)),
    ((5,), (6, 7)),
]


class Flash:
    """PyTorch's flash kernels, as flash attention documents them: a mask is aligned to the last key."""

    def __init__(self):
        self.calls = self.shift = 0

    def weights(self, query, key, query_ends, key_ends, scale, window_size_left, window_size_right):
        q, k = torch.arange(len(query))[:, None], torch.arange(len(key))
        own, theirs = ((at[..., None] >= ends[1:]).sum(-1) for at, ends in ((q, query_ends), (k, key_ends)))
        behind = (q - query_ends[own + 1]) - (k - key_ends[theirs + 1]) + self.shift
        near = behind <= (window_size_left if window_size_left >= 0 else len(key))
        scores = torch.einsum("qhgd,khd->hgqk", grouped(query, key), key.float()) * scale
        return scores.masked_fill(~((own == theirs) & near & (behind >= -window_size_right)), -1e9).softmax(
            -1
        )

    def forward(self, query, key, value, query_ends, key_ends, *_, **options):
        self.calls += 1
        weights = self.weights(query, key, query_ends, key_ends, **options)
        output = torch.einsum("hgqk,khd->qhgd", weights, value.float()).flatten(1, 2)
        return (
            output.to(query.dtype).contiguous(),
            torch.zeros(query.shape[1], len(query)),
            *torch.zeros(3, 1),
        )

    def backward(self, gradient, query, key, value, output, _, query_ends, key_ends, *__, **options):
        weights, gradient = self.weights(query, key, query_ends, key_ends, **options), grouped(gradient, key)
        by_weight = torch.einsum("qhgd,khd->hgqk", gradient, value.float())
        by_score = weights * (by_weight - (by_weight * weights).sum(-1, keepdim=True)) * options["scale"]
        gradients = (
            torch.einsum("hgqk,khd->qhgd", by_score, key.float()).flatten(1, 2),
            torch.einsum("hgqk,qhgd->khd", by_score, grouped(query, key)),
            torch.einsum("hgqk,qhgd->khd", weights, gradient),
        )
        return tuple(each.to(query.dtype).contiguous() for each in gradients)


def grouped(queries, keys):
    return queries.float().unflatten(1, (keys.shape[1], -1))


@pytest.fixture
def kernel():
    stand_in = Flash()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", stand_in.forward, "CPU")
        library.impl("_flash_attention_backward", stand_in.backward, "CPU")
        yield stand_in


def results(policy):
    logprobs, _ = policy.logprobs(tiny.examples(PAIRS), 0.7)
    loss = (logprobs * torch.linspace(-1, 1, len(logprobs), device=policy.device)).mean()
    return [logprobs, *torch.autograd.grad(loss, list(policy.model.parameters()), materialize_grads=True)]


def in_bfloat16(architecture="qwen3"):
    return replace(tiny.policy(architecture), compute_dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("architecture", "layers"), [("qwen3", 2), ("olmo3", 2), ("qwen3_5_text", 1), ("gpt_oss", 0)]
)
def test_chains_take_one_call_a_layer_and_give_the_plain_numbers(architecture, layers, kernel):
    plain = tiny.policy(architecture)
    chained = results(replace(plain, fast_paths={FLASH: None}))
    assert kernel.calls == layers
    torch.testing.assert_close(chained, results(plain), atol=2e-5, rtol=1e-3)


def test_many_short_chains_under_a_long_prompt_stay_blocks():
    prompt = tuple(range(100))
    assert not flash.suits(PrefixTree.of([(*prompt, i) for i in range(8)]))
    assert flash.suits(PrefixTree.of([(*prompt, *[i] * 30) for i in range(8)]))


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("architecture", ["qwen3", "olmo3"])
def test_flash_attention_is_taken_when_it_agrees(architecture):
    paths = with_fast_paths(in_bfloat16(architecture), tiny.config(steps=5)).fast_paths
    assert (paths[FLASH], paths[COMPILED]) == (None, "The run is too short to repay compiling.")


def test_a_path_that_is_off_by_one_token_is_not_taken(kernel):
    kernel.shift = 1
    policy = with_fast_paths(in_bfloat16(), tiny.config(hardware={"fast_paths": "compiled"}))
    assert "differ from the plain path's" in policy.fast_paths[FLASH]
    assert policy.fast_paths[COMPILED] == "They need flash attention in every layer."


def test_a_path_that_cannot_be_built_says_why_and_the_plain_one_runs(tokenizer, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    policy = with_fast_paths(plain := in_bfloat16(), tiny.config())
    assert "failed at start-up (NotImplementedError" in policy.fast_paths[FLASH]  # a CPU has no such kernel
    assert "no-such-compiler" in policy.fast_paths[FUSED_LOGPROBS]
    assert torch.equal(results(policy)[0], results(plain)[0])
    decoder, paths = fastest_decoder(plain, tokenizer, tiny.config())
    assert (type(decoder).__name__, "no-such-compiler" in paths["paged attention kernel"]) == (
        "Decoder",
        True,
    )


@pytest.mark.usefixtures("kernel")
def test_they_can_be_turned_off(tokenizer):
    config = tiny.config(hardware={"fast_paths": "off"})
    paths = (
        with_fast_paths(in_bfloat16(), config).fast_paths
        | fastest_decoder(in_bfloat16(), tokenizer, config)[1]
    )
    assert list(paths.values()) == ["hardware.fast_paths is off."] * 6


@pytest.mark.slow
@pytest.mark.usefixtures("kernel")
def test_compiled_layers_are_one_graph_for_every_layer_and_tree_checkpointed_or_not(monkeypatch):
    graphs, compile_function = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch._dynamo.reset()
    monkeypatch.setattr(
        torch, "compile", lambda *a, **k: compile_function(*a, **k, backend=backend, fullgraph=True)
    )
    plain = tiny.policy("qwen3", num_hidden_layers=3, num_attention_heads=6)
    compile_layers(plain.model)
    checkpointing = Checkpointing(plain.model)
    fast = replace(plain, fast_paths={FLASH: None, COMPILED: None})
    for checkpointing.on in (False, True):
        torch.testing.assert_close(results(fast), results(plain), atol=2e-5, rtol=1e-3)
    fast.logprobs(tiny.examples([(STEM * 3, each) for each in (STEM, STEM[1:])]), 1.0)
    assert len(graphs) == 1


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", ["qwen3", "olmo3", "qwen3_5_text"])
def test_on_a_gpu_every_path_is_taken_and_agrees(architecture):
    plain = replace(tiny.policy(architecture, initializer_range=0.05), compute_dtype=torch.bfloat16)
    plain.model.cuda()
    fast = with_fast_paths(plain, tiny.config(hardware={"fast_paths": "compiled"}))
    assert fast.fast_paths == dict.fromkeys((FLASH, FUSED_LOGPROBS, COMPILED))
    found, expected = (torch.cat([each.flatten() for each in results(p)[1:]]) for p in (fast, plain))
    assert (found - expected).norm() < 0.05 * expected.norm()
