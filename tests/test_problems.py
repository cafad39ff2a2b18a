"""Values, derivatives and constants of the built-in problems."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose
from scipy import sparse

import coupling_lab as cl

CASES = [(loss, form) for loss in truth.LOSSES for form in (np.asarray, sparse.csr_array)]
CASES += [("quadratic", None), ("piecewise", None)]
SMOOTH_CASES = [case for case in CASES if case[0] not in ("hinge", "absolute")]


def build(loss, form=np.asarray, l2=0.2, radius=None):
    if loss == "piecewise":
        return cl.example("piecewise-quadratic", n=12), truth.piecewise(12)
    if loss == "quadratic":
        H, b = truth.random_quadratic(12, 3)
        return cl.quadratic(H, b, radius=radius), truth.quadratic(H, b, radius)
    X, y = truth.data(loss, 12, 3, density=0.7)
    problem = getattr(cl, loss)(form(X), y, l2=l2, radius=radius)
    return problem, truth.linear(loss, X, y, l2, radius)


def points(problem, count=3000, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, problem.d)) * 10 ** random.uniform(-2, 1, (count, 1))
    return x, random.integers(problem.n, size=count)


@pytest.mark.parametrize("loss, form", CASES)
def test_values_gradients_and_divergences(loss, form):
    problem, model = build(loss, form)
    (x, r), (move, _) = points(problem), points(problem, seed=1)
    assert_allclose(problem.gradient(x, r), model.gradient(x, r), atol=1e-13)
    divergence = model.value(x + move, r) - model.value(x, r) - (model.gradient(x, r) * move).sum(1)
    assert_allclose(problem.bregman(x, move, r), divergence, atol=1e-11)
    gaps = model.objective(x) - model.objective(problem.minimizer())
    assert_allclose(problem.suboptimality(x), gaps, atol=1e-11)
    table = model.gradients(x[0])
    assert problem.value(x[0]) == pytest.approx(model.objective(x[0])[0])
    assert_allclose(problem.full_gradient(x[0]), table.mean(axis=0))
    assert_allclose(problem.gradient_distances(x[0], x[1]), np.linalg.norm(table - x[1], axis=1))
    assert_allclose(problem.gradients_along(x[0], x[1]), table @ x[1])
    rows = r.reshape(-1, 6)
    assert_allclose(problem.gradient_totals(x[0])(rows), table[rows].sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("loss, form", SMOOTH_CASES)
def test_second_derivatives(loss, form):
    problem, model = build(loss, form)
    x, everyone = np.full((problem.n, problem.d), 0.3), np.arange(problem.n)

    def mean_change(along):
        above, below = (model.gradient(x + h * along, everyone) for h in (1e-6, -1e-6))
        return (above - below).mean(axis=0) / 2e-6

    direction = np.arange(1.0, problem.d + 1)
    assert_allclose(problem.hessian(x[0])(direction), mean_change(direction), rtol=1e-7)
    assert_allclose(problem.curvature_drift(x[0]), mean_change(model.gradients(x[0])), rtol=1e-7)


@pytest.mark.parametrize("margin", [-40.0, -3.0, 0.0, 0.5, 25.0])
def test_the_logistic_divergence_keeps_its_digits(margin):
    problem = cl.logistic([[1.0], [1.0]], [1, -1])
    for move in np.outer([1, -1], [1e-14, 1e-7, 1.9e-4, 2.1e-4, 0.9, 1.1, 60]).ravel():
        with localcontext(prec=120):
            m, h = Decimal(margin), Decimal(move)
            exact = ((1 + (-m - h).exp()) / (1 + (-m).exp())).ln() + h / (1 + m.exp())
        found = problem.bregman(np.array([[margin]]), np.array([[move]]), np.array([0]))
        assert found[0] == pytest.approx(float(exact), rel=1e-10, abs=0)


@pytest.mark.parametrize("loss", truth.SMOOTH_LOSSES)
def test_suboptimality_keeps_its_digits_near_the_optimum(loss):
    problem, model = build(loss)
    optimum, direction = problem.minimizer(), np.array([1.0, -2.0, 0.5])
    above, below = model.full_gradient(optimum + np.outer([1e-5, -1e-5], direction))
    expected = (above - below) @ direction / 2e-5 * 1e-20 / 2
    assert problem.suboptimality(optimum + 1e-10 * direction) / expected == pytest.approx(1, 1e-4)


def test_suboptimality_on_a_boundary_that_barely_binds_with_a_huge_L():
    X, y = truth.data("least_squares", 40, 2)
    X[:, 1] *= 1e6
    free = np.linalg.lstsq(X, y)[0]
    problem = cl.least_squares(X, y, radius=0.99 * np.linalg.norm(free))
    optimum, model = problem.minimizer(), truth.linear("least_squares", X, y)
    gap = model.objective(0.99 * optimum) - model.objective(optimum)
    assert problem.suboptimality(0.99 * optimum) == pytest.approx(gap[0])
    assert not problem.is_stationary(optimum)


@pytest.mark.parametrize("loss, form", SMOOTH_CASES)
def test_L_and_mu_are_valid_and_nearly_attained(loss, form):
    problem, model = build(loss, form)
    (x, r), (move, _) = points(problem, 20_000), points(problem, 20_000, seed=1)
    lengths = np.linalg.norm(move, axis=1)
    rates = np.linalg.norm(model.gradient(x + move, r) - model.gradient(x, r), axis=1) / lengths
    assert 0.97 * problem.L < rates.max() <= problem.L * (1 + 1e-9)
    x *= 100
    change = model.full_gradient(x + move) - model.full_gradient(x)
    curvatures = (change * move).sum(axis=1) / lengths**2
    assert problem.mu * (1 - 1e-7) <= curvatures.min() < 1.03 * problem.mu


@pytest.mark.parametrize("loss", [*truth.LOSSES, "quadratic"])
def test_G_bounds_every_gradient_on_the_ball(loss):
    problem, model = build(loss, radius=2.0)
    x, r = points(problem, 20_000)
    largest = np.linalg.norm(model.gradient(model.project(x), r), axis=1).max()
    assert problem.G_source == "proved"
    assert 0.6 * problem.G < largest <= problem.G


@pytest.mark.parametrize("step_size, x0", [(0.5, 0.0), (0.5, 9.0), (1.9, 0.0)])
def test_G_is_attained_when_l2_alone_confines_the_run(step_size, x0):
    problem = cl.absolute([[1.0], [1.0]], [1e3, -1e3], l2=1.0)
    order = [0, 1] * 200 if step_size > 1 else [1 if x0 else 0] * 399 + [0 if x0 else 1]
    run = cl.record(
        problem, step_size, x0=[x0], ordering=np.reshape(order, (1, -1, 2)), observe_G=True
    )
    assert run.largest_gradient == pytest.approx(problem.gradient_bound(np.array([x0]), step_size))


def test_constants_without_a_formula_or_without_curvature():
    X, y = truth.data("least_squares", 12, 3)
    assert cl.least_squares(X, y).G is None
    assert cl.least_squares(X, y).G_source == "observed"
    assert cl.least_squares(np.hstack([X, X]), y).mu == 0
    assert np.inf == cl.absolute(X, y).L
    assert pytest.approx(3 * np.linalg.norm(X, axis=1).max()) == cl.huber(X, y, delta=3.0).G
    concave = cl.example("concave")
    assert (concave.convex, concave.L, concave.mu, concave.G) == (False, 1.0, 0.0, 1.2)


def test_the_example_has_its_documented_figures():
    problem = cl.example("breast-cancer")
    optimum = problem.minimizer()
    assert (problem.n, problem.d) == (569, 30)
    assert_allclose([problem.L, problem.mu, problem.G], [0.26, 0.01, 1.1])
    assert problem.value(optimum) == pytest.approx(0.2540572518, abs=1e-10)
    assert np.linalg.norm(optimum) == pytest.approx(4.10286, abs=1e-5)
    assert np.mean(problem.gradient_distances(optimum) ** 2) == pytest.approx(0.037236, abs=1e-6)


def test_later_edits_to_the_arrays_do_not_reach_the_problem():
    X, y = truth.data("least_squares", 12, 3)
    problem, expected = cl.least_squares(X, y), np.linalg.lstsq(X, y)[0]
    X[:], y[:], problem.minimizer()[:] = 0.0, 0.0, 0.0
    assert_allclose(problem.minimizer(), expected)
