import numpy as np
import pytest

from rlrun.experiments.results import value_of
from rlrun.experiments.statistics import interquartile_mean, ranking, verdict
from rlrun.records import EvalResult


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    # The middle four are 2, 3, 4 and 11. The median is 3.5 and the mean 130.125.
    assert interquartile_mean(np.array([1000, 3, 0, 11, 2, 1, 4, 20.0])) == 5
    assert interquartile_mean(np.array([0, 1, 2, 6, 100.0])) == 3
    assert interquartile_mean(np.array([0, 3, 9.0])) == 4


def test_the_interval_holds_the_middle_95_percent_of_the_resamples():
    # A resample of five has k ones, and its IQM is 0, 0, 1/3, 2/3, 1, 1 for k = 0 to 5. With one 1 among the seeds,
    # P(k <= 2) = 0.942 and P(k <= 3) = 0.993, so the 97.5th percentile is 2/3.
    (standing,) = ranking([[0, 0, 1, 0, 0]])
    assert (standing.iqm, standing.ci) == (0, pytest.approx((0, 2 / 3)))


def test_the_order_of_the_seeds_changes_nothing():
    values = np.random.default_rng(0).normal(size=30)
    assert ranking([values])[0].ci == ranking([values[::-1]])[0].ci


def test_ranking_and_overlaps():
    # Two seeds give the interval from one to the other.
    standings = ranking([[-9, -7], [], [4, 8], [3], [7, 11]])
    assert standings == [
        (4, 9, (7, 11), [2]),
        (2, 6, (4, 8), [1]),
        (3, 3, None, []),
        (0, -8, (-9, -7), []),
        (1, None, None, []),
    ]


def test_equal_returns_overlap_whatever_their_rounding():
    assert ranking([[0.1 + 0.2] * 2, [0.3] * 2])[0].overlaps == [2]


@pytest.mark.parametrize(
    ("intervals", "counts", "said"),
    [
        ([(7, 11), (1, 2), (0, 8)], [5, 5, 5], "The best interval overlaps that of rank 3: these seeds do not settle"),
        ([(7, 11), (1, 2), None], [5, 5, 0], "The best interval overlaps no other."),
        ([(7, 11)], [4], "With fewer than 5 seeds"),
        ([None, None], [1, 1], "One seed gives no interval"),
        ([(7, 11), (1, 2), None], [5, 5, 1], "The best interval overlaps no other. One seed gives no interval"),
        ([None], [0], "No run has"),
    ],
)
def test_the_verdict(intervals, counts, said):
    assert verdict(intervals, counts).startswith(said)


def test_a_score_comes_before_an_exact_return_and_that_before_a_mean():
    played = ("run", "weights", 1, 3.0, 0.0, 1.0, 0, [3.0])
    known = [{"score": 0.0, "exact_return": 2.0}, {"exact_return": 0.0}, {}]
    assert [value_of(EvalResult(*played, **values)) for values in known] == [0, 0, 3]
