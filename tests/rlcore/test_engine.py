"""The native engine samples from the policy that the trainer scores."""

import pytest
import torch

from rlcore.engines import native
from rlcore.engines.native import NativeEngine
from rlcore.errors import UserError
from rlcore.models.loading import eos_ids, load_policy
from rlcore.models.policy import Policy
from rlcore.models.shortcuts import fit_policy
from rlcore.types import Request
from tests import tiny

PROMPTS = [(3, 4, 5, 6, 7), (3, 4, 5, 9), (3, 4, 5), (3, 4, 5, 6, 7), (3, 4, 5, 11, 12, 13, 14, 15, 16)]
MANY_ENDS = frozenset(range(1, 40))  # so that rows finish at different times


def sample(policy, tokenizer, requests, ends=frozenset({tiny.EOS})):
    results = dict(NativeEngine(policy, tokenizer, ends).generate(requests))
    return [results[index] for index in range(len(requests))]


def fixed(logits, shared=True):
    model = tiny.with_logits(logits)
    return fit_policy(model, torch.float32, 100) if shared else Policy(model, unshared_because="test")


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize(
    "prompts", [PROMPTS, [*PROMPTS, (20, 21)], PROMPTS[:1]], ids=["shared", "apart", "one"]
)
def test_sampled_logprobs_are_the_stock_models(architecture, prompts, tokenizer):
    requests = [Request(prompt, 3 + i % 2, 0.7, 14, seed=i) for i, prompt in enumerate(prompts)]
    stock = tiny.model(architecture)
    for request, group in zip(
        requests, sample(tiny.policy(architecture), tokenizer, requests, MANY_ENDS), strict=True
    ):
        assert len(group) == request.samples
        for completion in group:
            expected = tiny.plain_logprobs(stock, request.prompt_ids, completion.token_ids, 0.7)
            assert completion.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral"])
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
    policy, widths = fixed({5: 0.0, 6: 0.0}), []
    policy.model.transformer.wte.register_forward_hook(
        lambda module, ids, output: widths.append(output.shape[1])
    )
    groups = sample(
        policy, tokenizer, [Request((3, 4, 7), 60, 1.0, 3), Request((3, 4, 8), 60, 1.0, 3, seed=1)]
    )
    assert widths == [4, 2 * 2, 2 * 4]
    assert [len({completion.token_ids for completion in group}) for group in groups] == [8, 8]


def test_batching_does_not_change_what_is_sampled(tokenizer, monkeypatch):
    requests = [Request(prompt, 4, 1.0, 12, seed=i) for i, prompt in enumerate(PROMPTS)]

    def tokens():
        return [
            [c.token_ids for c in group] for group in sample(tiny.policy(), tokenizer, requests, MANY_ENDS)
        ]

    together = tokens()
    monkeypatch.setattr(native, "_CACHE_BYTES", 1)
    assert tokens() == together
    assert together[0] != together[3]  # the same prompt with another seed


def test_one_long_prompt_does_not_stretch_the_cache_past_its_budget(tokenizer, monkeypatch):
    monkeypatch.setattr(native, "_CACHE_BYTES", 300 * 256)  # 300 of this model's tokens
    prompts = [(3,) * 200, *((4, i) for i in range(20))]
    engine = NativeEngine(tiny.policy(), tokenizer, MANY_ENDS)
    assert list(map(len, engine._batches([Request(prompt, 1, 0.0, 4) for prompt in prompts]))) == [1, 20]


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


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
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
