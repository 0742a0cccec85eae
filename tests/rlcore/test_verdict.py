import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from rlcore.stats.intervals import mcnemar, paired_interval, wilson
from rlcore.stats.measures import Decider, Measure
from rlcore.stats.verdict import compare, describe, why_no_verdict


def answer(index, correct, **fields):
    row = {"problem_id": str(index), "task": "t", "finish_reason": "stop", "lenient_correct": correct}
    return row | {"correct": correct} | fields


def verdict(fixed, broken, both_right, both_wrong):
    pairs = (
        [(False, True)] * fixed
        + [(True, False)] * broken
        + [(True, True)] * both_right
        + [(False, False)] * both_wrong
    )
    before, after = ([answer(i, pair[side]) for i, pair in enumerate(pairs)] for side in (0, 1))
    return compare(before, reversed(after))


@given(st.integers(0, 300), st.integers(1, 300))
def test_wilson_and_mcnemar_agree_with_scipy(a, b):
    assert wilson(a, a + b) == pytest.approx(tuple(binomtest(a, a + b).proportion_ci(method="wilson")))
    assert mcnemar(a, b) == pytest.approx(binomtest(a, a + b).pvalue)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(0, 50))
def test_the_interval_holds_the_observed_change(fixed, broken, same):
    n = max(1, fixed + broken + same)
    low, high = paired_interval(fixed, broken, n)
    assert -1 <= low <= (fixed - broken) / n <= high <= 1


@pytest.mark.parametrize(
    ("n", "up", "down"), [(20, 0.3, 0.05), (64, 0.05, 0.05), (200, 0.33, 0.01), (200, 0.02, 0.0)]
)
def test_the_interval_covers_the_true_change(n, up, down):
    trials = np.random.default_rng(0).multinomial(n, [up, down, 1 - up - down], 4000)
    intervals = [paired_interval(fixed, broken, n) for fixed, broken, _ in trials]
    assert np.mean([low <= up - down <= high for low, high in intervals]) > 0.935


def test_a_clear_gain_reads_as_one_sentence():
    result = verdict(66, 2, 122, 10)
    assert describe(result) == "62% -> 94%, +32 points (95% interval 25 to 39), 66 fixed, 2 broken"
    assert result["conclusion"] == "better"


@pytest.mark.parametrize(
    ("counts", "start"),
    [
        ((129, 0, 70, 1), "35% -> 99.5%,"),
        ((1, 0, 0, 499), "0% -> 0.2%,"),
        ((1, 0, 9999, 0), "99.99% -> 100%,"),
    ],
)
def test_nearly_all_is_not_rounded_to_all_nor_a_few_to_none(counts, start):
    assert describe(verdict(*counts)).startswith(start)


@pytest.mark.parametrize(
    ("counts", "conclusion"),
    [((5, 0, 9, 6), "no clear change"), ((0, 0, 9, 6), "no clear change"), ((1, 12, 50, 9), "worse")],
)
def test_only_enough_evidence_is_a_change(counts, conclusion):
    assert verdict(*counts)["conclusion"] == conclusion


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 200))
def test_the_interval_excludes_0_exactly_when_the_change_is_clear(fixed, broken, same):
    result = verdict(fixed, broken, same, 0)
    low, high = result["interval"]
    assert (low <= 0 <= high) == (result["conclusion"] == "no clear change")


def test_five_fixed_of_twenty_is_too_few_to_rule_out_0():
    assert describe(verdict(5, 0, 9, 6)) == "45% -> 70%, +25 points (95% interval 0 to 44), 5 fixed, 0 broken"


def test_a_task_with_too_many_unscored_is_withheld_and_the_others_keep_their_verdict():
    sound = [answer(index, index % 2 == 0) for index in range(10)]
    failing = [answer(index, index > 10 or None, task="u") for index in range(10, 20)]
    result = compare(sound + failing, sound + failing)
    assert (result["n"], list(result["tasks"]), list(result["withheld"])) == (10, ["t"], ["u"])


