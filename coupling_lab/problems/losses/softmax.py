"""Multinomial logistic regression. x is a (features, classes) matrix, flattened in C order.

With an intercept, the matrix has one more row, the last.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse, special

from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import aligned, as_classes
from coupling_lab.kernels.arguments import SoftmaxModel
from coupling_lab.problems.consistency import read_only
from coupling_lab.problems.losses.features import FeatureProblem, Minibatches
from coupling_lab.problems.losses.penalty import Penalty
from coupling_lab.problems.solvers.base import WIDEST_DIRECT_SOLVE, Solver, gram
from coupling_lab.problems.solvers.descent import Field
from coupling_lab.problems.tiles import check_minibatches, each_in_tiles

_NO_WEIGHTS = read_only(np.empty(0))

# In these four functions the last axis runs over the classes.


def _less_own(scores: Floats, labels: Integers) -> Floats:
    labels = np.broadcast_to(labels, scores.shape[:-1])
    return scores - np.take_along_axis(scores, labels[..., None], axis=-1)


def _slopes(scores: Floats, labels: Integers) -> Floats:
    """p − onehot. The own class's entry is minus the others' sum, which keeps its digits."""
    slopes = special.softmax(scores, axis=-1)
    np.put_along_axis(slopes, labels[..., None], 0.0, axis=-1)
    np.put_along_axis(slopes, labels[..., None], -slopes.sum(axis=-1, keepdims=True), axis=-1)
    return slopes


def _centred(moves: Floats, p: Floats) -> Floats:
    """moves − p·moves, without cancellation where one class has nearly all the probability."""
    moves = _less_own(moves, p.argmax(axis=-1))
    return moves - np.sum(p * moves, axis=-1, keepdims=True) / p.sum(axis=-1, keepdims=True)


def _bregman(scores: Floats, moves: Floats) -> Floats:
    """log Σ p·exp(u) for the centred moves u, as log(1 + Σ p·(exp(u) − 1 − u)): no term is < 0."""
    log_p = special.log_softmax(scores, axis=-1)
    p = np.exp(log_p)
    u = _centred(moves, p)
    near = np.minimum(u, 1.0)
    series = near**2 / 2 * (1 + near / 3 * (1 + near / 4 * (1 + near / 5)))
    small = p * np.where(np.abs(u) < 1e-3, series, np.expm1(near) - near)
    with np.errstate(over="ignore"):
        total = np.where(u < 1, small, np.exp(log_p + u) - p * (1 + u)).sum(axis=-1)
    return np.where(total < np.inf, np.log1p(total), np.logaddexp.reduce(log_p + u, axis=-1))


class SoftmaxProblem(FeatureProblem):
    name = "softmax"

    def __init__(
        self,
        X: Any,
        y: Any,
        l2: float,
        radius: float | None,
        sample_weight: Any = None,
        intercept: bool = False,
    ) -> None:
        super().__init__(X, y, radius, sample_weight, intercept)
        self.y, classes = as_classes(aligned(X, y), self.n)
        if len(classes) < 2:
            raise ValueError(
                f"y has a single class, {classes[0]!r}, but softmax needs two or more."
            )
        self.classes = tuple(classes)
        self.d = self._design.shape[1] * len(classes)
        self.penalty = Penalty.checked(l2, self.intercept * len(classes))
        self.compressed = read_only(sparse.csr_array(self._design))
        self._width = self._row_width + 2 * len(classes)

    def content(self) -> dict[str, Any]:
        shared = {"loss": self.name, "l2": self.l2, "radius": self.radius}
        return {**shared, "X": self.X, "y": self.y, **self._given_options()}

    def for_kernels(self) -> SoftmaxModel:
        A = self.compressed
        weights = _NO_WEIGHTS if self.sample_weight is None else self.sample_weight
        return (A.indptr, A.indices, A.data), self.y, weights, self.l2, A.shape[1] - self.intercept

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        from coupling_lab.kernels.softmax import softmax_gradients  # numba is slow to import

        check_minibatches(x, rows)
        if x.shape != (len(rows), self.d) or not 0 <= rows.min() <= rows.max() < self.n:
            raise ValueError(f"x must be (m, {self.d}), and rows (m, b) from 0 to {self.n - 1}")
        x, rows = np.require(x, np.float64, ["C", "W"]), np.require(rows, np.int64, ["C", "W"])
        gradients = np.empty((len(x), self._design.shape[1], len(self.classes)))
        softmax_gradients(self.for_kernels(), x.reshape(gradients.shape), rows, gradients)
        return gradients.reshape(x.shape)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        def each(x: Floats, rows: Integers) -> Floats:
            scores = _less_own(Minibatches(self._design, rows).scores(x), self.y[rows])
            values = special.logsumexp(scores, axis=-1)
            return self.weighted(values, rows) + self.penalty.value(x)[:, None]

        return each_in_tiles(each, x, rows, self._width)

    @cached_property
    def L(self) -> float:  # type: ignore[override]
        # diag(p) − ppᵀ has no eigenvalue above 1/2.
        return self.l2 + float(self.weighted(self.squared_rows).max()) / 2

    @cached_property
    def mu(self) -> float:  # type: ignore[override]
        # With intercepts it is 0: adding the same number to them all changes nothing.
        return self.least_curvature

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        # p and onehot lie in the simplex, whose diameter is √2.
        return self._lipschitz_bound(math.sqrt(2), x0, largest_step)

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        batches = Minibatches(self._design, components[:, None])
        parts = _bregman(batches.scores(x), batches.scores(move))[:, 0]
        return self.weighted(parts, components) + self.penalty.value(move)

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        scores = self._design @ x.reshape(-1, len(self.classes))

        def each(moves: Floats, rows: Integers) -> Floats:
            changes = Minibatches(self._design, rows).scores(moves)
            return self.weighted(_bregman(scores[rows], changes), rows)

        def divergence(moves: Floats, rows: Integers) -> Floats:
            parts = blocks(len(moves), rows.shape[1])
            means = [each_in_tiles(each, moves[p], rows[p], self._width).mean(1) for p in parts]
            return np.concatenate(means) + self.penalty.value(moves)

        return divergence

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        batches = Minibatches(self._design, components[:, None])
        p = special.softmax(batches.scores(np.broadcast_to(x, vectors.shape)), axis=-1)
        curved = self.weighted(p * _centred(batches.scores(vectors), p), components[:, None, None])
        return batches.mean(curved) + self.penalty.gradient(vectors)

    def _minimize(self) -> Floats:
        solver = _SoftmaxSolver(self._design, self.y, self.sample_weight, len(self.classes))
        x = solver.minimize(self.penalty, self.radius)
        # No loss changes if every class gets the same weights added. SGD from zero adds none.
        weights = x.reshape(-1, len(self.classes))
        return (weights - weights.mean(axis=1, keepdims=True)).ravel()


class _SoftmaxSolver(Solver):
    def __init__(self, X: Any, y: Integers, sample_weight: Floats | None, classes: int) -> None:
        super().__init__(X, y, sample_weight, classes)
        self.classes = classes
        # The matrix takes a pass over X for each pair of classes.
        self.is_direct &= len(self.units) <= WIDEST_DIRECT_SOLVE and classes <= 32

    def _scores(self, x: Floats) -> Floats:
        return self.X @ x.reshape(self.X.shape[1], self.classes)

    def gradient(self, x: Floats) -> Floats:
        slopes = self.sample_weight[:, None] * _slopes(self._scores(x), self.y)
        return (self.X.T @ slopes).ravel() / len(self.y)

    def weights(self, x: Floats) -> Floats:
        return self.sample_weight[:, None] * special.softmax(self._scores(x), axis=1)

    def hessian(self, weights: Floats) -> Floats:
        matrix = np.zeros((self.X.shape[1], self.classes) * 2)
        for k, l in combinations(range(self.classes), 2):
            pair = gram(self.X, weights[:, k] * weights[:, l] / weights.sum(axis=1))
            matrix[:, k, :, l] = matrix[:, l, :, k] = -pair
            matrix[:, k, :, k] += pair
            matrix[:, l, :, l] += pair
        alike = np.kron(np.diag(self._diagonal(weights)), np.ones((self.classes,) * 2))
        return matrix.reshape(alike.shape) + alike / self.classes

    def _diagonal(self, weights: Floats) -> Floats:
        """Each feature's mean curvature. The flat direction that moves all its classes alike is
        given this curvature too, or rounding would grow along it."""
        variances = weights * (1 - weights / weights.sum(axis=1, keepdims=True))
        return (self.X * self.X).T @ variances.mean(axis=1) / len(self.y)

    def hessian_product(self, weights: Floats) -> tuple[Field, Floats | None]:
        diagonal = self._diagonal(weights)

        def product(v: Floats) -> Floats:
            curved = self.X.T @ (weights * _centred(self._scores(v), weights)) / len(self.y)
            return (curved + (diagonal * v.reshape(curved.shape).mean(axis=1))[:, None]).ravel()

        return product, np.repeat(diagonal, self.classes) if len(diagonal) <= len(self.y) else None

    def leads(self, x: Floats) -> Floats:
        return -_less_own(self._scores(x), self.y)

    def lacks_a_class(self) -> bool:
        return len(np.unique(self.y)) < self.classes


def softmax(
    X: Any,
    y: Any,
    *,
    l2: float = 0.0,
    radius: float | None = None,
    sample_weight: Any = None,
    intercept: bool = False,
) -> SoftmaxProblem:
    """log Σ_c exp(a·W_c) − a·W_y + l2/2 ‖W‖², where W = x.reshape(features, classes).

    X: the rows a, as an array, a data frame or a sparse matrix.
    y: a label for each row. The problem's `classes` lists them in sorted order.
    l2: the strength of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    sample_weight: for each row, a number w ≥ 0 that multiplies its loss, but not the penalty.
    intercept: whether x ends in one more row of W, which is added to a·W and is not penalised.

    Adding one number to all the intercepts changes nothing, so those of x* sum to zero.

    >>> problem = softmax([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], ["b", "c", "a"], l2=0.5)
    >>> problem.classes, problem.d, problem.L
    (('a', 'b', 'c'), 6, 1.5)
    """
    return SoftmaxProblem(X, y, l2, radius, sample_weight, intercept)
