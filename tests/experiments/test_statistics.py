import numpy as np
import pytest

from rlrun.experiments.results import value_of
from rlrun.experiments.statistics import half_width, interquartile_mean, ranking, verdict
from rlrun.records import EvalResult


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    # The middle four are 2, 3, 4 and 11. The median is 3.5 and the mean 130.125.
    assert interquartile_mean(np.array([1000, 3, 0, 11, 2, 1, 4, 20.0])) == 5
    assert interquartile_mean(np.array([0, 1, 2, 6, 100.0])) == 3
    assert interquartile_mean(np.array([0, 3, 9.0])) == 4


def test_the_interval_is_the_wider_of_the_means_and_yuens():
    # The t quantiles are 4.303 for 2 degrees of freedom and 2.776 for 4. Winsorized, the first sample is 2, 2, 3, 4, 4,
    # whose squares about the mean sum to 4. The second is then all zeros, and the error of its mean is 0.2.
    spread, tied = ranking([[1, 2, 3, 4, 5], [0, 0, 1, 0, 0]])
    half = 4.303 * (4 / (3 * 2)) ** 0.5
    assert spread.ci == pytest.approx((3 - half, 3 + half), abs=1e-3)
    assert (tied.iqm, tied.ci) == (0, pytest.approx((-2.776 * 0.2, 2.776 * 0.2), abs=1e-3))


@pytest.mark.parametrize(
    ("draw", "coverages"),
    [
        (lambda random, shape: random.normal(size=shape), [95, 98, 96]),
        (lambda random, shape: random.exponential(size=shape), [93, 97, 97]),
        (lambda random, shape: random.random(shape), [92, 96, 94]),
        (lambda random, shape: random.normal(size=shape).clip(max=0), [83, 92, 96]),
        (lambda random, shape: random.normal(size=shape) - 20 * (random.random(shape) < 0.3), [78, 85, 96]),
    ],
    ids=["normal", "exponential", "uniform", "half at a ceiling", "three in ten fail"],
)
def test_the_interval_covers_as_often_as_the_docs_say(draw, coverages):
    random = np.random.default_rng(0)
    true = interquartile_mean(draw(random, 10**6))
    samples = (draw(random, (seeds, 40_000)) for seeds in (3, 5, 10))
    found = [100 * np.mean(abs(interquartile_mean(values) - true) <= half_width(values)) for values in samples]
    assert found == pytest.approx(coverages, abs=1)


def test_the_order_of_the_seeds_changes_nothing():
    values = np.random.default_rng(0).normal(size=30)
    assert ranking([values])[0].ci == ranking([values[::-1]])[0].ci


def test_ranking_and_overlaps():
    standings = ranking([[-9, -7], [], [4, 4.2], [3], [5, 5.2]])
    assert [(one.position, one.iqm, one.overlaps) for one in standings] == [
        (4, 5.1, [2, 4]),
        (2, 4.1, [1, 4]),
        (3, 3, []),
        (0, -8, [1, 2]),
        (1, None, []),
    ]
    assert [one.ci is None for one in standings] == [False, False, True, False, True]
    assert [one.overlaps for one in ranking([[4, 4.1], [8, 8.1]])] == [[], []]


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
