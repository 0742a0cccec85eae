"""What every engine promises: the native one, and real vLLM in both forms, with all weights or with LoRA."""

import math
import re
from dataclasses import replace
from itertools import chain

import pytest

from rlcore.engines.probe import probe_engine
from rlcore.errors import UserError
from rlcore.types import Nucleus, Request
from tests import tiny
from tests.engines.rigs import FORMS, LONG, PROMPTS, open_rig, prepare

ENDS = {tiny.EOS, tiny.SECOND_EOS}
HOT = Request((3, 4, 5), 32, 2.0, 80)  # so that every kind of token turns up
RIGS = [
    pytest.param((form, rank), id=f"{form}-{kind}", marks=[] if form == "native" else pytest.mark.vllm)
    for form in FORMS
    for kind, rank in (("full", 0), ("lora", 4))
]


@pytest.fixture(scope="module", params=RIGS)
def rig(request, folder):
    form, rank = request.param
    if form == "colocated":
        request.getfixturevalue("vllm")
    if form == "server":
        request.getfixturevalue("served").start()
    with open_rig(form, folder, rank=rank) as opened:
        yield opened


@pytest.fixture(scope="module")
def unstopped(rig):
    return rig.sample(HOT)[0]


def text_of(rig, tokens):
    return rig.setup.tokenizer.decode(tokens, skip_special_tokens=True)


def shortest(tokens, ended):
    return next((tokens[:n] for n in range(1, len(tokens)) if ended(tokens[:n])), tokens)


@pytest.mark.parametrize("temperature", [0.5, 1.0, 1.5])
def test_logprobs_are_the_trainers_before_and_after_a_push(rig, temperature):
    pair = [(PROMPTS[0], (5, 6, 7, 8))]
    before = rig.trainer.logprobs(tiny.examples(pair), temperature)[0]
    assert rig.gap(temperature) < 1e-3
    with rig.updated():
        assert rig.trainer.logprobs(tiny.examples(pair), temperature)[0] != pytest.approx(before, abs=0.02)
        assert rig.gap(temperature) < 1e-3


def test_tokens_are_drawn_as_often_as_the_temperature_says(rig):
    [[likeliest]] = rig.sample(Request((3, 4, 5), 1, 0.0, 1))
    [group] = rig.sample(Request((3, 4, 5), 300, 0.5, 1))
    share = sum(each.token_ids == likeliest.token_ids for each in group) / len(group)
    never, once, twice = (
        math.exp(rig.trainer.logprobs(tiny.examples([((3, 4, 5), likeliest.token_ids)]), t)[0][0])
        for t in (1.0, 0.5, 0.25)
    )
    assert abs(share - once) < 0.09 < min(abs(share - never), abs(share - twice))


@pytest.mark.parametrize("nucleus", [Nucleus(top_p=0.6), Nucleus(top_k=5), Nucleus(0.8, 12)], ids=str)
def test_top_p_and_top_k_give_the_trainers_distribution(rig, nucleus):
    [group] = rig.sample(Request((3, 4, 5), 8, 0.7, 5, nucleus=nucleus))
    examples = tiny.examples([((3, 4, 5), each.token_ids) for each in group])
    reported = [logprob for each in group for logprob in each.logprobs]
    within, whole = (chain(*rig.trainer.logprobs(examples, 0.7, each)) for each in (nucleus, Nucleus()))
    # The two end tokens tie, and vLLM keeps only one of them where they are at the edge.
    assert sum(abs(a - b) > 1e-3 for a, b in zip(reported, within, strict=True)) <= 2
    assert all(a > b + 1e-3 for a, b in zip(reported, whole, strict=True))


def test_the_probe_finds_top_p_and_top_k_applied(rig):
    measured = probe_engine(rig.engine, rig.trainer, PROMPTS[2:], True, False, 9, has_nucleus=True)
    assert measured["nucleus_gap"] < 1e-3


