"""The native engine samples from the policy that the trainer scores."""

import math
from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.engines.native import room
from rlcore.engines.native.cache import Cache
from rlcore.engines.native.draw import draw
from rlcore.engines.native.opening import open_native
from rlcore.engines.native.pages import PAGE
from rlcore.errors import UserError
from rlcore.models.loading import eos_ids, load_policy
from rlcore.models.policy import Policy
from rlcore.models.shortcuts import fit_policy
from rlcore.models.sizing import MOST_ROWS
from rlcore.types import Nucleus, Request
from tests import tiny

STEM = tuple(range(50, 120))  # two pages and a bit
PROMPTS = [(3, 4, 5, 6, 7), (3, 4, 5), (3,), (3, 4, 5, 6, 7), (*STEM, 4, 5), (*STEM[:40], 9), STEM[:PAGE]]
MANY_ENDS = frozenset(range(1, 40))  # so that rows finish at different times
# Batches round differently. Among hundreds of tokens, some draw is so near an edge that it moves over.
FEW = Nucleus(top_k=4)


def sample(policy, tokenizer, requests, ends=frozenset({tiny.EOS})):
    results = dict(open_native(policy, tokenizer, ends)[0].generate(requests))
    return [results[index] for index in range(len(requests))]


def passes_of(policy):
    """The number of tokens in each forward pass from now on."""
    widths = []
    embeddings = policy.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda module, ids, output: widths.append(output.shape[1]))
    return widths


def finish(engine):
    while not (finished := engine.poll()):
        pass
    return finished


def fixed(logits, shared=True):
    model = tiny.with_logits(logits)
    return fit_policy(model, torch.float32, 100) if shared else Policy(model, unshared_because="test")


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_sampled_logprobs_are_the_stock_models(architecture, tokenizer, monkeypatch):
    monkeypatch.setitem(room.PROMPT_TOKENS, "cpu", 85)  # so that a later pass finds an earlier one's pages
    requests = [Request(prompt, 1 + i % 2, 0.7, 30, seed=i) for i, prompt in enumerate(PROMPTS)]
    stock = tiny.model(architecture)
    for request, group in zip(
        requests, sample(tiny.policy(architecture), tokenizer, requests, MANY_ENDS), strict=True
    ):
        assert len(group) == request.samples
        for completion in group:
            expected = tiny.plain_logprobs(stock, request.prompt_ids, completion.token_ids, 0.7)
            assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_greedy_is_what_generate_gives(architecture, tokenizer):
    groups = sample(tiny.policy(architecture), tokenizer, [Request(prompt, 1, 0.0, 10) for prompt in PROMPTS])
    for prompt, [completion] in zip(PROMPTS, groups, strict=True):
        expected = tiny.model(architecture).generate(
            torch.tensor([prompt]), max_new_tokens=10, do_sample=False
        )
        assert list(completion.token_ids) == expected[0, len(prompt) :].tolist()


@pytest.mark.parametrize("shared", [True, False])
def test_temperature_is_applied_exactly_once(shared, tokenizer):
    policy = fixed({5: 0.0, 6: 1.0}, shared)
    [group] = sample(policy, tokenizer, [Request((3,), 100, 0.5, 40)])
    drawn = [pair for c in group for pair in zip(c.token_ids, c.logprobs, strict=True)]
    favoured = [logprob for token, logprob in drawn if token == 6]
    assert len(favoured) / len(drawn) == pytest.approx(0.881, abs=0.015)  # 0.73 if never, 0.98 if twice
    assert favoured == pytest.approx([-0.127] * len(favoured), abs=1e-3)
    assert policy.logprobs(tiny.examples([((3,), (6,))]), 0.5)[0].item() == pytest.approx(-0.127, abs=1e-3)


def test_rows_with_one_history_share_a_position_and_still_draw_apart(tokenizer):
    widths = passes_of(policy := fixed({5: 0.0, 6: 0.0}))
    groups = sample(
        policy, tokenizer, [Request((3, 4, 7), 60, 1.0, 3), Request((3, 4, 8), 60, 1.0, 3, seed=1)]
    )
    assert widths == [4, 2 * 2, 2 * 4]
    assert [len({completion.token_ids for completion in group}) for group in groups] == [8, 8]


