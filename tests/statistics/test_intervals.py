"""Each part of the limits for a mean or a median, against a truth of its own."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, stats

from coupling_lab.statistics.intervals import Moments, PowerSums, median_limits, skew_term

SKEWED = np.random.default_rng(0).exponential(size=40)


def test_without_skew_and_unseen_draws_the_limits_are_students():
    _, *found = replace(Moments.of(SKEWED), skewness=0.0, extreme=0.0).limits(0.025)
    assert found == pytest.approx(stats.ttest_1samp(SKEWED, 0).confidence_interval(0.95))


def test_the_skew_term_is_how_far_skew_shifts_the_quantiles_of_students_ratio():
    draws = np.random.default_rng(0).exponential(size=(20, 2000, 100))  # their skewness is 2
    ratios = (draws.mean(axis=2) - 1) / stats.sem(draws, axis=2)
    shifts = -np.quantile(ratios, [0.025, 0.975], axis=1).mean(axis=0)
    assert abs(shifts.mean() - skew_term(2.0, 100, 0.025)) < 4 * stats.sem(shifts)


def test_skew_widens_the_long_side_whichever_that_is():
    (mean, lower, upper), mirrored = (Moments.of(x).limits(0.025) for x in (SKEWED, -SKEWED))
    assert upper - mean > mean - lower and mirrored == pytest.approx((-mean, -upper, -lower))


def test_the_deviation_of_a_weighted_mean_is_that_of_its_draws_influence():
    weights = np.random.default_rng(1).uniform(0.1, 2, 40)
    nudged = [np.average(SKEWED, weights=weights * (1 + 1e-7 * one)) for one in np.eye(40)]
    influence = 40 * (nudged - np.average(SKEWED, weights=weights)) / 1e-7
    assert Moments.of(SKEWED, weights).deviation == pytest.approx(influence.std(), rel=1e-5)


def test_an_unseen_draw_in_a_power_law_lies_at_its_mean_beyond_the_largest():
    count, index = 1000, 0.48
    beyond = integrate.quad(stats.pareto(1 / index).sf, 1, np.inf)[0] + 1
    _, _, upper = Moments(count, 0.0, 0.0, 0.0, 1.0, index).limits(0.025)
    share = upper / beyond  # the chance of an event that 1 sample in 40 misses
    assert stats.poisson.pmf(0, count * share) == pytest.approx(0.025)


def test_power_sums_of_two_parts_give_the_moments_of_the_whole():
    found = (PowerSums.of(SKEWED[:7]) + PowerSums.of(SKEWED[7:])).moments()
    exact = SKEWED.mean(), SKEWED.std(), stats.skew(SKEWED), SKEWED.max() - SKEWED.mean()
    assert (found.mean, found.deviation, found.skewness, found.extreme) == pytest.approx(exact)


@pytest.mark.parametrize("count", [33, 401, 10_001])
def test_the_ranks_of_a_medians_limits_are_those_that_the_binomial_law_needs(count):
    _, lower, upper = median_limits(np.arange(1.0, count + 1), np.ones(count), 0.025)
    rank = stats.binom.ppf(0.025, count, 0.5)  # the highest that is low enough
    assert rank - 2 <= lower <= rank and upper == count + 1 - lower
