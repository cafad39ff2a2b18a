"""The mean gap of a few runs, and the allowance for their being few."""

import numpy as np
import pytest
from scipy import stats

from coupling_lab.statistics.allowance import Allowance
from coupling_lab.statistics.gaps import coefficients, mean_gap

IS_UNUSED = np.array([[[1, 1, 0, 0]], [[0, 0, 1, 1]]])  # two runs, each a group of its own


class Passing:
    """In place of an allowance, it hands back the moments that it gets."""

    def gap_limits(self, moments):
        return moments


def moments(losses):
    groups = list(zip(np.array(losses, float)[:, None], coefficients(IS_UNUSED), strict=True))
    return mean_gap(groups.__getitem__, 2, 0.025, allowance=Passing())


def test_rows_that_are_harder_in_every_run_give_no_gap_and_no_noise():
    found = moments([[5, 3, 1, 0], [6, 4, 2, 1]])
    assert (found.mean, found.deviation) == pytest.approx((0, 0))


def test_two_gaps_that_agree_get_their_variance_from_the_rows():
    """Each row's loss is 1 higher in the run that has not used it, which gives four terms of ¼."""
    found = moments(IS_UNUSED[:, 0])
    assert found.mean == pytest.approx(1)
    assert found.deviation**2 / (2 - 1) == pytest.approx(2 * (4 / 4**2) / 2)


@pytest.mark.parametrize("runs", [3, 16])
def test_a_raised_spread_is_short_of_the_true_one_only_with_the_tails_chance(runs):
    spreads = np.random.default_rng(0).normal(size=(runs, 40_000)).std(axis=0, ddof=1)
    is_short = Allowance(np.ones(5), np.ones(5), runs, 0.025)._factor * spreads < 1
    assert abs(is_short.mean() - 0.025) < 4 * stats.sem(is_short)
