import numpy as np
import pytest
from scipy import stats

from rlcore.stats.intervals import ALPHA, bootstrap_interval, mcnemar, paired_interval, sign_flip
from rlcore.stats.paired import UNCLEAR, mean_change

TRIALS = 600
AT_MOST = ALPHA + 2 * np.sqrt(ALPHA * (1 - ALPHA) / TRIALS)


@pytest.mark.parametrize(("n", "error"), [(2, 1e-9), (7, 1e-9), (12, 1e-9), (40, 0.02), (1000, 0.04)])
def test_the_sign_flip_test_agrees_with_scipy(n, error):
    differences = np.random.default_rng(n).normal(1.3 / n**0.5, 1, n)
    expected = stats.ttest_1samp(differences, 0)
    if n < 100:
        expected = stats.permutation_test(
            [differences], np.mean, permutation_type="samples", vectorized=True, rng=0
        )
    assert sign_flip(differences) == pytest.approx(expected.pvalue, abs=error)


@pytest.mark.parametrize(("fixed", "broken"), [(6, 0), (9, 3), (0, 0), (4, 4)])
def test_on_right_or_wrong_answers_it_is_mcnemar(fixed, broken):
    differences = np.array([1.0] * fixed + [-1.0] * broken + [0.0] * 20)
    assert sign_flip(differences) == pytest.approx(mcnemar(fixed, broken))


@pytest.mark.parametrize("n", [30, 250, 100_000])
def test_the_interval_agrees_with_students_on_normal_scores(n):
    differences = np.random.default_rng(n).normal(0.2, 3, n)
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    assert bootstrap_interval(differences, 10) == pytest.approx((low, high), abs=0.06 * (high - low))


def test_the_interval_leans_with_skewed_scores_as_scipys_does():
    differences = np.random.default_rng(0).exponential(1, 80)
    low, high = bootstrap_interval(differences, 10)
    expected = stats.bootstrap([differences], np.mean, method="BCa", rng=0).confidence_interval
    assert (low, high) == pytest.approx(expected, abs=0.06 * (high - low))
    assert high - differences.mean() > differences.mean() - low


@pytest.mark.parametrize(("fixed", "broken", "n"), [(0, 0, 30), (2, 1, 30), (0, 1, 200)])
def test_too_few_changes_to_resample_still_have_an_interval(fixed, broken, n):
    differences = np.array([1.0] * fixed + [-1.0] * broken + [0.0] * (n - fixed - broken))
    assert bootstrap_interval(differences, 1) == pytest.approx(paired_interval(fixed, broken, n))


def claims(before, after):
    """The share of trials with a clear change. Both are (trials, problems, samples)."""
    trials = (list(zip(*sides, strict=True)) for sides in zip(before.tolist(), after.tolist(), strict=True))
    return np.mean([mean_change(pairs, float)["conclusion"] != UNCLEAR for pairs in trials])


def answers(rng, chances, samples):
    return rng.random((*chances.shape, samples)) < chances[..., None]


@pytest.mark.parametrize("n", [8, 30, 200, 5000])
def test_with_no_true_change_right_or_wrong_answers_seldom_show_one(n):
    rng = np.random.default_rng(n)
    for flips in (0.01, 0.1, 0.4):
        trials = rng.multinomial(n, [flips, flips, 1 - 2 * flips], 2000)
        assert np.mean([mcnemar(fixed, broken) < ALPHA for fixed, broken, _ in trials]) <= ALPHA + 0.01


@pytest.mark.parametrize(
    ("n", "difficulty", "samples"),
    [(8, (2, 2), (4, 4)), (30, (0.1, 3), (8, 8)), (30, (2, 100), (1, 16))],
    ids=["few", "sparse", "one sample against many"],
)
def test_with_no_true_change_samples_seldom_show_one(n, difficulty, samples):
    rng = np.random.default_rng(0)
    chances = rng.beta(*difficulty, (TRIALS, n))
    assert claims(*(answers(rng, chances, each) for each in samples)) <= AT_MOST


def test_the_samples_of_a_problem_are_not_independent_trials():
    rng = np.random.default_rng(0)
    # Each model is good at its own problems, and neither is better.
    before, after = (answers(rng, rng.beta(0.3, 0.3, (TRIALS, 30)), 32) for _ in range(2))
    pooled = stats.ttest_ind(before.reshape(TRIALS, -1), after.reshape(TRIALS, -1), axis=1)
    assert np.mean(pooled.pvalue < ALPHA) > 0.5
    assert claims(before, after) <= AT_MOST


@pytest.mark.parametrize(("n", "zeros"), [(7, 0), (40, 0), (40, 0.85)])
def test_with_no_true_change_skewed_scores_seldom_show_one(n, zeros):
    rng = np.random.default_rng(0)
    shape = (2, TRIALS, n, 1)
    assert claims(*rng.lognormal(0, 1.5, shape) * (rng.random(shape) >= zeros)) <= AT_MOST


def test_a_true_change_is_found():
    rng = np.random.default_rng(0)
    chances = 0.8 * rng.beta(1, 2, (100, 30))
    assert claims(answers(rng, chances, 16), answers(rng, chances + 0.1, 16)) > 0.85
    scores = rng.normal(0, 1, (2, 100, 30, 1))
    assert claims(scores[0], scores[1] + 1) > 0.85


def test_the_interval_covers_a_true_change():
    differences = np.random.default_rng(0).exponential(1, (TRIALS, 30))
    intervals = [bootstrap_interval(each, 10) for each in differences]
    assert np.mean([low <= 1 <= high for low, high in intervals]) > 0.92
