"""Rows' weights and intercepts, against plain formulas, scikit-learn and enumeration."""

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from scipy.optimize import lsq_linear
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.svm import SVC

import coupling_lab as cl
from coupling_lab.storage.fingerprint import fingerprint

LOSSES = (*truth.LOSSES, "softmax")
SMOOTH = (*truth.SMOOTH_LOSSES, "softmax")
FORMS = (np.asarray, sparse.csr_array)
CLASSES = 3


def data(loss, n=12, p=3, seed=0):
    """Off-centre rows and targets, and uneven weights of which some are zero."""
    X, y = truth.data(loss, n, p, seed, density=0.7)
    random = np.random.default_rng([seed, 1])
    if loss == "softmax":
        y = np.arange(n) % CLASSES
    elif loss not in ("logistic", "hinge"):
        y = y + 2
    return X + 0.3 * (X != 0), y, random.lognormal(size=n) * (np.arange(n) % 7 != 4)


def softmax_formula(A, y):
    def scores(x, r):
        return np.einsum("kj,kjc->kc", A[r], x.reshape(len(x), -1, CLASSES))

    def value(x, r):
        return -special.log_softmax(scores(x, r), axis=1)[np.arange(len(r)), y[r]]

    def gradient(x, r):
        errors = special.softmax(scores(x, r), axis=1) - np.eye(CLASSES)[y[r]]
        return (A[r][:, :, None] * errors[:, None]).reshape(x.shape)

    return truth.Model(len(y), A.shape[1] * CLASSES, value, gradient)


