"""x* against optimality conditions and independent solvers."""

from pathlib import Path

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog, lsq_linear

import coupling_lab as cl

DATA = Path(__file__).parents[3] / "shared" / "data"
SHAPES = ("plain", "rank-deficient", "badly scaled", "wide", "sparse")


def data(loss, shape):
    X, y = truth.data(loss, *((12, 30) if shape == "wide" else (80, 4)), density=0.8)
    if shape == "rank-deficient":
        X = np.column_stack([X, 3 * X[:, 0] - X[:, 1], np.zeros(80)])
    return X * np.logspace(-3, 4, 4) if shape == "badly scaled" else X, y


def assert_optimal(loss, X, y, l2, radius, x):
    """Some subgradient of F at x is zero, or points straight into the ball from its boundary."""
    units = np.sqrt((X**2).mean(axis=0)) + (~X.any(axis=0))
    on_kink = np.abs(X @ x - y) < 1e-9 if loss in ("hinge", "absolute") else np.zeros(len(y), bool)
    smooth_part = truth.linear(loss, X, y).gradients(x)[~on_kink].sum(axis=0) / len(y) + l2 * x
    free = [(-1.0, 1.0) if loss == "absolute" else sorted((0, -label)) for label in y[on_kink]]
    columns = X[on_kink] / len(y)
    if radius is not None:
        assert np.linalg.norm(x) <= radius * (1 + 1e-14)
        if np.linalg.norm(x) > radius * (1 - 1e-12):
            columns, free = np.vstack([columns, x]), [*free, (0, np.inf)]
    residual = smooth_part / units
    if free:
        basis = (columns / units).T
        fit = lsq_linear(basis, -residual, np.transpose(free), method="bvls", tol=1e-15)
        residual = residual + basis @ fit.x
    assert np.abs(residual).max() < (1e-9 if on_kink.any() else 1e-11) * np.abs(y).max()


@pytest.mark.parametrize("l2, radius", [(0.0, None), (0.01, None), (0.0, 0.2), (0.01, 50.0)])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", truth.LOSSES)
def test_optimality_conditions_hold(loss, shape, l2, radius):
    X, y = data(loss, shape)
    rows = sparse.csr_array(X) if shape == "sparse" else X
    problem = getattr(cl, loss)(rows, y, l2=l2, radius=radius)
    if (loss, shape, l2, radius) == ("logistic", "wide", 0.0, None):
        with pytest.raises(cl.NoMinimizerError, match="separable"):
            problem.minimizer()
    else:
        assert_optimal(loss, X, y, l2, radius, problem.minimizer())


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_least_squares_gives_the_shortest_solution(shape):
    X, y = data("least_squares", shape)
    assert_allclose(cl.least_squares(X, y).minimizer(), np.linalg.lstsq(X, y)[0], 1e-9, 1e-14)


@pytest.mark.parametrize("l2", [0.0, 1e-3])
def test_more_columns_than_a_direct_solve_takes(l2):
    X, y = truth.data("least_squares", 2200, 1010, density=0.01)
    expected = np.linalg.solve(X.T @ X / 2200 + l2 * np.eye(1010), X.T @ y / 2200)
    found = cl.least_squares(sparse.csr_array(X), y, l2=l2).minimizer()
    assert_allclose(found, expected, atol=1e-11)


def test_the_absolute_loss_matches_the_primal_linear_program():
    X, y = data("absolute", "plain")
    costs, equations = np.r_[np.zeros(4), np.ones(160)], np.hstack([X, np.eye(80), -np.eye(80)])
    answer = linprog(costs, A_eq=equations, b_eq=y, bounds=[(None, None)] * 4 + [(0, None)] * 160)
    assert_allclose(cl.absolute(X, y).minimizer(), answer.x[:4], atol=1e-10)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
@pytest.mark.parametrize("loss", ["least_squares", "absolute"])
def test_the_minimiser_scales_with_the_targets(loss, scale):
    X, y = data(loss, "plain")
    make = getattr(cl, loss)
    assert_allclose(make(X, scale * y).minimizer(), scale * make(X, y).minimizer(), rtol=1e-11)