def test_greedy_takes_the_likeliest_token_and_reports_it_unscaled(rig):
    [[completion]] = rig.sample(Request((3, 4, 5), 1, 0.0, 8))
    [cold] = rig.trainer.logprobs(tiny.examples([((3, 4, 5), completion.token_ids)]), 1e-4)
    assert min(cold) > -0.01
    assert rig.gap(0.0) < 1e-3


def test_any_end_token_finishes_and_stays_out_of_the_text(rig, unstopped):
    assert {each.token_ids[-1] for each in unstopped} >= ENDS
    assert {each.finish_reason for each in unstopped} == {"stop", "length"}
    assert max(max(each.token_ids) for each in unstopped) >= len(rig.setup.tokenizer)
    for each in unstopped:
        assert not ENDS & set(each.token_ids[:-1])
        assert each.truncated == (each.token_ids[-1] not in ENDS)
        assert len(each.logprobs) == len(each.token_ids)
        assert len(each.token_ids) == HOT.max_tokens or not each.truncated
        assert each.text == text_of(rig, each.token_ids)


def test_a_stop_string_ends_the_text_and_the_token_that_completes_it_ends_the_ids(rig, unstopped):
    pairs = [text_of(rig, each.token_ids[4:6]) for each in unstopped]
    stops = (*[pair[:-1] for pair in pairs if re.fullmatch(r"[ -~]{4,}", pair)][:4], "q", "z ")
    [group] = rig.sample(replace(HOT, stop=stops))
    for whole, each in zip(unstopped, group, strict=True):
        assert each.token_ids == shortest(
            whole.token_ids, lambda ids: any(s in text_of(rig, ids) for s in stops)
        )
        text = text_of(rig, each.token_ids)
        found = [text.index(stop) for stop in stops if stop in text]
        assert each.text == text[: min(found, default=None)]
        assert each.finish_reason == ("stop" if found else whole.finish_reason)
    assert sum(len(each.token_ids) <= 6 for each in group) >= 4


def test_a_last_line_ends_the_completion_and_stays_in_the_text(rig, unstopped):
    [group] = rig.sample(replace(HOT, last_line=r"[a-z].*\n"))
    for whole, each in zip(unstopped, group, strict=True):
        assert each.token_ids == shortest(
            whole.token_ids, lambda ids: re.search(r"[a-z].*\n", text_of(rig, ids))
        )
        assert each.text == text_of(rig, each.token_ids)
    cut = [each for whole, each in zip(unstopped, group, strict=True) if each.token_ids != whole.token_ids]
    assert {each.finish_reason for each in cut} == {"stop"}


def test_a_seed_repeats_its_samples_and_shares_none_with_the_next(rig):
    groups = rig.sample(*(Request((3, 4), 4, 1.5, 8, seed=seed) for seed in (5, 6, 5)))
    first, second, again = ([each.token_ids for each in group] for group in groups)
    assert first == again
    assert len({*first, *second}) == 8


def test_more_prompt_tokens_than_one_pass_reads(rig):
    groups = rig.sample(*(Request((3 + i, *LONG), 1, 1.0, 2, seed=i) for i in range(40)))
    assert [len(group) for group in groups] == [1] * 40


def test_completions_carry_the_version_and_a_generation_can_be_abandoned(rig):
    assert rig.sample() == []
    with rig.updated():
        results = rig.engine.generate([Request((3,), 1, 1.0, 1), Request((4,), 4, 0.5, 30)])
        _, group = next(results)
        results.close()
        assert group[0].segments[0].policy_version == 7
    assert rig.gap() < 1e-3


def test_the_probe_passes_and_leaves_the_engine_up_to_date(rig):
    measured = probe_engine(rig.engine, rig.trainer, PROMPTS, exact=True, trains=True)
    assert max(measured["gap"], measured["gap_after_push"]) < 1e-4
    assert measured["moved"] > 0.02
    assert rig.gap() < 1e-3


def test_the_probe_catches_an_update_that_never_reaches_the_engine(rig, folder):
    apart, _ = prepare("native", folder, rank=rig.setup.config.lora.rank)
    with pytest.raises(UserError, match="samples from stale weights"):
        probe_engine(rig.engine, apart, PROMPTS, exact=True, trains=True)
