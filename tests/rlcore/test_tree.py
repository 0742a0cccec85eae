"""The prefix tree gives the numbers of separate sequences."""

import random
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.integrations.hub_kernels import use_kernel_func_from_hub_with_fallback

from rlcore.models import attention, recurrent
from rlcore.models import policy as policy_module
from rlcore.models.network import Checkpointing
from rlcore.models.shortcuts import fit_policy
from rlcore.models.tree import PrefixTree, pack
from tests import tiny

sequence_lists = st.lists(
    st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), min_size=1, max_size=12
)


@given(sequence_lists)
def test_each_distinct_prefix_is_one_node(sequences):
    tree = PrefixTree.of(sequences)
    assert len(tree) == len({s[:n] for s in sequences for n in range(1, len(s) + 1)})
    for sequence, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.tokens[node] for node in path) == sequence
        assert [tree.depths[node] for node in path] == list(range(len(sequence)))
        assert tree.ancestors(path[-1]) == path[:-1]
    for node in range(len(tree)):
        assert [other for other in range(node) if node < tree.ends[other]] == tree.ancestors(node)


@given(sequence_lists, st.integers(1, 20), st.booleans())
def test_packing_keeps_every_sequence_and_the_budget(sequences, budget, shared):
    batches = pack(sequences, budget, shared=shared)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sequences)))
    for batch in batches:
        members = [sequences[index] for index in batch]
        size = len(PrefixTree.of(members)) if shared else len(members) * max(map(len, members))
        assert size <= budget or len(batch) == 1


def branching_pairs(longest):
    draw = random.Random(0)

    def tokens(most, kinds):
        return tuple(draw.randrange(3, 3 + kinds) for _ in range(draw.randint(1, most)))

    system = tokens(longest, 300)
    prompts = [system + tokens(9, 300) for _ in range(3)] + [system, tokens(5, 300)]
    pairs = [(prompt, tokens(longest, 2)) for prompt in prompts for _ in range(4)]
    return [*pairs, pairs[0]]


