"""A saddle is never passed off as x*, and a given x* is checked."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl

TARGETS = np.array([0.5, 1.0, 1.5])


def product(depth, idle=0):
    """½(w₀⋯w_depth − y)², beside `idle` coordinates whose curvature is larger."""

    def gradient(x, r):
        w = x[:, :depth]
        others = np.column_stack([np.delete(w, j, axis=1).prod(axis=1) for j in range(depth)])
        residuals = w.prod(axis=1) - TARGETS[r]
        rest = np.linspace(5, 50, idle) * x[:, depth:] + (TARGETS[r, None] - 1)
        return np.hstack([residuals[:, None] * others, rest])

    return {"gradient": gradient, "n": 3, "d": depth + idle}


STATIONARY_AT_ZERO = {
    "saddle": product(2),
    "one falling direction of many": product(2, idle=200),
    "zero Hessian": product(3),
    "deeper": product(4),
    "zero Hessian beside curved directions": product(3, idle=20),
    "in a box": {**product(2), "project": lambda x: np.clip(x, 0, 2)},
    "maximum": {"gradient": lambda x, r: np.sin(-x), "n": 2, "d": 1},
    "inflection": {"gradient": lambda x, r: x**2, "n": 2, "d": 1},
}


@pytest.mark.parametrize("convex", [None, True])
@pytest.mark.parametrize("name", STATIONARY_AT_ZERO)
def test_saddles_and_maxima_are_refused(name, convex):
    options = {**STATIONARY_AT_ZERO[name], "convex": convex}
    with pytest.raises(cl.NoMinimizerError, match=r"saddle.*x0="):
        cl.custom(**options).minimizer()
    with pytest.raises(cl.NoMinimizerError, match=r"minimizer=.*not the minimiser"):
        cl.custom(**options, minimizer=np.zeros(options["d"])).minimizer()


def test_a_non_convex_problem_is_not_searched_but_may_be_given_its_minimiser():
    problem = cl.custom(**product(2), convex=False, L=3.0)
    assert (problem.convex, problem.least_curvature) == (False, -3)
    with pytest.raises(cl.NoMinimizerError, match=r"not convex.*x0=.*loss_curve.*squared_gradient"):
        problem.minimizer()
    assert_array_equal(
        cl.custom(**product(2), convex=False, minimizer=[2, 0.5]).minimizer(), [2, 0.5]
    )
    concave = {"gradient": lambda x, r: -x, "n": 2, "d": 2, "project": lambda x: np.clip(x, -1, 1)}
    assert_array_equal(cl.custom(**concave, convex=False, minimizer=[1, -1]).minimizer(), [1, -1])


@pytest.mark.parametrize("l2, radius", [(0.0, None), (0.05, None), (0.05, 0.3)])
@pytest.mark.parametrize("d", [1, 8])
@pytest.mark.parametrize("loss", truth.LOSSES)
def test_a_given_minimiser_is_checked_at_kinks_and_boundaries_too(loss, d, l2, radius):
    X, y = truth.data(loss, 41, d)
    built_in, model = (
        getattr(cl, loss)(X, y, l2=l2, radius=radius),
        truth.linear(loss, X, y, l2, radius),
    )
    optimum, random = built_in.minimizer(), np.random.default_rng(0)

    def given(x):
        project = model.project if radius else None
        return cl.custom(model.gradient, n=41, d=d, project=project, minimizer=x)

    assert_allclose(given(optimum).minimizer(), optimum)
    assert given(optimum).rows_on_kinks(optimum) == built_in.rows_on_kinks(optimum)
    given(model.project(optimum * (1 + 1e-9 * random.normal(size=d)))).minimizer()
    # The optimum for another l2 lies on kinks as well, but on the wrong ones.
    wrong = [0.999 * optimum, 0 * optimum, getattr(cl, loss)(X, y, l2=3.0, radius=0.29).minimizer()]
    if d > 1:
        wrong.append(model.project(optimum + 1e-3 * random.normal(size=d)))
    for x in wrong:
        with pytest.raises(cl.NoMinimizerError, match=r"minimizer=.*still falls"):
            given(x).minimizer()


def test_a_coordinate_that_is_exactly_on_its_kink_is_not_decided_by_rounding():
    lasso = cl.custom(lambda x, r: x - [0.5, 3] + np.sign(x), n=2, d=2, minimizer=[0, 2])
    assert lasso.rows_on_kinks(lasso.minimizer()) == 0