def formula(loss, X, y, w, l2, intercept=True, radius=None):
    A = np.column_stack([X, np.ones(len(X))]) if intercept else X
    bare = softmax_formula(A, y) if loss == "softmax" else truth.linear(loss, A, y)
    ridge = l2 * (np.arange(bare.d) < X.shape[1] * bare.d // A.shape[1])
    return truth.Model(
        bare.n,
        bare.d,
        lambda x, r: w[r] * bare.value(x, r) + x**2 @ ridge / 2,
        lambda x, r: w[r, None] * bare.gradient(x, r) + ridge * x,
        radius,
    )


def build(loss, form=np.asarray, *, l2=0.2, intercept=True, radius=None, **shape):
    X, y, w = data(loss, **shape)
    options = {"l2": l2, "radius": radius, "sample_weight": w, "intercept": intercept}
    return getattr(cl, loss)(form(X), y, **options), formula(loss, X, y, w, l2, intercept, radius)


def points(problem, count, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, problem.d)) * 10 ** random.uniform(-2, 1, (count, 1))
    return x, random.integers(problem.n, size=count)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_formula(loss, form, intercept):
    problem, model = build(loss, form, intercept=intercept)
    (x, r), (move, _) = points(problem, 60), points(problem, 60, seed=1)
    close = {"atol": 1e-11}
    assert_allclose(problem.gradient(x, r), model.gradient(x, r), **close)
    assert_allclose(problem.losses(x, r[:, None])[:, 0], model.value(x, r), **close)
    assert_allclose(problem.value(x), model.objective(x))
    assert_allclose(problem.full_gradient(x), model.full_gradient(x), **close)
    gaps = model.objective(x) - model.objective(problem.minimizer())
    assert_allclose(problem.suboptimality(x), gaps, **close)

    def divergence(x):
        change = model.value(x + move, r) - model.value(x, r)
        return change - (model.gradient(x, r) * move).sum(axis=1)

    at, table, rows = x[0], model.gradients(x[0]), r.reshape(-1, 6)
    assert_allclose(problem.bregman(x, move, r), divergence(x), **close)
    expected = divergence(np.tile(at, (len(x), 1)))
    assert_allclose(problem.batch_bregman(at)(move, r[:, None]), expected, **close)
    assert_allclose(problem.batch_gradient(x[[0] * 10], rows), table[rows].mean(axis=1), **close)
    assert_allclose(problem.gradient_totals(at)(rows), table[rows].sum(axis=1), **close)
    assert_allclose(problem.gradient_distances(at, x[1]), np.linalg.norm(table - x[1], axis=1))
    assert_allclose(problem.gradients_along(at, x[1]), table @ x[1])
    assert_allclose(problem.gradient_leverages(at), (table**2 / (table**2).mean(axis=0)).sum(1))
    if loss not in SMOOTH:
        return

    def change(x, along, r):
        return (model.gradient(x + 1e-7 * along, r) - model.gradient(x - 1e-7 * along, r)) / 2e-7

    assert_allclose(problem.hessian_products(x, move, r), change(x, move, r), atol=1e-5)
    same, everyone = np.tile(at, (12, 1)), np.arange(12)
    assert_allclose(problem.hessian(at)(x[1]), change(same, x[1], everyone).mean(0), atol=1e-6)
    assert_allclose(problem.curvature_drift(at), change(same, table, everyone).mean(0), atol=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", SMOOTH)
def test_the_curvatures_are_valid_and_nearly_attained(loss, intercept):
    problem, model = build(loss, intercept=intercept, p=1 if loss == "softmax" else 2)
    (x, r), (move, _) = points(problem, 40_000), points(problem, 40_000, seed=1)
    squares = (move**2).sum(axis=1)
    rates = ((model.gradient(x + move, r) - model.gradient(x, r)) * move).sum(axis=1) / squares
    assert 0.6 * problem.L < rates.max() <= problem.L * (1 + 1e-9)
    assert -1e-9 < rates.min() - problem.least_curvature < 5e-3
    assert problem.least_curvature == (0 if intercept else 0.2)
    change = model.full_gradient(50 * x + move) - model.full_gradient(50 * x)
    assert -1e-8 < ((change * move).sum(axis=1) / squares).min() - problem.mu < 0.02


@pytest.mark.parametrize("n, p", [(30, 4), (6, 20)])
def test_mu_of_least_squares_with_an_intercept(n, p):
    problem, model = build("least_squares", n=n, p=p)
    hessian = model.full_gradient(np.eye(p + 1)) - model.full_gradient(np.zeros((1, p + 1)))
    least = np.linalg.eigvalsh(hessian)[0]
    assert (0.999 if n > p else 0.5) * least < problem.mu <= least * (1 + 1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_G_bounds_every_gradient(loss):
    problem, model = build(loss, radius=2.0)
    x, r = points(problem, 20_000)
    largest = np.linalg.norm(model.gradient(model.project(x), r), axis=1).max()
    assert 0.6 * problem.G < largest <= problem.G
    if loss != "least_squares":  # without a radius, from a start whose intercept is far out
        problem, _ = build(loss)
        x0 = np.append(np.zeros(problem.d - 1), 1e3)
        run = cl.record(problem, 0.5, epochs=20, x0=x0, replicas=20, rng=0, observe_G=True)
        assert 0.3 * problem.G < run.largest_gradient <= problem.gradient_bound(x0, 0.5)
        assert problem.gradient_bound(x0, 0.5) == problem.G


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("radius", [None, 0.5])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_runs_follow_the_formula(loss, form, radius, batch_size):
    problem, model = build(loss, form, radius=radius)
    run = cl.record(problem, 0.3, epochs=2, batch_size=batch_size, replicas=3, rng=0)
    path, _ = truth.sgd(model, 0.3, run.orders(), batch_size=batch_size)
    assert_allclose(run.iterates[:, 0], path[:, -1], atol=1e-13)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("l2", [0.0, 0.01])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "least_squares"])
def test_the_minimiser_is_scikit_learns(loss, l2, form):
    X, y, w = data(loss, 200, 5)
    if loss == "least_squares":
        peer = Ridge(alpha=l2 * 200, solver="svd")
    else:
        peer = LogisticRegression(C=1 / (l2 * 200) if l2 else np.inf, solver="newton-cg", tol=1e-12)
    peer.fit(X, y, sample_weight=w)
    found = getattr(cl, loss)(form(X), y, l2=l2, sample_weight=w, intercept=True).minimizer()
    assert_allclose(found, np.append(peer.coef_.T, peer.intercept_), atol=1e-8, rtol=0)