def test_the_gain_is_split_by_why_the_wrong_answer_was_wrong():
    before = [
        answer(0, False, finish_reason="length"),
        answer(1, False, lenient_correct=True),
        answer(2, True),
    ]
    after = [answer(0, True), answer(1, True), answer(2, False, task="u")]
    same = [answer(index, True) for index in range(5, 25)]
    result = compare([*before, *same, answer(3, None), answer(4, True)], [*after, *same, answer(3, True)])
    assert (result["n"], result["unscored"]) == (23, 1)
    assert result["gain_by"] == {"truncation": 1, "format": 1, "other": -1}
    assert {task: part["n"] for task, part in result["tasks"].items()} == {"t": 22, "u": 1}


def sampled(counts, samples=8, **fields):
    return [
        answer(i, k < right, sample=k, **fields) for i, right in enumerate(counts) for k in range(samples)
    ]


def test_samples_are_compared_by_each_problems_mean_in_any_order():
    before, after = sampled([0, 1, 2, 3] * 5 + [8, 5]), sampled([2, 4, 3, 7] * 5 + [6])
    after[-1]["correct"] = None
    result = compare([*before, answer("lost", None)], [*after, answer("lost", True)])
    assert (result["method"], result["samples"], result["conclusion"]) == ("bootstrap", [8, 8], "better")
    assert (result["n"], result["unscored"], result["unmatched"], result["score"]) == (21, 1, 1, None)
    assert result["after"] == pytest.approx((10 + 6 / 7) / 21)
    assert describe(result).startswith("23% -> 52%, +29 points (95% interval ")
    assert describe(result).endswith("20 problems up, 1 down")
    assert compare(reversed(before), reversed(after))["interval"] == result["interval"]


def test_a_sampled_gain_is_split_in_points_that_sum_to_it():
    before = sampled([2] * 10)
    for row in before:
        row |= {
            2: {"finish_reason": "length"},
            3: {"lenient_correct": True},
            4: {"lenient_correct": True},
        }.get(row["sample"], {})
    result = compare(before, sampled([5] * 10))
    assert result["change_by"] == pytest.approx({"truncation": 1 / 8, "format": 2 / 8, "other": 0})
    assert result["gain_by"] == {"truncation": 0, "format": 10, "other": 0}


def scored(task, scores):
    return [answer(f"{task}{i}", False, task=task, score=score) for i, score in enumerate(scores)]


def test_a_continuous_score_has_a_verdict_of_its_own():
    old = np.linspace(0.1, 0.4, 20)
    result = compare(scored("t", old.tolist()), scored("t", (1.5 * old).tolist()))
    assert (result["conclusion"], result["method"]) == ("no clear change", "mcnemar")
    assert (result["score"]["conclusion"], result["score"]["method"]) == ("better", "bootstrap")
    assert "; mean score 0.250 -> 0.375, +0.125 (95% interval 0.1" in describe(result)
    assert compare([answer(0, True, score=1.0)], [answer(0, False, score=0.0)])["score"] is None


@pytest.mark.parametrize(("scale", "pooled"), [(1, True), (100, False)])
def test_scores_are_pooled_only_on_one_scale(scale, pooled):
    old = np.linspace(0.1, 0.4, 20)
    before = scored("a", old.tolist()) + scored("b", (scale * old).tolist())
    result = compare(before, scored("a", (old / 2).tolist()) + scored("b", (2 * scale * old).tolist()))
    assert [own["score"]["conclusion"] for own in result["tasks"].values()] == ["worse", "better"]
    assert bool(result["score"]) == pooled


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(
    ("causes", "caveat", "words"),
    [
        (
            (0, 20, 1),
            "format only",
            "only learned the answer format. Read leniently, accuracy went from 65% to 68%: no",
        ),
        ((20, 0, 0), "truncation only", "only learned to finish in time"),
        ((10, 10, 0), "format and truncation only", "only learned the answer format and to finish in time"),
        ((0, 30, 10), "mostly format", "still better"),
        ((0, 6, 5), "mostly format", "no clear change"),
        ((1, 4, 15), None, ""),
        ((0, 3, 0), None, ""),
    ],
)
def test_a_gain_that_is_not_in_solving_says_so(causes, caveat, words, samples):
    kinds = [{"finish_reason": "length"}, {"lenient_correct": True}, {}]
    wrong = [kind for kind, count in zip(kinds, causes, strict=True) for _ in range(count)]
    same = [answer(f"same {i}", i < 4) for i in range(16)] * samples
    before = [answer(i, False, **kind) for i, kind in enumerate(wrong)] * samples + same
    after = [answer(i, True) for i in range(len(wrong))] * samples + same
    result = compare(before, after)
    assert result["caveat"] == caveat
    assert words in result["summary"] if caveat else result["summary"] is None
    assert compare(after, before)["caveat"] == caveat


