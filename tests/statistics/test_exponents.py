import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coupling_lab as cl
from coupling_lab.statistics.exponents import curve_exponent, upper_end_exponent

X, VALUE = np.array([1.0, 2, 4, 8]), np.array([1.0, 0.3, 0.05, 0.02])
GOOD = {"x": X, "value": VALUE, "lower": 0.999 * VALUE, "upper": 1.001 * VALUE}


def test_with_precise_points_the_interval_is_that_of_regression():
    line, fit = stats.linregress(np.log(X), np.log(VALUE)), cl.fit_exponent(**GOOD, confidence=0.9)
    expected = stats.t.interval(0.9, 2, line.slope, line.stderr)
    assert (fit.lower, fit.upper) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"confidence": 95}, "confidence"),
        ({"value": np.ma.masked_greater(VALUE, 0.5)}, "value has masked"),
        ({"lower": [0.01]}, "lower must hold one number for each of the 4"),
        ({"upper": 2.0}, "upper must hold one number"),
        ({"x": X[:, None]}, "x must hold one number"),
        ({"upper": [2, 2, np.nan, 2]}, "upper must be finite"),
        ({"lower": [0.9, 0.4, 0.04, 0.01]}, "lower must not exceed upper, but does at x = 2"),
        ({"value": -VALUE}, "positive"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        cl.fit_exponent(**GOOD | change)


def test_an_empty_mask_changes_nothing():
    assert cl.fit_exponent(**GOOD | {"x": np.ma.array(X)}) == cl.fit_exponent(**GOOD)


def test_a_curve_with_an_unbounded_point_has_no_exponent():
    assert curve_exponent(pd.DataFrame(GOOD | {"upper": [2, 2, np.inf, 2]}), "x", "value") is None


def test_a_distances_exponent_is_its_upper_ends_at_small_steps():
    upper = np.array([1.0, 4, 16, 17])
    rows = pd.DataFrame({"step_size": X, "lower": 0.0, "estimate": upper - 0.01, "upper": upper})
    fit = upper_end_exponent(rows, fit_below=4)
    assert fit.value == pytest.approx(2) and fit.upper - fit.lower < 0.02


def test_two_points_pass_their_relative_errors_on_to_the_slope():
    fit = cl.fit_exponent([1, np.e], [100, 1], [97, 0.96], [103, 1.04])
    assert fit.upper - fit.value == pytest.approx(0.05)
