"""Linear models: f_r(x) = loss(a_r·x, y_r) + l2/2 ‖x‖², with dense or sparse rows."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab import checks
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import aligned, as_features, as_signs, as_targets
from coupling_lab.parallel import serial_blas
from coupling_lab.problems import linear_minimizer
from coupling_lab.problems.base import Problem, optional_radius
from coupling_lab.problems.losses import LogisticLoss, Loss, ResidualLoss


class LinearProblem(Problem):
    convex = True

    def __init__(self, loss: Loss, X: Any, y: Any, l2: float, radius: float | None) -> None:
        self.loss, self.name = loss, loss.name
        self.l2 = checks.positive("l2", l2, or_zero=True)
        self.radius = optional_radius(radius)
        y = aligned(X, y)
        self.X: Any = as_features(X)
        self.n, self.d = self.X.shape
        self.is_sparse = sparse.issparse(self.X)
        self.labels: dict[Any, int] | None = None
        if loss.name in ("logistic", "hinge"):
            self.y, self.labels = as_signs(y, self.n)
        else:
            self.y = as_targets(y, self.n)
        with np.errstate(over="ignore"):
            self.squared_rows: Floats = (self.X * self.X).sum(axis=1)
        if not np.isfinite(self.squared_rows).all():
            raise ValueError("X has a row whose squared length overflows float64: rescale X")
        # The constants and the kernels' copies are computed once, so the data must not change.
        for array in (self.y, self.X.data if self.is_sparse else self.X):
            np.asarray(array).flags.writeable = False

    @cached_property
    def L(self) -> float:
        longest = float(self.squared_rows.max())
        return self.l2 + (self.loss.smoothness * longest if longest else 0.0)

    @cached_property
    def mu(self) -> float:
        if self.name != "least_squares" or not linear_minimizer.is_narrow(self.X):
            return self.l2
        with serial_blas():
            spectrum = np.linalg.eigvalsh(linear_minimizer.gram(self.X, np.ones(self.n)))
        return self.l2 + (float(spectrum[0]) if spectrum[0] > 1e-13 * spectrum[-1] else 0.0)

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        lengths = np.sqrt(self.squared_rows)
        reach = math.inf if self.radius is None else self.radius
        if self.name == "least_squares":
            if self.radius is None:
                return None
            return float((lengths * (lengths * reach + np.abs(self.y))).max() + self.l2 * reach)
        pull = self.loss.clip * float(lengths.max())
        if self.l2 == 0:
            return pull
        if largest_step * self.l2 < 2:
            # ‖x‖ ← |1 − α·l2|·‖x‖ + α·pull never passes its fixed point.
            confined = pull * max(1 / self.l2, largest_step / (2 - largest_step * self.l2))
            reach = min(reach, max(confined, float(np.linalg.norm(x0))))
        return pull + self.l2 * reach if reach < math.inf else None

    def _margins(self, x: Floats, components: Integers) -> Floats:
        """a_r·x[k] for every r in components[k], which is one component or a row of them."""
        if not self.is_sparse:
            return np.einsum("k...j,kj->k...", self.X[components], x)
        rows, each = self.X[components.ravel()], components.size // len(x)
        slots = np.repeat(np.arange(components.size), np.diff(rows.indptr))
        terms = rows.data * x[slots // each, rows.indices]
        return np.bincount(slots, terms, components.size).reshape(components.shape)

    def _slopes(self, x: Floats) -> Floats:
        return self.loss.slope(self.X @ x, self.y)

    def gradient(self, x: Floats, components: Integers) -> Floats:
        rows = self.X[components].toarray() if self.is_sparse else self.X[components]
        slopes = self.loss.slope(np.einsum("kj,kj->k", rows, x), self.y[components])
        return slopes[:, None] * rows + self.l2 * x

    def losses(self, x: Floats, rows: Integers) -> Floats:
        ridge = self.l2 / 2 * row_norms(x)[:, None] ** 2
        return self.loss.value(self._margins(x, rows), self.y[rows]) + ridge

    def value(self, x: Floats) -> float:
        return float(self.loss.value(self.X @ x, self.y).mean() + self.l2 / 2 * np.dot(x, x))

    def full_gradient(self, x: Floats) -> Floats:
        return self.X.T @ self._slopes(x) / self.n + self.l2 * x

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        pushes = sparse.diags_array(self._slopes(x)).tocsr() @ self.X

        def totals(components: Integers) -> Floats:
            (count, length), picked = components.shape, components.ravel()
            if self.is_sparse:
                # Joined rows repeat columns, and toarray adds the repeats up.
                rows = pushes[picked]
                layout = rows.data, rows.indices, rows.indptr[::length].copy()
                sums = sparse.csr_array(layout, (count, self.d)).toarray()
            else:
                layout = np.ones(len(picked)), picked, np.arange(count + 1) * length
                sums = sparse.csr_array(layout, (count, self.n)) @ pushes
            return sums + length * self.l2 * x

        return totals

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        margins = self.X @ x

        def divergence(moves: Floats, components: Integers) -> Floats:
            changes = self._margins(moves, components)
            parts = self.loss.bregman(margins[components], changes, self.y[components])
            return parts.mean(axis=1) + self.l2 / 2 * row_norms(moves) ** 2

        return divergence

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats:
        if not self.is_sparse:
            return super().gradient_distances(x, reference)
        slopes, shared = self._slopes(x), self.l2 * x - reference
        squares = slopes * (slopes * self.squared_rows + 2 * (self.X @ shared)) + shared @ shared
        return np.sqrt(np.maximum(squares, 0.0))

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        return self._slopes(x) * (self.X @ direction) + self.l2 * np.dot(x, direction)

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        margins = self._margins(x, components), self._margins(move, components)
        return self.loss.bregman(*margins, self.y[components]) + self.l2 / 2 * row_norms(move) ** 2

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        margins = self.X @ x
        parts = [
            self.loss.bregman(margins, (self.X @ moves[block].T).T, self.y).mean(axis=1)
            for block in blocks(len(moves), self.n)
        ]
        return np.concatenate(parts) + self.l2 / 2 * row_norms(moves) ** 2

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]:
        weights = self.loss.curvature(self.X @ x, self.y) / self.n
        return lambda vector: self.X.T @ (weights * (self.X @ vector)) + self.l2 * vector

    def curvature_drift(self, x: Floats) -> Floats:
        margins = self.X @ x
        along_rows = self._slopes(x) * self.squared_rows + self.l2 * margins
        weights = self.loss.curvature(margins, self.y) * along_rows / self.n
        return self.X.T @ weights + self.l2 * self.full_gradient(x)

    def content(self) -> dict[str, Any]:
        shared = {"loss": self.name, "clip": self.loss.clip, "l2": self.l2, "radius": self.radius}
        return {**shared, "X": self.X, "y": self.y}

    def _minimize(self) -> Floats:
        return linear_minimizer.minimize(self.loss, self.X, self.y, self.l2, self.radius)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, l2={self.l2:g})"


def logistic(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """log(1 + exp(−y a·x)) + l2/2 ‖x‖². Of the two labels, the later in sort order is +1."""
    return LinearProblem(LogisticLoss(), X, y, l2, radius)


def least_squares(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """½ (a·x − y)² + l2/2 ‖x‖²."""
    return LinearProblem(ResidualLoss("least_squares", math.inf, 1.0), X, y, l2, radius)


def huber(
    X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None, delta: float = 1.0
) -> LinearProblem:
    """½ e² for a residual e = a·x − y within ±delta and linear beyond, plus l2/2 ‖x‖²."""
    loss = ResidualLoss("huber", checks.positive("delta", delta), 1.0)
    return LinearProblem(loss, X, y, l2, radius)


def hinge(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """max(0, 1 − y a·x) + l2/2 ‖x‖². The subgradient at the kink is zero."""
    return LinearProblem(ResidualLoss("hinge", 1.0, 0.0, one_sided=True), X, y, l2, radius)


def absolute(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """|a·x − y| + l2/2 ‖x‖². The subgradient at the kink is zero."""
    return LinearProblem(ResidualLoss("absolute", 1.0, 0.0), X, y, l2, radius)