@pytest.mark.parametrize("wholly", [True, False])
def test_separable_classes_need_l2_or_a_radius(wholly):
    X, y = data("logistic", "plain")
    X = np.column_stack([X, y if wholly else np.arange(80) == 0])
    with pytest.raises(cl.NoMinimizerError, match=r"separable.*l2 > 0 or a radius"):
        cl.logistic(X, y).minimizer()
    for l2, radius in [(1e-8, None), (0.0, 15.0)]:
        x = cl.logistic(X, y, l2=l2, radius=radius).minimizer()
        assert_optimal("logistic", X, y, l2, radius, x)
    assert np.linalg.norm(x) == pytest.approx(15.0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("direct", [True, False])
def test_separability_agrees_with_a_linear_program(direct, form, monkeypatch):
    monkeypatch.setattr("coupling_lab.problems.solvers.base.WIDEST_DIRECT_SOLVE", 1000 * direct)
    verdicts = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        n, d = random.integers(10, 80), random.integers(2, 9)
        X = random.normal(size=(n, d)) * (random.random((n, d)) < random.uniform(0.1, 1, d) ** 2)
        y = np.where(X @ random.normal(size=d) + random.normal(size=n) > 0, 1.0, -1.0)
        # Stiemke's lemma: a minimiser exists exactly if positive weights balance the signed rows.
        exists = linprog(np.zeros(n), A_eq=X.T * y, b_eq=np.zeros(d), bounds=(1, None)).success
        # Mixing the columns hides a direction of escape from the axes.
        X = X @ random.normal(size=(d, d)) if seed % 2 else X
        if exists:
            assert_optimal("logistic", X, y, 0.0, None, cl.logistic(form(X), y).minimizer())
        else:
            with pytest.raises(cl.NoMinimizerError, match="separable"):
                cl.logistic(form(X), y).minimizer()
        verdicts.append(exists)
    assert 8 <= sum(verdicts) <= 32


@pytest.mark.parametrize("loss", [*truth.LOSSES, "softmax"])
def test_empty_columns_change_nothing(loss):
    X, y = data("logistic", "plain")
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 500_000, narrow.indptr), (80, 2_000_000))
    x = getattr(cl, loss)(wide, y, l2=0.01).minimizer().reshape(2_000_000, -1)
    assert_allclose(x[::500_000].ravel(), getattr(cl, loss)(X, y, l2=0.01).minimizer(), atol=1e-12)
    assert np.count_nonzero(x) == x[::500_000].size
    assert not getattr(cl, loss)(0 * narrow, y).minimizer().any()


@pytest.mark.parametrize(
    "curvatures, pull",
    [
        ((2, 1), (0.1, 0.2)),
        ((2, 1), (5, 3)),
        ((0, 0), (1, 2)),
        ((0, 1), (0, 0.5)),
        ((-1, 1), (0.3, 0.5)),
        ((-1, 1), (0, 0.5)),
        ((-1, 1), (1e-12, 0.5)),
        ((-1, -1), (0, 0)),
    ],
)
def test_quadratics_on_a_ball_meet_the_conditions_for_a_global_minimum(curvatures, pull):
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    H, b = turn @ np.diag(curvatures) @ turn.T, turn @ pull
    x = cl.quadratic([H + 1, H - 1], [b + 1, b - 1], radius=1.0).minimizer()
    multiplier = (b - H @ x) @ x / (x @ x)
    assert_allclose(H @ x + multiplier * x, b, atol=1e-13)
    assert multiplier >= max(-min(curvatures), 0) - 1e-13
    assert x @ x <= 1 + 1e-14
    assert abs(multiplier * (1 - x @ x)) < 1e-13


@pytest.mark.parametrize("curvatures", [(1.0, -1.0), (1.0, 0.0)])
def test_unbounded_quadratics_are_refused(curvatures):
    with pytest.raises(cl.NoMinimizerError, match="unbounded"):
        cl.quadratic([np.diag(curvatures)], [[1.0, 1.0]]).minimizer()


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data files are absent")
@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("l2", [0.0, 1e-3])
@pytest.mark.parametrize(
    "name, loss",
    [
        *(("australian", loss) for loss in truth.LOSSES),
        *(("winequality-red.csv", loss) for loss in ("least_squares", "huber", "absolute")),
        ("a1a", "least_squares"),
        ("a1a", "huber"),
    ],
)
def test_real_files(name, loss, l2, scale):
    prepared = cl.prepare(cl.read_table(DATA / name), loss=loss, scale=scale)
    problem = getattr(cl, loss)(prepared.X, prepared.y, l2=l2)
    X = sparse.csr_array(prepared.X).toarray()
    assert_optimal(loss, X, problem.y, l2, None, problem.minimizer())


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data files are absent")
@pytest.mark.parametrize("name", ["mushrooms", "a1a"])
def test_real_separable_files(name):
    with pytest.raises(cl.NoMinimizerError, match="separable"):
        cl.logistic(*cl.read_data(DATA / name)).minimizer()
