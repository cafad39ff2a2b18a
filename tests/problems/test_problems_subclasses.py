"""Problems can't change, and a subclass never inherits a formula that it has made false."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import coupling_lab as cl
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.quadratic import QuadraticProblem

X, Y = truth.data("logistic", 12, 3)
CENTRES = np.array([[1.0, -4.0], [3.0, 0.0]])
PROBLEMS = {
    "dense": lambda: cl.logistic(X, Y, l2=0.1),
    "sparse": lambda: cl.logistic(sparse.csr_array(X), Y, l2=0.1),
    "softmax": lambda: cl.softmax(X, Y, l2=0.1),
    "quadratic": lambda: cl.quadratic(*truth.random_quadratic(5, 2)),
    "piecewise": lambda: cl.example("piecewise-quadratic"),
    "custom": lambda: cl.custom(lambda x, r: x - CENTRES[r], n=2, d=2, L=1.0, minimizer=[2, -2]),
}
COPIES = [lambda p: p, copy.copy, copy.deepcopy, lambda p: pickle.loads(cloudpickle.dumps(p))]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("name", PROBLEMS)
def test_nothing_can_be_changed(name, duplicate):
    original = PROBLEMS[name]()
    optimum, problem = original.minimizer(), duplicate(original)
    for attribute in ("l2", "radius", "L", "n", "X", "project", "new"):
        with pytest.raises(AttributeError, match=f"set {attribute}.*Build a new problem"):
            setattr(problem, attribute, 0.1)
        with pytest.raises(AttributeError, match="immutable"):
            delattr(problem, attribute)
    members = [getattr(problem, key) for key in dir(problem) if not key.startswith("_")]
    for member in members:
        parts = (
            (member.data, member.indices, member.indptr) if sparse.issparse(member) else [member]
        )
        assert not any(isinstance(part, np.ndarray) and part.flags.writeable for part in parts)
        assert not isinstance(member, dict | list)
    assert_array_equal(problem.minimizer(), optimum)


def test_a_sparse_matrix_can_not_be_rebuilt_in_place():
    problem = PROBLEMS["sparse"]()
    problem.X.data = 2 * problem.X.data
    assert_array_equal(problem.X.toarray(), X)


class Box:
    def project(self, x):
        return np.clip(x, 0.5, 1.0)


class BoxedQuadratic(Box, QuadraticProblem):
    pass


class Shifted(LinearProblem):
    """Adds a linear term, through the gradient of single rows."""

    def __init__(self, shift):
        super().__init__(cl.least_squares(X, Y).loss, X, Y, 0.0, 50.0)
        self.shift = shift

    def gradient(self, x, components):
        return super().gradient(x, components) + self.shift


class Doubled(Shifted):
    def batch_gradient(self, x, rows):
        return 2 * super().batch_gradient(x, rows)


def test_another_projection_moves_the_minimiser_and_voids_G():
    problem = BoxedQuadratic([np.eye(2)] * 2, CENTRES, radius=0.1)
    assert_allclose(problem.minimizer(), [1.0, 0.5])
    assert (problem.G, problem.L, problem.convex) == (None, 1.0, True)


@pytest.mark.parametrize("kind, factor", [(Shifted, 1), (Doubled, 2)])
def test_another_gradient_replaces_every_formula(kind, factor):
    shift = np.array([0.3, 0.0, -0.2])
    problem, plain = kind(shift), truth.linear("least_squares", X, Y)
    table = factor * (plain.gradients(np.ones(3)) + shift)
    expected = np.linalg.solve(X.T @ X / 12, X.T @ Y / 12 - shift)
    shift[:] = 9.0  # the caller's array stays the caller's
    assert_allclose(problem.minimizer(), expected, atol=1e-9)
    assert (problem.G, problem.L, problem.mu, problem.convex) == (None,) * 4
    x, rows = np.ones((2, 3)), np.arange(12).reshape(2, 6)
    assert_allclose(problem.gradient(x, rows[:, 0]), table[[0, 6]])
    assert_allclose(problem.batch_gradient(x, rows), table[rows].mean(axis=1))
    assert_allclose(problem.gradient_totals(x[0])(rows), table[rows].sum(axis=1))
    assert_allclose(problem.full_gradient(x[0]), table.mean(axis=0))
    assert_allclose(problem.hessian(x[0])(x[0]), factor * X.T @ X @ x[0] / 12, rtol=1e-6)
    assert not problem.has_losses
    with pytest.raises(ValueError, match=f"{kind.__name__} defines its gradient but not its"):
        problem.value(x[0])
    with pytest.raises(AttributeError, match="immutable"):
        problem.shift = 0.0


def test_other_values_need_another_gradient():
    with pytest.raises(TypeError, match="overrides losses"):
        type("Other", (LinearProblem,), {"losses": lambda self, x, rows: 0 * rows})


def test_a_problem_from_scratch_needs_only_a_gradient_and_its_content():
    class Centres(cl.Problem):
        def __init__(self):
            self.n, self.d, self.L = 2, 2, 1.0

        def content(self):
            return {}

        def gradient(self, x, components):
            return x - CENTRES[components]

    problem = pickle.loads(cloudpickle.dumps(Centres()))
    assert_allclose(problem.minimizer(), [2, -2])
    assert_allclose(problem.batch_gradient(np.zeros((1, 2)), np.array([[0, 1]])), [[-2, 2]])
    assert problem.suboptimality([2, 0]) == pytest.approx(2)
    assert (problem.least_curvature, problem.constants_source) == (-1, "given")
