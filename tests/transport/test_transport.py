import subprocess
import sys

import numpy as np
import pytest
import truth
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, stats
from scipy.optimize import linear_sum_assignment, linprog

import coupling_lab as cl
from coupling_lab.transport import simplex
from coupling_lab.transport.solver import cost_matrix, distinct_rows, solve, solve_costs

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


def test_what_is_no_cloud_gets_advice_that_fits_it():
    run = cl.record(cl.example(n=6), 0.1, replicas=4)
    masked = np.ma.masked_greater([1.0, 9.0], 5)
    for x, advice in [
        (run, r"x\.iterates\[:, -1\]"),
        (run.iterates, r"x\[:, -1\]"),
        (sparse.eye_array(2), r"x\.toarray"),
        (masked, "x has masked"),
        ([masked, masked], "x has masked"),
        (["a"], "numbers"),
    ]:
        with pytest.raises((TypeError, ValueError), match=advice) as refusal:
            cl.wasserstein(x, [0.0])
        assert "diverged" not in str(refusal.value)
    with pytest.raises(ValueError, match="x0 has masked"):
        cl.record(cl.least_squares(np.eye(2), [1, 2]), 0.1, x0=masked)


@pytest.mark.parametrize("weights", [[1], [[1, 1]], [2, -1], [0, 0], [1, np.nan], [1, np.inf]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="y_weights"):
        cl.wasserstein([0, 1], [0, 1], y_weights=weights)


WEIGHTS = {
    "plain": lambda random, size: random.random(size),
    "whole": lambda random, size: random.integers(1, 10**9, size),
    "zeros": lambda random, size: random.random(size) * (np.arange(size) % 3 == 0),
    "all tiny": lambda random, size: 1e-300 * random.random(size),
    "all huge": lambda random, size: 1e308 * random.random(size),
    "widely varying": lambda random, size: 10 ** random.uniform(-40, 0, size),
}


def shares(weights):
    return weights / weights.max() / (weights / weights.max()).sum()


def linear_program(x, a, y, b, p):
    costs = np.linalg.norm(x[:, None] - y, axis=2) ** p
    sums = [np.kron(np.eye(len(x)), np.ones(len(y))), np.kron(np.ones(len(x)), np.eye(len(y)))]
    options = {"primal_feasibility_tolerance": 1e-10, "presolve": False}
    masses = np.concatenate([shares(a), shares(b)])
    return linprog(costs.ravel(), A_eq=np.vstack(sums), b_eq=masses, options=options).fun ** (1 / p)


@pytest.fixture(params=["all arcs", "few arcs"])
def either_simplex(request, monkeypatch):
    if request.param == "few arcs":
        monkeypatch.setattr(simplex, "MOST_DENSE_PAIRS", 0)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_weighted_clouds_match_scipy_and_a_linear_program(kind, either_simplex):
    for seed in range(10):
        random, p = np.random.default_rng(seed), 1 + seed % 2
        x, y = clouds(*random.integers(1, 40, 2), 3, seed)
        a, b = WEIGHTS[kind](random, len(x)), WEIGHTS[kind](random, len(y))
        expected = linear_program(x, a, y, b, p)
        assert cl.wasserstein(x, y, p=p, x_weights=a, y_weights=b) == pytest.approx(expected, 1e-8)
        assert solve(x, shares(a), y, shares(b), p).cost == pytest.approx(expected**p, 1e-8)
        on_a_line = stats.wasserstein_distance(x[:, 0], y[:, 0], shares(a), shares(b))
        found = cl.wasserstein(x[:, 0], y[:, 0], p=1, x_weights=a, y_weights=b)
        assert found == pytest.approx(on_a_line, rel=1e-12)
        assert solve(x[:, :1], shares(a), y[:, :1], shares(b), 1).cost == pytest.approx(on_a_line)


@both_orders
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("weight", [1e-9, 1e-15, 1e-30, 1e-100])
def test_a_tiny_weight_counts_alone_and_far_away(weight, d, p, either_simplex):
    assert cl.wasserstein(
        np.eye(2, d, -1), np.zeros((1, d)), p=p, x_weights=[1, weight]
    ) == pytest.approx((weight / (1 + weight)) ** (1 / p), rel=1e-9, abs=0)
    # The far point adds 1 to the cost, wherever its mass goes.
    x, y = clouds(20, 30, d)
    a, b = shares(np.abs(x[:, 0])), np.abs(y[:, 0])
    with_far = np.vstack([x, np.eye(1, d) * weight ** (-1 / p)])
    found = cl.wasserstein(with_far, y, p=p, x_weights=[*a, weight], y_weights=b)
    assert found**p == pytest.approx(linear_program(x, a, y, b, p) ** p + 1, rel=1e-6 + weight**0.4)


@both_orders
@pytest.mark.parametrize("d", [1, 2])
def test_rounding_the_weights_moves_no_mass(d, p, either_simplex):
    x = clouds(30, 1, d)[0]
    x[0], weights = 1e7, 10 ** np.random.default_rng(0).uniform(-20, 0, 30)
    both = {"x_weights": weights, "y_weights": np.tile(weights[::-1], 3), "p": p}
    same = np.tile(x[::-1], (3, 1))
    assert cl.wasserstein(x, same, **both) == 0
    assert cl.wasserstein(x, same + 0.5 * np.eye(1, d), **both) == pytest.approx(0.5, rel=1e-6)


@both_orders
@pytest.mark.parametrize("decades", [1, 12, 30])
def test_close_clouds_on_a_line_in_the_plane_match_the_sorted_plan(decades, p):
    # Tripling rounds the weights, so specks of mass must go far.
    for seed in range(20):
        random = np.random.default_rng(seed)
        x, weights = random.normal(size=(40, 1)), 10 ** random.uniform(-decades, 0, 40)
        y = x + 1e-3 * random.normal(size=x.shape)
        both = {"x_weights": weights, "y_weights": 3 * weights, "p": p}
        in_plane = cl.wasserstein(x * [0.6, 0.8], y * [0.6, 0.8], **both)
        assert in_plane == pytest.approx(cl.wasserstein(x, y, **both), rel=1e-6)


@pytest.mark.parametrize("n", [49_749, 200_000, 10**8 + 7])
def test_large_whole_masses_stay_exact(n):
    # All but 2/n of the mass stays where it is, as in a mixture at position 2.
    for seed in range(20):
        y, far = clouds(9, 1, 2, seed)[0], np.array([[50.0, 0.0]])
        counts = np.random.default_rng(seed).integers(1, 10**5, 9)
        masses = np.append(counts * (n - 2), 2 * counts.sum())
        expected = 2 / n * np.average(np.linalg.norm(y - far, axis=1), weights=counts)
        assert solve(np.vstack([y, far]), masses, y, counts, 1).cost == pytest.approx(expected)


def test_distinct_rows_keep_their_first_order():
    points, places = distinct_rows(np.array([[1.0], [0.0], [1.0]]))
    assert (points.tolist(), places.tolist()) == ([[1.0], [0.0]], [0, 1, 0])


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [1, 2])
def test_the_potentials_are_feasible_and_attain_the_cost(d, p):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(12, d)), random.normal(size=(8, d))
    for a, b in [(random.random(12), random.random(8)), (np.ones(12), np.ones(8))]:
        plan = solve(x, a, y, b, p, dual=True)
        at_x, at_y = plan.potentials
        assert (at_x[:, None] + at_y <= cost_matrix(x, y, p) + 1e-12).all()
        assert np.average(at_x, weights=a) + np.average(at_y, weights=b) == pytest.approx(plan.cost)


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