def test_the_minimisers_on_kinks_are_scikit_learns():
    X, y, w = data("absolute", 60, 3)
    peer = QuantileRegressor(alpha=0).fit(X, y, sample_weight=w)
    found = cl.absolute(X, y, sample_weight=w, intercept=True).minimizer()
    assert_allclose(found, np.append(peer.coef_, peer.intercept_), atol=1e-8, rtol=0)
    X, y, w = data("hinge", 60, 3)
    peer = SVC(kernel="linear", C=1 / (0.01 * 60), tol=1e-6).fit(X, y, sample_weight=w)
    found = cl.hinge(X, y, l2=0.01, sample_weight=w, intercept=True).minimizer()
    # libsvm keeps the rows' products in float32.
    assert_allclose(found, np.append(peer.coef_, peer.intercept_), atol=1e-5, rtol=0)


def optimality_residual(loss, X, y, w, l2, radius, x):
    """The shortest subgradient of F at x, less any outward normal of the ball."""
    A, has_kinks = np.column_stack([X, np.ones(len(X))]), loss in ("hinge", "absolute")
    on_kink = np.abs(A @ x - y) < 1e-9 if has_kinks else np.zeros(len(y), bool)
    slope = formula(loss, X, y, w * ~on_kink, l2).full_gradient(x[None])[0]
    columns = [*(w[:, None] * A / len(y))[on_kink]]
    free = [(-1.0, 1.0) if loss == "absolute" else sorted((0, -label)) for label in y[on_kink]]
    if radius is not None:
        assert np.linalg.norm(x) <= radius * (1 + 1e-14)
        if np.linalg.norm(x) > radius * (1 - 1e-12):
            columns, free = [*columns, x], [*free, (0, np.inf)]
    if free:
        basis = np.transpose(columns)
        slope += basis @ lsq_linear(basis, -slope, np.transpose(free), method="bvls", tol=1e-15).x
    return np.abs(slope).max()


@pytest.mark.parametrize("l2, radius", [(0.01, None), (30.0, None), (0.0, 0.2), (0.01, 0.2)])
@pytest.mark.parametrize("n, p", [(60, 4), (12, 30)])
@pytest.mark.parametrize("loss", LOSSES)
def test_optimality_conditions_hold(loss, n, p, l2, radius):
    X, y, w = data(loss, n, p)
    x = build(loss, sparse.csr_array, l2=l2, radius=radius, n=n, p=p)[0].minimizer()
    assert optimality_residual(loss, X, y, w, l2, radius, x) < 1e-9


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_an_intercept_that_no_row_on_a_kink_holds(loss):
    X, y = np.array([[0.1], [0.2], [0.4], [0.3]]), np.array([-1.0, -1.0, 1.0, 1.0])
    x = getattr(cl, loss)(X, y, l2=1.0, intercept=True).minimizer()
    assert optimality_residual(loss, X, y, np.ones(4), 1.0, None, x) < 1e-12


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("loss", LOSSES)
def test_whole_weights_repeat_rows_at_any_scale(loss, scale):
    (X, y, _), counts = data(loss, 41), np.arange(41) % 4
    counts[0] = 1  # an odd total, so that the intercept on a kink is unique
    make, l2 = getattr(cl, loss), 0.01 * scale * counts.mean()
    repeated = make(X.repeat(counts, axis=0), y.repeat(counts), l2=0.01, intercept=True)
    weighted = make(X, y, l2=l2, sample_weight=scale * counts, intercept=True)
    assert_allclose(weighted.minimizer(), repeated.minimizer(), atol=1e-10)


