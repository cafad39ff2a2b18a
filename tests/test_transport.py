import subprocess
import sys

import numpy as np
import pytest
import truth
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

import coupling_lab as cl
from coupling_lab.transport.solver import cost_matrix, solve_costs

both_orders = pytest.mark.parametrize("p", [1, 2])
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def clouds(m, n, d, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(m, d)), random.normal(size=(n, d)) + 0.3


@both_orders
@pytest.mark.parametrize(("m", "n", "d"), [(20, 20, 3), (12, 31, 2), (17, 9, 1), (1, 5, 4)])
def test_matches_a_linear_program_at_equal_and_unequal_sizes(m, n, d, p):
    x, y = clouds(m, n, d)
    assert cl.wasserstein(x, y, p=p) == pytest.approx(truth.transport(x, y, p), rel=1e-9)


@both_orders
def test_returns_the_distance_and_not_its_power(p):
    assert cl.wasserstein([[0, 0]], [[3, 4]], p=p) == pytest.approx(5)


@both_orders
def test_a_tight_cloud_far_from_zero_keeps_its_digits(p):
    x, y = clouds(30, 41, 3)
    near = cl.wasserstein(100 + 1e-6 * x, 100 + 1e-6 * y, p=p)
    assert near == pytest.approx(1e-6 * truth.transport(x, y, p), rel=1e-6, abs=0)


@both_orders
@pytest.mark.parametrize("scale", [1e-7, 1e-14, 1e-200, 1e200])
def test_tiny_and_huge_costs(scale, p):
    x, y = clouds(30, 41, 3)
    assert cl.wasserstein(scale * x, scale * y, p=p) / scale == pytest.approx(
        truth.transport(x, y, p)
    )


@both_orders
@pytest.mark.parametrize("far", [1e4, 1e7, 1e14])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_far_outlier_in_both_clouds_does_not_blind_the_solver(far, copies, p):
    x, y = clouds(299, 299, 2)
    costs = np.linalg.norm(x[:, None] - y, axis=2) ** p
    expected = (costs[linear_sum_assignment(costs)].sum() / 300) ** (1 / p)
    x, y = (np.vstack([cloud, [far, far]]) for cloud in (x, y))
    assert cl.wasserstein(x, np.tile(y, (copies, 1)), p=p) == pytest.approx(expected, rel=1e-8)


def test_thousands_of_points_are_solved_to_the_end():
    # A cloud and its translate are exactly the shift apart.
    x = clouds(3000, 1, 2)[0]
    assert cl.wasserstein(x, x[::-1] + np.array([0.3, 0.4])) == pytest.approx(0.5, rel=1e-9)


@both_orders
def test_the_potentials_certify_the_cost(p):
    x, y = clouds(25, 18, 2)
    a, b = np.arange(1, 26), np.arange(18, 0, -1)
    costs = cost_matrix(x, y, p)
    plan = solve_costs(costs, a, b, dual=True)
    dual = np.average((costs - plan.potential).min(axis=1), weights=a)
    assert dual + np.average(plan.potential, weights=b) == pytest.approx(plan.cost, rel=1e-10)
    np.testing.assert_allclose(np.bincount(plan.sources, plan.mass), a / a.sum())


def test_integers_on_a_line():
    assert cl.wasserstein(np.array([0, 1, 2]), np.array([1, 2, 6]), p=1) == pytest.approx(2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_point_that_is_not_finite_is_refused(bad):
    with pytest.raises(ValueError, match=r"y must be finite.*diverged"):
        cl.wasserstein([[0.0, 1.0]], [[0.0, bad]])


@pytest.mark.parametrize(
    ("x", "y", "p", "cause"),
    [
        (np.ones((2, 2)), np.ones((2, 3)), 2, "dimension"),
        (np.ones((0, 2)), np.ones((2, 2)), 2, "non-empty"),
        (np.ones((2, 1, 2)), np.ones((2, 2)), 2, "row vectors"),
        (np.ones((2, 2)), np.ones((2, 2)), 3, "p must"),
        (*clouds(10**6, 10**6, 2), 2, "too large for memory"),
    ],
)
def test_bad_arguments_are_named(x, y, p, cause):
    with pytest.raises(ValueError, match=cause):
        cl.wasserstein(x, y, p=p)


def test_pot_loads_only_when_it_is_needed():
    code = (
        "import sys, coupling_lab as cl; cl.wasserstein([0], [1]); assert 'ot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


points = st.integers(1, 7).flatmap(
    lambda size: arrays(float, (size, 2), elements=st.integers(-800, 800).map(lambda k: k / 8))
)


@quick
@given(points, points, points, st.sampled_from([1, 2]))
def test_it_is_a_metric(x, y, z, p):
    def w(a, b):
        return cl.wasserstein(a, b, p=p)

    assert w(x, np.tile(x[::-1], (2, 1))) == 0
    assert w(x, y) == pytest.approx(w(y, x), rel=1e-9)
    assert w(x, y) >= np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)) - 1e-9
    assert w(x, z) <= w(x, y) + w(y, z) + 1e-9
    assert (w(x, y) > 0) == (truth.transport(x, y, p) > 1e-6)


@quick
@given(points, points, st.integers(-12, 12), st.integers(-1000, 1000), st.sampled_from([1, 2]))
def test_it_respects_scaling_and_translation(x, y, decades, shift, p):
    plain, scale = cl.wasserstein(x, y, p=p), -(10.0**decades)
    assert cl.wasserstein(scale * x, scale * y, p=p) / -scale == pytest.approx(plain, rel=1e-8)
    assert cl.wasserstein(x + shift, y + shift, p=p) == pytest.approx(plain, rel=1e-8)
