import pytest

from webapp.pages.evals.fates import Consensus, consensus, fate


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([0, 1], "learned"),
        ([0.1, 0.3, None, 0.9], "learned"),
        ([0] * 20 + [1] * 18 + [0, 1], "learned"),
        ([1, 1, 0], "forgotten"),
        ([0, 1, 1, 1, 1, 1, 0, 0], "forgotten"),
        ([0, 1, 0], "unsteady"),
        ([0, 1, 0, 1, 0, 1, 0, 1], "unsteady"),
        ([0, 0.1], "unsteady"),
        ([0, None, 0], "never-solved"),
        ([1, 0.6], "always-solved"),
        ([None], "unscored"),
    ],
)
def test_a_problem_is_classed_by_how_it_began_and_ended(shares, expected):
    assert fate(shares) == expected


def test_answers_agree_however_they_are_written():
    assert consensus({"$1,200": 1, "1200": 2, "1200.0 dollars": 1, "7": 1}, 1) == Consensus("1200", 4, 6)
    assert consensus({"Paris.": 1, "**paris**": 1, "paris": 2}, 0) == Consensus("paris", 4, 4)


@pytest.mark.parametrize(("wrong", "right"), [({"5": 2}, 0), ({"5": 4}, 3), ({"5": 3, "6": 3}, 0), ({}, 9)])
def test_few_or_divided_answers_raise_no_doubt(wrong, right):
    assert consensus(wrong, right) is None