@pytest.mark.parametrize("make", [cl.logistic, cl.softmax])
def test_what_makes_classes_separable(make):
    X, y = np.array([[1.0], [2.0], [3.0], [4.0], [5.0]]), np.array([0, 0, 1, 1, 0])
    make(X[:4], y[:4]).minimizer()
    make(X, y, intercept=True).minimizer()
    # The last row alone keeps a threshold from splitting the classes.
    with pytest.raises(cl.NoMinimizerError, match="separable"):
        make(X, y, intercept=True, sample_weight=[1, 1, 1, 1, 0]).minimizer()
    # However little the only row with some feature weighs, its coefficient grows for ever.
    rare = np.column_stack([np.ones(5), np.arange(5) == 4])
    with pytest.raises(cl.NoMinimizerError, match="separable"):
        make(rare, y, sample_weight=[1, 1, 1, 1, 1e-14]).minimizer()
    with pytest.raises(cl.NoMinimizerError, match="a class has no row with any weight"):
        make(X, y, l2=1.0, intercept=True, sample_weight=y).minimizer()
    x = make(X, y, l2=1.0, radius=3.0, intercept=True, sample_weight=y).minimizer()
    assert np.linalg.norm(x) == pytest.approx(3.0)


def test_a_row_without_weight_has_no_kink():
    problem = cl.absolute([[1.0], [1.0], [1.0]], [2.0, 2.0, 5.0], sample_weight=[3, 0, 1])
    assert problem.rows_on_kinks(problem.minimizer()) == 1
    assert cl.hinge([[0.0], [1.0]], [1, -1], l2=0.5, sample_weight=[1, 0]).L == 0.5


@pytest.mark.parametrize("loss", ["logistic", "least_squares", "softmax"])
def test_the_distance_covers_enumeration(loss):
    problem, model = build(loss, n=6, p=2)
    step_size, hits = 1 / problem.L, []
    for component in range(6):  # the heaviest row, and one without weight, among them
        place = {"position": 3, "component": component}
        exact = [truth.distance(model, step_size, 3, component, p) for p in (1, 2)]
        for p, distance in zip((1, 2), exact, strict=True):
            found = cl.coupling_distance(problem, step_size, p=p, rng=component, **place)
            hits.append(found.lower <= distance <= found.upper)
            assert distance <= found.local_bound
            assert not found.unmet
    truth.assert_covers(hits)


def test_pandas_weights_are_paired_by_index():
    X, y, w = data("logistic")
    frame, labels, weights = pd.DataFrame(X), pd.Series(y), pd.Series(w)
    for rows in (frame, X):
        assert_array_equal(cl.logistic(rows, labels, sample_weight=weights[::-1]).sample_weight, w)
    problem = cl.softmax(frame[::-1], labels, sample_weight=weights)
    assert_array_equal(problem.sample_weight, w[::-1])
    with pytest.raises(ValueError, match=r"sample_weight's index.*to_numpy"):
        cl.logistic(frame, labels, sample_weight=pd.Series(w, index=range(1, 13)))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sample_weight": [1, -2, 1]}, "sample_weight is -2 in row 1"),
        ({"sample_weight": [1, np.nan, 1]}, "sample_weight must be finite"),
        ({"sample_weight": [0, 0, 0]}, "zero in every row"),
        ({"sample_weight": [1, 1]}, "each of the 3 rows"),
        ({"sample_weight": 2.0}, "each of the 3 rows"),
        ({"sample_weight": [1, 1, 1e200]}, "overflow"),
        ({"sample_weight": "balanced"}, "compute_sample_weight"),
        ({"intercept": 1.5}, "intercept must be True or False"),
    ],
)
@pytest.mark.parametrize("make", [cl.huber, cl.softmax])
def test_bad_options_are_refused(make, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(np.eye(3), [0, 1, 1], **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_problem_shows_and_keeps_its_options(loss, form):
    (X, y, w), make = data(loss), getattr(cl, loss)
    options = [{}, {"intercept": True}, {"sample_weight": w}, {"sample_weight": w[::-1]}]
    plain, *others = (make(form(X), y, l2=0.5, **each) for each in options)
    with_ones = make(form(np.column_stack([X, np.ones(12)])), y, l2=0.5)
    assert len({*map(fingerprint, [plain, with_ones, *others])}) == 5
    assert not {"sample_weight", "intercept"} & plain.content().keys()
    ends = [repr(problem).partition("l2=0.5")[2] for problem in (plain, *others[:2])]
    assert ends == [")", ", intercept)", ", weighted)"]
    assert_array_equal(sparse.csr_array(others[0].X).toarray(), X)
    w[:] = 0.0  # the caller's array stays the caller's
    assert others[1].sample_weight.any()