@pytest.mark.parametrize(
    ("architecture", "longest"),
    [*((name, 12) for name in tiny.ARCHITECTURES), ("llama", 330), ("gpt2", 330), ("gpt_oss", 150)],
)
def test_logprobs_and_gradients_equal_those_of_separate_sequences(architecture, longest, monkeypatch):
    monkeypatch.setattr(policy_module, "_LOGITS_PER_CHUNK", 37 * tiny.VOCABULARY)
    monkeypatch.setattr(policy_module, "_LOGITS_IN_CACHE", 8 * tiny.VOCABULARY)
    monkeypatch.setattr(attention, "_MOST_SCORES", 2**14)
    monkeypatch.setattr(recurrent, "_SHORTEST_STEM", 3)
    policy, stock, pairs = tiny.policy(architecture), tiny.model(architecture), branching_pairs(longest)
    logprobs, _ = policy.logprobs(tiny.examples(pairs), 0.7)
    expected = torch.cat([tiny.plain_logprobs(stock, *pair, 0.7) for pair in pairs])
    torch.testing.assert_close(logprobs, expected, atol=2e-4, rtol=0)

    weights = torch.randn(len(expected)) / len(expected)
    (weights * logprobs).sum().backward()
    (weights * expected).sum().backward()
    for ours, theirs in zip(policy.model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_which_models_get_the_tree(architecture):
    policy = tiny.policy(architecture)
    assert policy.unshared_because == (
        "its attention cannot be replaced" if architecture == "bloom" else None
    )
    assert policy.computes_tokens_once == (architecture not in ("bloom", "mamba"))


@pytest.mark.parametrize("architecture", ["qwen3_5_text", "lfm2", "granitemoehybrid"])
def test_a_recurrent_layer_reads_a_shared_prompt_once_also_when_it_is_checkpointed(architecture):
    prompt = tuple(range(3, 43))
    pairs = [(prompt, (50 + i, 60, 61, 62, 63)) for i in range(4)]
    gradients, read = [], []
    for checkpointed in (False, True):
        policy = tiny.policy(architecture)
        Checkpointing(policy.model).on = checkpointed
        mixer = next(each for each in policy.model.modules() if each.forward is policy.mixers[0])
        mixer.out_proj.register_forward_hook(lambda _, __, output: read.append(output.shape[:2].numel()))
        policy.logprobs(tiny.examples(pairs), 1.0)[0].sum().backward()
        gradients.append([each.grad for each in policy.model.parameters()])
    assert read == [40, 4 * 4] * 3
    torch.testing.assert_close(*gradients)


def test_a_window_that_only_the_mask_knows_of_keeps_a_model_off_the_tree():
    def fitted(longest):
        model = tiny.model("qwen3", use_sliding_window=True, sliding_window=50, max_window_layers=1)
        model.model.layers[1].self_attn.sliding_window = None
        return fit_policy(model, torch.float32, longest)

    assert "sliding window" in fitted(51).unshared_because
    assert fitted(50).shares_prefixes


def test_logits_changed_in_an_unknown_way_come_from_the_model_itself():
    def halve(module, arguments, output):
        output.logits = output.logits / 2

    model = tiny.model()
    model.register_forward_hook(halve)
    policy = fit_policy(model, torch.float32, 100)
    assert not policy.separate_head
    torch.testing.assert_close(
        policy.logprobs(tiny.examples([((3, 4), (5, 6))]), 1.0)[0],
        tiny.plain_logprobs(model, (3, 4), (5, 6), 1.0),
    )


@pytest.mark.parametrize("shared", [True, False])
def test_a_gpt2_row_scores_the_same_alone_and_in_a_batch(shared):
    model = tiny.model("gpt2")
    policy = (
        fit_policy(model, torch.float32, 1000)
        if shared
        else policy_module.Policy(model, unshared_because="test")
    )
    short, long = ((3, 4), (5, 6)), ((9,) * 20, (7, 8, 9))
    torch.testing.assert_close(
        policy.logprobs(tiny.examples([long, short]), 1.0)[0][3:],
        policy.logprobs(tiny.examples([short]), 1.0)[0],
    )


def test_entropy_is_that_of_the_tempered_distribution():
    policy = fit_policy(tiny.with_logits({5: 0.0, 6: 1.0}), torch.float32, 100)
    _, entropy = policy.logprobs(tiny.examples([((3,), (6,))]), 0.5)
    assert entropy.item() == pytest.approx(
        torch.distributions.Bernoulli(logits=2.0).entropy().item(), abs=1e-5
    )


def test_logits_are_made_in_chunks_for_completion_tokens_only_and_not_kept():
    vocabulary, draw = 152_000, random.Random(0)
    policy = tiny.policy(vocab_size=vocabulary, hidden_size=8, num_hidden_layers=1)
    rows, kept = [], []
    policy.model.lm_head.register_forward_hook(lambda module, arguments, output: rows.append(len(output)))
    pairs = [((3,) * 500, (10 + i, *(draw.randrange(vocabulary) for _ in range(127)))) for i in range(8)]
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.shape) or tensor, lambda t: t
    ):
        policy.logprobs(tiny.examples(pairs), 1.0)
    assert sum(rows) == 1 + 8 * 127
    assert max(rows) * vocabulary <= 2**25
    assert sum(shape[0] for shape in kept if shape[-1:] == (vocabulary,) and shape[0] != 8) <= max(rows)


def test_a_hybrids_optional_gpu_kernels_are_not_called_on_a_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpu_only", SimpleNamespace(scan=lambda: "the kernel"))

    @use_kernel_func_from_hub_with_fallback("scan", "gpu_only")
    def scan():
        return "PyTorch"

    assert scan() == "PyTorch"
    torch.set_autocast_enabled("cuda", True)
    try:
        assert scan() == "the kernel"
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_experts_with_float32_weights_compute_in_the_runs_dtype():
    policy = replace(tiny.policy("gpt_oss"), compute_dtype=torch.bfloat16)
    with torch.profiler.profile(record_shapes=True) as profile:
        policy.logprobs(tiny.examples([((3, 4), (5, 6))]), 1.0)[0].sum().backward()
    products = [each for each in profile.events() if each.name == "aten::_grouped_mm"]
    assert {each.input_dtypes[1] for each in products} == {"c10::BFloat16"}
    assert policy.model.model.layers[0].mlp.experts.down_proj.grad.any()


@pytest.mark.parametrize("marker", [0, 9])  # which puts the longest branch first, or last
@pytest.mark.parametrize("turns", [4, 40, 400])
def test_a_chain_of_branches_costs_about_its_distinct_tokens_however_long(turns, marker):
    chain = [(5,) * 60 * turn + (marker,) * 20 for turn in range(1, turns + 1)]
    sizes = [len(PrefixTree.of([chain[i] for i in batch])) for batch in pack(chain, 256, stretches=True)]
    assert sum(sizes) < 1.1 * len(PrefixTree.of(chain))
    assert max(sizes) <= max(256, 2 * len(chain[-1]))
