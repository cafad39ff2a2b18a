"""Softmax against its formula, scikit-learn and exact arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression

import coupling_lab as cl

FORMS = [np.asarray, sparse.csr_array]


def data(n=30, p=3, classes=4, density=0.7):
    X, _ = truth.data("least_squares", n, p, density=density)
    return X, np.random.default_rng(0).permutation(n) % classes


def formula(X, y, l2=0.0, radius=None):
    classes = y.max() + 1

    def probabilities(x, r):
        odds = np.exp(np.einsum("kj,kjc->kc", X[r], x.reshape(len(x), -1, classes)))
        return odds / odds.sum(axis=1, keepdims=True)

    def value(x, r):
        return -np.log(probabilities(x, r)[np.arange(len(r)), y[r]]) + l2 / 2 * (x * x).sum(axis=1)

    def gradient(x, r):
        errors = probabilities(x, r) - np.eye(classes)[y[r]]
        return (X[r][:, :, None] * errors[:, None]).reshape(x.shape) + l2 * x

    return truth.Model(len(y), X.shape[1] * classes, value, gradient, radius)


@pytest.mark.parametrize("form", FORMS)
def test_values_derivatives_and_runs(form):
    X, y = data()
    problem, model = cl.softmax(form(X), y, l2=0.1, radius=2.0), formula(X, y, 0.1, 2.0)
    (x, move), r = np.random.default_rng(0).normal(size=(2, 30, 12)), np.arange(30)
    assert_allclose(problem.gradient(x, r), model.gradient(x, r), atol=1e-14)
    assert_allclose(problem.losses(x, r[:, None])[:, 0], model.value(x, r))
    assert_allclose(problem.value(x), model.objective(x))
    assert_allclose(problem.full_gradient(x), model.full_gradient(x), atol=1e-14)
    divergence = model.value(x + move, r) - model.value(x, r) - (model.gradient(x, r) * move).sum(1)
    assert_allclose(problem.bregman(x, move, r), divergence)
    excess = model.objective(x) - model.objective(problem.minimizer())
    assert_allclose(problem.suboptimality(x), excess)
    change = (model.gradient(x + 1e-6 * move, r) - model.gradient(x - 1e-6 * move, r)) / 2e-6
    assert_allclose(problem.hessian_products(x, move, r), change, atol=1e-8)
    for batch_size in (1, 8):
        run = cl.record(problem, 1.0, epochs=2, batch_size=batch_size, replicas=3, rng=0)
        path, _ = truth.sgd(model, 1.0, run.orders(), batch_size=batch_size)
        assert_allclose(run.iterates[:, 0], path[:, -1], atol=1e-13)


@pytest.mark.parametrize("classes, l2, batch_size", [(3, 0.0, 1), (14, 0.1, 1), (14, 0.1, 8)])
def test_the_kernel_follows_the_formula(classes, l2, batch_size):
    X, y = data(classes=classes)
    problem = cl.softmax(X, y, l2=l2)
    run = cl.record(problem, 1.0, epochs=2, batch_size=batch_size, replicas=3, rng=0)
    path, _ = truth.sgd(formula(X, y, l2), 1.0, run.orders(), batch_size=batch_size)
    assert_allclose(run.iterates[:, 0], path[:, -1], atol=1e-13)


def test_L_and_G_are_attained():
    X = np.array([[3.0], [1.0], [1.0]])
    problem, model = cl.softmax(X, [0, 1, 2]), formula(X, np.arange(3))
    tied, first = np.array([[0.0, 0.0, -20.0]]), np.array([0])
    change = model.gradient(tied + np.array([1e-5, -1e-5, 0]), first) - model.gradient(tied, first)
    assert np.linalg.norm(change) / (1e-5 * 2**0.5) == pytest.approx(problem.L)
    assert np.linalg.norm(model.gradient(-tied, first)) == pytest.approx(problem.G)
    assert (problem.G_source, problem.convex, problem.least_curvature) == ("proved", True, 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", ["digits", "iris", "no l2", "wide", "many columns"])
def test_the_minimiser_matches_scikit_learn(case, form):
    X, y, l2 = {
        "digits": lambda: (load_digits().data[:600] / 16, load_digits().target[:600], 1e-3),
        "iris": lambda: (*load_iris(return_X_y=True), 1e-3),
        "no l2": lambda: (*data(90), 0.0),
        "wide": lambda: (*data(12, 40), 0.01),
        "many columns": lambda: (*data(400, 260, density=0.05), 0.01),
    }[case]()
    C = 1 / (l2 * len(y)) if l2 else np.inf
    peer = LogisticRegression(C=C, fit_intercept=False, solver="newton-cg", tol=1e-12, max_iter=999)
    assert_allclose(
        cl.softmax(form(X), y, l2=l2).minimizer(), peer.fit(X, y).coef_.T.ravel(), atol=1e-6, rtol=0
    )


def test_two_classes_are_logistic_regression():
    X, y = data(60, classes=2)
    difference = np.diff(cl.softmax(X, y, l2=0.2).minimizer().reshape(3, 2))[:, 0]
    assert_allclose(difference, cl.logistic(X, y, l2=0.1).minimizer(), atol=1e-13)


def test_a_class_that_is_separable_needs_l2_or_a_radius():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(cl.NoMinimizerError, match="separable"):
        cl.softmax(X, y).minimizer()
    x = cl.softmax(X, y, radius=5.0).minimizer()
    slope = formula(X, y).full_gradient(x[None])[0]
    assert_allclose(-5 * slope / np.linalg.norm(slope), x, atol=1e-9)


@pytest.mark.parametrize("scores", [(0, 0, 0), (1, -2, 0.5), (60, 0, -5), (0, -900, 3)])
def test_the_divergence_keeps_its_digits(scores):
    problem = cl.softmax(np.ones((3, 1)), [0, 1, 2])
    for length in (1e-14, 1e-7, 4e-4, 2e-3, 0.9, -3.0, 40.0, 2000.0):
        move = length * np.array([0.3, 1.0, -0.7])
        with localcontext(prec=120):
            odds, h = [Decimal(s).exp() for s in scores], [Decimal(m) for m in move]
            pairs = [(each / sum(odds), step) for each, step in zip(odds, h, strict=True)]
            exact = sum(p * u.exp() for p, u in pairs).ln() - sum(p * u for p, u in pairs)
        found = problem.bregman(np.array([scores], float), move[None], np.array([0]))
        assert found[0] == pytest.approx(float(exact), rel=1e-10, abs=0)


def test_labels():
    frame, labels = pd.DataFrame(np.eye(3)), pd.Series(["c", "a", "b"])
    problem = cl.softmax(frame, labels[::-1])
    assert problem.classes == ("a", "b", "c")
    assert_array_equal(problem.y, [2, 0, 1])
    with pytest.raises(ValueError, match="single class"):
        cl.softmax(frame, [1, 1, 1])