def test_a_model_that_took_up_its_tools_did_not_only_learn_to_finish():
    before = [answer(i, False, finish_reason="length", calls=[{"error": "malformed"}]) for i in range(20)]
    result = compare(before, [answer(i, True, calls=[{"error": None}]) for i in range(20)])
    assert (result["caveat"], result["gain_by"]["other"]) == (None, 20)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("lenient", "caveat"), [(False, None), (True, "format only")])
def test_answers_that_are_still_cut_off_did_not_learn_to_finish(lenient, caveat, samples):
    before = sampled([0] * 9, samples, finish_reason="length", lenient_correct=lenient)
    after = sampled([samples] * 9, samples, finish_reason="length")
    for result in (compare(before, after), compare(after, before)):
        assert (result["caveat"], result["change_by"]["truncation"]) == (caveat, 0)


def test_the_limit_explains_only_as_many_samples_as_no_longer_reach_it():
    after = sampled([4] * 9, 4)
    for row in after:
        row["finish_reason"] = "length" if row["sample"] else "stop"
    result = compare(sampled([0] * 9, 4, finish_reason="length"), after)
    assert result["change_by"] == pytest.approx({"truncation": 1 / 4, "format": 0, "other": 3 / 4})


def test_with_every_earlier_answer_cut_off_nothing_else_can_be_compared():
    result = compare(sampled([0] * 9, 1, finish_reason="length"), sampled([1] * 9, 1))
    assert "No problem was finished on both sides" in result["summary"]


BY_AGENT = {"t": Measure(deciders=(Decider("environment", None),))}


def played(*rewards, **fields):
    """A reward in a list is a forfeit's."""
    return [
        answer(i, None, score=each[0], forfeit="IndexError", **fields)
        if isinstance(each, list)
        else answer(i, None, score=each, **fields)
        for i, each in enumerate(rewards)
    ]


def test_forfeits_give_no_verdict_unless_they_rank_last_on_both_sides():
    solved = played(*[-0.1] * 7, [-0.2])
    assert compare(all_lost := played(*[[0]] * 8), solved, BY_AGENT) is None
    assert "agent failed at a limit" in why_no_verdict(all_lost, solved, BY_AGENT)

    result = compare(played(-0.1, *[[-0.2]] * 7), played(*[-0.1] * 8), BY_AGENT)
    assert result["conclusion"] == "better"
    assert "in 7 episodes before and 0 after" in result["summary"]


def test_a_forfeits_reward_is_wrong_and_no_third_value_of_pass_or_fail():
    result = compare(played(*[[0]] * 8), played(*[1] * 6, -1, [-2]), BY_AGENT)
    assert (result["led_by"], result["before"], result["after"], result["score"]) == (
        "accuracy",
        0,
        0.75,
        None,
    )


@pytest.mark.parametrize("rewards", [(0, 1), (0.25, 0.75)], ids=["accuracy", "score"])
@pytest.mark.parametrize("cut", [{"cut_turns": [1]}, {"finish_reason": "length"}, {}])
def test_a_gain_from_being_cut_off_less_is_called_so(rewards, cut):
    result = compare(played(*[rewards[0]] * 8, **cut), played(*[rewards[1]] * 8), BY_AGENT)
    assert (result["conclusion"], "truncation" in (result["caveat"] or "")) == ("better", bool(cut))
