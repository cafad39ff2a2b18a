import math

import numpy as np
import pytest

from coupling_lab import Estimate
from coupling_lab.statistics.ratios import difference, ratio


def test_normal_limits_add_as_variances_do():
    assert difference(Estimate(10, 7, 13), Estimate(1, -3, 5)) == Estimate(9, 4, 14)


def test_each_end_takes_the_margins_that_push_it():
    found = ratio(Estimate(*np.exp([0, -3, 5])), Estimate(*np.exp([1, -11, 5])))
    assert np.log([found.value, found.lower, found.upper]) == pytest.approx([-1, -6, 12])


def test_zero_and_infinite_ends():
    some, zero = Estimate(2, 1, 4), Estimate(0, 0, 0.5)
    assert ratio(zero, some) == Estimate(0, 0, 0.5)
    assert ratio(some, zero) == Estimate(math.inf, 2, math.inf)
    assert ratio(some, Estimate(2, 0, math.inf)) == Estimate(1, 0, math.inf)
    assert math.isnan(ratio(zero, zero).value) and math.isnan(
        ratio(Estimate(-1, -2, 0), some).value
    )
