"""Values, derivatives and constants of the built-in problems."""

import tracemalloc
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


@pytest.mark.parametrize("block", [2**19, 8])
@pytest.mark.parametrize("loss, form", [*CASES, ("huber", "custom")])
def test_minibatches_and_arrays_of_iterates_in_blocks_of_any_size(loss, form, block, monkeypatch):
    monkeypatch.setattr("coupling_lab.blocks._BLOCK_ELEMENTS", block)
    problem, model = build(loss, np.asarray if form == "custom" else form)
    if form == "custom":
        problem = cl.custom(model.gradient, n=model.n, d=model.d, value=model.value)
    x, rows = points(problem, 6)[0], np.random.default_rng(0).integers(12, size=(6, 5))
    gradients = np.mean([model.gradient(x, column) for column in rows.T], axis=0)
    assert_allclose(problem.batch_gradient(x, rows), gradients, atol=1e-13)
    table = np.transpose([model.value(x, np.full(6, r)) for r in range(12)])
    assert_allclose(problem.all_losses(x), table, atol=1e-13)
    assert_allclose(problem.losses(x, rows), np.take_along_axis(table, rows, 1), atol=1e-13)
    iterates = x.reshape(2, 3, -1)
    assert_allclose(problem.value(iterates), model.objective(x).reshape(2, 3))
    expected = model.full_gradient(x).reshape(iterates.shape)
    assert_allclose(problem.full_gradient(iterates), expected, atol=1e-13)
    assert problem.suboptimality(iterates).shape == (2, 3)
    assert type(problem.value(list(x[0]))) is float


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_long_minibatches_take_little_memory(form):
    problem = cl.logistic(form(np.ones((2000, 100))), np.arange(2000) % 2)
    x, rows = np.zeros((100, 100)), np.tile(np.arange(2000), (100, 1))
    tracemalloc.start()
    problem.batch_gradient(x, rows), problem.losses(x, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.size * 100 * 8 / 10


@pytest.mark.parametrize("loss, form", SMOOTH_CASES)
def test_hessian_products_and_the_least_curvature(loss, form):
    problem, model = build(loss, form)
    (x, r), (v, _) = points(problem, 20_000), points(problem, 20_000, seed=1)
    v /= np.linalg.norm(v, axis=1, keepdims=True)
    change = (model.gradient(x + 1e-7 * v, r) - model.gradient(x - 1e-7 * v, r)) / 2e-7
    assert_allclose(problem.hessian_products(x, v, r), change, atol=1e-6)
    assert -1e-6 < (change * v).sum(axis=1).min() - problem.least_curvature < 2e-3
    assert cl.example("concave").least_curvature == -1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_rows_on_kinks(loss, form):
    X, y = truth.data(loss, 60, 4)
    problem = getattr(cl, loss)(form(X), y)
    # A linear program's optimum is a vertex: as many rows meet there as there are dimensions.
    assert problem.rows_on_kinks(problem.minimizer()) == 4
    assert problem.rows_on_kinks(1.0001 * problem.minimizer()) == 0
    assert cl.absolute(form(X), 0 * y).rows_on_kinks(np.zeros(4)) == 0
    assert cl.huber(form(X), y).rows_on_kinks(problem.minimizer()) == 0
