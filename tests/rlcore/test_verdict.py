import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from rlcore.stats import mcnemar, paired_interval, wilson
from rlcore.verdict import compare, describe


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
    ("counts", "conclusion"),
    [((5, 0, 9, 6), "no clear change"), ((0, 0, 9, 6), "no clear change"), ((1, 12, 50, 9), "worse")],
)
def test_only_enough_evidence_is_a_change(counts, conclusion):
    assert verdict(*counts)["conclusion"] == conclusion


def test_the_gain_is_split_by_why_the_wrong_answer_was_wrong():
    before = [
        answer(0, False, finish_reason="length"),
        answer(1, False, lenient_correct=True),
        answer(2, True),
    ]
    after = [answer(0, True), answer(1, True), answer(2, False, task="u")]
    result = compare([*before, answer(3, None), answer(4, True)], [*after, answer(3, True)])
    assert (result["n"], result["unscored"]) == (3, 1)
    assert result["gain_by"] == {"truncation": 1, "format": 1, "other": -1}
    assert {task: part["n"] for task, part in result["tasks"].items()} == {"t": 2, "u": 1}