@pytest.fixture(scope="module", params=["mistral", "lfm2"])
def policy(request):
    return tiny.policy(request.param)


@settings(max_examples=5)
@given(
    st.lists(
        st.builds(
            Request,
            st.tuples(st.sampled_from(PROMPTS), st.integers(3, 4)).map(lambda each: (*each[0], each[1])),
            samples=st.integers(1, 5),
            temperature=st.sampled_from([0.0, 0.2, 1.0]),
            max_tokens=st.sampled_from([1, 5, 40]),
            seed=st.integers(0, 99),
            nucleus=st.just(FEW),
        ),
        min_size=1,
        max_size=4,
    ),
    st.integers(1, 12),
    st.integers(1, 8),
)
def test_neither_batches_nor_a_full_cache_change_what_is_sampled(policy, tokenizer, requests, pages, rows):
    ends = frozenset(range(1, 12))
    alone = [each for request in requests for each in sample(policy, tokenizer, [request], ends)[0]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(room, "_CACHE_BYTES", pages * Cache(policy, torch.float32).page_bytes)
        patch.setitem(MOST_ROWS, "cpu", rows)
        crowded = [each for group in sample(policy, tokenizer, requests, ends) for each in group]
    assert [each.token_ids for each in crowded] == [each.token_ids for each in alone]
    for found, expected in zip(crowded, alone, strict=True):
        assert found.logprobs == pytest.approx(expected.logprobs, abs=2e-4)


def test_a_full_cache_keeps_to_its_size_and_has_rows_read_again(tokenizer, monkeypatch):
    widths = passes_of(policy := tiny.policy())
    monkeypatch.setattr(room, "_CACHE_BYTES", 7 * Cache(policy, torch.float32).page_bytes)
    engine, _ = open_native(policy, tokenizer, frozenset())
    engine.submit(Request((3, 4, 5), 4, 1.0, 90))  # 12 pages in the end
    [(_, group)] = finish(engine)
    assert [len(each.token_ids) for each in group] == [90] * 4
    assert engine._cache.page_room == 7
    assert max(widths) > 4


def test_when_memory_runs_out_it_goes_on_in_smaller_batches_to_the_same_tokens(tokenizer):
    requests = [Request((3, 4 + i), 10, 1.0, 6, seed=i, nucleus=FEW) for i in range(4)]
    expected, most, refused = sample(policy := tiny.policy(), tokenizer, requests), 20, []

    def refuse(module, arguments, logits):
        if len(logits) > most:
            refused.append(len(logits))
            torch.empty(2**60, dtype=torch.uint8)

    policy.model.lm_head.register_forward_hook(refuse)
    found = sample(policy, tokenizer, requests)
    assert refused
    assert [c.token_ids for group in found for c in group] == [
        c.token_ids for group in expected for c in group
    ]
    most = 0
    with pytest.raises(RuntimeError, match="allocate memory"):
        sample(policy, tokenizer, requests)


def test_in_bfloat16_large_attention_scores_keep_their_differences(tokenizer):
    """Qwen2's keys have a bias in the hundreds, which adds the same large amount to all of a row's scores."""
    policy = replace(tiny.policy("qwen2", rope_theta=1e30), compute_dtype=torch.bfloat16)
    for layer in policy.model.model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            projection.weight.data[7::8], projection.bias.data[7::8] = 0, 128
    [group] = sample(policy, tokenizer, [Request(STEM, 4, 1.0, 8)])
    expected, _ = policy.logprobs(tiny.examples([(STEM, each.token_ids) for each in group]), 1.0)
    assert (torch.tensor([p for each in group for p in each.logprobs]) - expected).abs().mean() < 0.05


def test_a_finished_rows_place_is_taken_at_once(tokenizer, monkeypatch):
    monkeypatch.setitem(MOST_ROWS, "cpu", 4)
    widths = passes_of(policy := tiny.policy())
    engine, _ = open_native(policy, tokenizer, frozenset())
    lengths = [40, *[5] * 9]
    requests = [Request(tuple(range(9 + i, 19 + i)), 1, 1.0, length) for i, length in enumerate(lengths)]
    order = [index for index, _ in engine.generate(requests)]
    assert order == [*range(1, 10), 0]
    assert [width for width in widths if width < 10] == [4] * 12 + [1] * 27  # the others read prompts


def test_a_request_can_join_at_any_time(tokenizer):
    policy, late = tiny.policy(), Request((3, 4), 2, 1.0, 3, seed=1, nucleus=FEW)
    engine, _ = open_native(policy, tokenizer, frozenset())
    first = engine.submit(Request((5, 6), 2, 1.0, 20))
    assert engine.poll() == engine.poll() == []
    second = engine.submit(late)
    [(ticket, group)] = finish(engine)
    [alone] = sample(policy, tokenizer, [late], frozenset())
    assert (ticket, [each.token_ids for each in group]) == (second, [each.token_ids for each in alone])
    assert [ticket for ticket, _ in finish(engine)] == [first]
    assert engine.poll() == []


def test_a_shared_prefix_is_read_and_held_once(tokenizer):
    widths = passes_of(policy := tiny.policy())
    engine, _ = open_native(policy, tokenizer, frozenset())
    for last in (3, 4, 5):
        engine.submit(Request((*STEM, last), 4, 2.0, 8, seed=last))
    finish(engine)
    assert widths[0] == len(STEM) + 3
    assert engine._scheduler.pages.highest == len(STEM) // PAGE + 3 * 4


@pytest.mark.parametrize("is_continued", [True, False])
def test_a_finished_turn_is_continued_without_reading_it_again(is_continued, tokenizer):
    widths = passes_of(policy := tiny.policy())
    engine, _ = open_native(policy, tokenizer, frozenset())
    engine.submit(Request(STEM, 2, 1.0, 30, is_continued=is_continued))
    [(_, [_, turn])] = finish(engine)
    widths.clear()
    engine.submit(Request(prompt := (*STEM, *turn.token_ids, 7, 8, 9), 1, 1.0, 4))
    [(_, [completion])] = finish(engine)
    assert widths[0] == (4 if is_continued else len(prompt))  # its own last token was never read
    expected = tiny.plain_logprobs(tiny.model(), prompt, completion.token_ids, 1.0)
    assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize(("pages", "rows"), [(1, 2), (9, 6), (40, 3)])
def test_turns_are_continued_rightly_however_full_the_cache_is(policy, tokenizer, pages, rows):
    random = Random(pages)
    stock, contexts, asked = tiny.model(policy.model.config.model_type), [STEM, STEM[:29]], {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(room, "_CACHE_BYTES", pages * Cache(policy, torch.float32).page_bytes)
        patch.setitem(MOST_ROWS, "cpu", rows)
        engine, _ = open_native(policy, tokenizer, MANY_ENDS)
        for turn in range(12):
            prompt = (*random.choice(contexts[-4:]), *random.choices(STEM, k=random.choice([0, 1, 3, 20])))
            request = Request(prompt, random.randint(1, 3), 0.5, 9, seed=turn, is_continued=True)
            asked[engine.submit(request)] = prompt
            for ticket, group in finish(engine) if random.random() < 0.7 else ():
                for each in group:
                    expected = tiny.plain_logprobs(stock, asked[ticket], each.token_ids, 0.5)
                    assert each.logprobs == pytest.approx(expected.tolist(), abs=2e-4)
                    contexts.append(asked[ticket] + each.token_ids)


def test_new_weights_leave_nothing_of_the_old_in_the_cache(tokenizer):
    policy = tiny.policy()
    engine, _ = open_native(policy, tokenizer, frozenset())
    for version in (0, 1):
        policy.model.load_state_dict(tiny.model(seed=version).state_dict())
        engine.weights_updated(version)
        engine.submit(Request(STEM, 1, 1.0, 3, is_continued=True))
        [(_, [completion])] = finish(engine)
    expected = tiny.plain_logprobs(tiny.model(seed=1), STEM, completion.token_ids, 1.0)
    assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@given(st.dictionaries(st.integers(0, 699), st.floats(-4, 4), min_size=1, max_size=6), st.floats(0.3, 2))
def test_a_draw_inverts_the_distribution_function_and_never_takes_a_forbidden_token(allowed, temperature):
    logits = torch.full((1, 700), -math.inf)
    logits[0, list(allowed)] = torch.tensor(list(allowed.values()))
    randoms = torch.tensor([[0, 1 - 2**-24, *(i / 500 for i in range(500))]])
    [tokens], [logprobs] = draw(logits, torch.tensor([temperature]), randoms)
    expected = (logits[0].double() / temperature).log_softmax(0)
    assert set(tokens.tolist()) <= set(allowed)
    torch.testing.assert_close(logprobs.double(), expected[tokens], atol=1e-5, rtol=0)
    above = expected.exp().cumsum(0)[tokens]
    assert ((above - expected.exp()[tokens] - 1e-5 <= randoms[0]) & (randoms[0] <= above + 1e-5)).all()


@pytest.mark.parametrize("shared", [True, False])
def test_a_completion_keeps_its_eos_and_no_padding(shared, tokenizer):
    assert tokenizer.pad_token_id == tiny.EOS
    [group] = sample(fixed({70: 0.0, tiny.EOS: -1.0}, shared), tokenizer, [Request((3,), 40, 1.0, 4)])
    assert {(c.token_ids, c.finish_reason) for c in group} == {
        *(((70,) * n + (tiny.EOS,), "stop") for n in range(4)),
        ((70,) * 4, "length"),
    }
    assert all(c.text == tokenizer.decode([70]) * c.token_ids.count(70) for c in group)


def test_any_of_several_eos_ids_finishes(tmp_path, tokenizer):
    model = tiny.with_logits({tiny.SECOND_EOS: 0.0})
    model.generation_config.eos_token_id = [tiny.EOS, tiny.SECOND_EOS]
    policy = load_policy(tiny.save(tmp_path, model), tiny.config(model={"name": "x", "device": "cpu"}))
    [[completion]] = sample(policy, tokenizer, [Request((3,), 1, 1.0, 5)], eos_ids(policy.model, tokenizer))
    assert (completion.token_ids, completion.finish_reason) == ((tiny.SECOND_EOS,), "stop")


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_checkpoints_sampling_defaults_are_ignored(architecture, tmp_path, tokenizer):
    model = tiny.model(architecture)
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.1, repetition_penalty=9.0)
    policy = load_policy(tiny.save(tmp_path, model), tiny.config(model={"name": "x", "device": "cpu"}))
    [group] = sample(policy, tokenizer, [Request((3, 4), 8, 1.0, 12)])
    assert len({completion.token_ids for completion in group}) == 8
    for completion in group:
        expected = tiny.plain_logprobs(model, (3, 4), completion.token_ids, 1.0)
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


def test_a_stop_string_across_tokens_ends_the_text_but_stays_in_the_ids(tokenizer):
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    [group] = sample(fixed({a: 0.0, b: 0.0}), tokenizer, [Request((3,), 20, 1.0, 99, stop=("abb",))])
    for completion in group:
        assert completion.finish_reason == "stop"
        assert tokenizer.decode(completion.token_ids) == completion.text + "abb"
        assert "abb" not in completion.text


def test_sampled_ids_are_kept_though_their_text_encodes_otherwise(tokenizer):
    sun, set_ = tokenizer.convert_tokens_to_ids(["sun", "set"])
    assert len(tokenizer.encode("sunset", add_special_tokens=False)) == 1
    [group] = sample(fixed({sun: 0.0, set_: 0.0}), tokenizer, [Request((3,), 30, 1.0, 2)])
    assert {completion.token_ids for completion in group if completion.text == "sunset"} == {(sun, set_)}


def test_a_diverged_model_is_named_as_such(tokenizer):
    policy = tiny.policy()
    policy.model.lm_head.weight.data[0, 0] = torch.nan
    with pytest.raises(UserError, match="diverged"):
        sample(policy, tokenizer, [Request((3,), 2, 1.0, 2)])


def test_the_turns_of_alike_episodes_are_computed_once_and_keep_their_own_random_numbers(policy, tokenizer):
    turns = [Request(STEM, 1, 0.3, 6, seed=seed, is_continued=True, nucleus=FEW) for seed in range(8)]
    alone = [sample(policy, tokenizer, [turn])[0][0].token_ids for turn in turns]
    widths = passes_of(policy)
    assert [each.token_ids for [each] in sample(policy, tokenizer, turns)] == alone
    distinct = {tokens[:end] for tokens in alone for end in range(1, len(tokens))}
    assert sum(widths) == len(STEM) + len(distinct) < len(STEM) + sum(map(len, alone)) - 8
