"""Linear models: f_r(x) = loss(a_r·x, y_r) + l2/2 ‖x‖², with dense or sparse rows.

Row r's *margin* is a_r·x, and its *slope* is the loss's derivative along the margin. So its
gradient is slope × a_r + l2·x.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import aligned, as_signs, as_targets
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import inverse_squares
from coupling_lab.problems.features import FeatureProblem, Minibatches
from coupling_lab.problems.kinks import KinkSolver
from coupling_lab.problems.linear_solver import LinearSolver
from coupling_lab.problems.loss import Loss
from coupling_lab.problems.solver import gram, is_narrow
from coupling_lab.problems.tiles import each_in_tiles, mean_in_tiles

_ON_A_KINK = 1e-8  # of a margin's terms: well above the error that the solver leaves in x*


class LinearProblem(FeatureProblem):
    def __init__(self, loss: Loss, X: Any, y: Any, l2: float, radius: float | None) -> None:
        super().__init__(X, l2, radius)
        self.loss, self.name, self.d = loss, loss.name, self._X.shape[1]
        self.labels: dict[Any, int] | None = None
        if loss.classifies:
            self.y, self.labels = as_signs(aligned(X, y), self.n)
        else:
            self.y = as_targets(aligned(X, y), self.n)

    def content(self) -> dict[str, Any]:
        shared = {"loss": self.name, "clip": self.loss.clip, "l2": self.l2, "radius": self.radius}
        return {**shared, "X": self.X, "y": self.y}

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        def mean(x: Floats, rows: Integers) -> Floats:
            batches = Minibatches(self._X, rows)
            slopes = self.loss.slope(batches.scores(x), self.y[rows][..., None])
            return batches.mean(slopes) + self.penalty.gradient(x)

        return mean_in_tiles(mean, x, rows, self._row_width)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        def each(x: Floats, rows: Integers) -> Floats:
            return (
                self.loss.value(self._margins(x, rows), self.y[rows])
                + self.penalty.value(x)[:, None]
            )

        return each_in_tiles(each, x, rows, self._row_width)

    @cached_property
    def L(self) -> float:  # type: ignore[override]
        longest = float(self.squared_rows.max())
        return self.l2 + (self.loss.smoothness * longest if longest else 0.0)

    @cached_property
    def mu(self) -> float:  # type: ignore[override]
        if not self.loss.least_curvature or not is_narrow(self._X):
            return self.least_curvature
        with serial_blas():
            spectrum = np.linalg.eigvalsh(gram(self._X, np.full(self.n, self.loss.least_curvature)))
        return self.l2 + (float(spectrum[0]) if spectrum[0] > 1e-13 * spectrum[-1] else 0.0)

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        if math.isfinite(self.loss.clip):
            return self._lipschitz_bound(self.loss.clip, x0, largest_step)
        if self.radius is None:
            return None
        # A convex loss is steepest at one end of the range of its margin.
        lengths = np.sqrt(self.squared_rows)
        slopes = np.abs([self.loss.slope(end * lengths * self.radius, self.y) for end in (1, -1)])
        return float((lengths * slopes).max() + self.l2 * self.radius)

    def rows_on_kinks(self, x: Floats) -> int:
        if math.isfinite(self.loss.smoothness):
            return 0
        return int(np.sum(np.abs(self._X @ x - self.y) < _ON_A_KINK * (abs(self._X) @ np.abs(x))))

    def _minimize(self) -> Floats:
        solver = LinearSolver if math.isfinite(self.loss.smoothness) else KinkSolver
        return solver(self.loss, self._X, self.y).minimize(self.penalty, self.radius)

    # The rest are faster or more exact forms of what Problem derives from the above.

    def _margins(self, x: Floats, rows: Integers) -> Floats:
        return Minibatches(self._X, rows).scores(x)[..., 0]

    def _slopes(self, x: Floats) -> Floats:
        return self.loss.slope(self._X @ x, self.y)

    def all_losses(self, x: Floats) -> Floats:
        values = np.empty((len(x), self.n))
        for block in blocks(len(x), self.n + self.d):
            margins = x[block] @ self._X.T
            values[block] = self.loss.value(margins, self.y) + self.penalty.value(x[block])[:, None]
        return values

    def _full_gradients(self, points: Floats) -> Floats:
        gradients = self.penalty.gradient(points)
        for block in blocks(len(points), self.n + self.d):
            slopes = self.loss.slope(points[block] @ self._X.T, self.y)
            gradients[block] += slopes @ self._X / self.n
        return gradients

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        gradients = sparse.diags_array(self._slopes(x)).tocsr() @ self._X

        def totals(components: Integers) -> Floats:
            (count, length), picked = components.shape, components.ravel()
            if self.is_sparse:
                # Joined rows repeat columns, and toarray adds the repeats up.
                rows = gradients[picked]
                layout = rows.data, rows.indices, rows.indptr[::length].copy()
                sums = sparse.csr_array(layout, (count, self.d)).toarray()
            else:
                layout = np.ones(len(picked)), picked, np.arange(count + 1) * length
                sums = sparse.csr_array(layout, (count, self.n)) @ gradients
            return sums + length * self.penalty.ridge(self.d) * x

        return totals

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats:
        if not self.is_sparse:
            return super().gradient_distances(x, reference)
        slopes, shared = self._slopes(x), self.penalty.gradient(x) - reference
        squares = slopes * (slopes * self.squared_rows + 2 * (self._X @ shared)) + shared @ shared
        return np.sqrt(np.maximum(squares, 0.0))

    def gradient_leverages(self, x: Floats) -> Floats:
        if not self.is_sparse:
            return super().gradient_leverages(x)
        slopes, shared, squared = self._slopes(x), self.penalty.gradient(x), self._X.power(2)
        totals = slopes**2 @ squared + 2 * shared * (slopes @ self._X)
        scales = inverse_squares(totals / self.n + shared**2)
        own = slopes * (slopes * (squared @ scales) + 2 * (self._X @ (shared * scales)))
        return np.maximum(own + shared**2 @ scales, 0.0)

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        return self._slopes(x) * (self._X @ direction) + self.l2 * np.dot(x, direction)

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        margins, changes = (self._margins(each, components[:, None])[:, 0] for each in (x, move))
        return self.loss.bregman(margins, changes, self.y[components]) + self.penalty.value(move)

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        margins = self._X @ x

        def each(moves: Floats, rows: Integers) -> Floats:
            parts = self.loss.bregman(margins[rows], self._margins(moves, rows), self.y[rows])
            return parts + self.penalty.value(moves)[:, None]

        return lambda moves, rows: each_in_tiles(each, moves, rows, self._row_width).mean(axis=1)

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        margins, divergences = self._X @ x, self.penalty.value(moves)
        for block in blocks(len(moves), self.n):
            changes = moves[block] @ self._X.T
            divergences[block] += self.loss.bregman(margins, changes, self.y).mean(axis=1)
        return divergences

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        batches = Minibatches(self._X, components[:, None])
        margins = batches.scores(np.broadcast_to(x, vectors.shape))
        curvatures = self.loss.curvature(margins, self.y[components, None, None])
        return batches.mean(curvatures * batches.scores(vectors)) + self.penalty.gradient(vectors)

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]:
        weights = self.loss.curvature(self._X @ x, self.y) / self.n
        return lambda vector: (
            self._X.T @ (weights * (self._X @ vector)) + self.penalty.gradient(vector)
        )

    def curvature_drift(self, x: Floats) -> Floats:
        margins = self._X @ x
        along_rows = self._slopes(x) * self.squared_rows + self.l2 * margins
        weights = self.loss.curvature(margins, self.y) * along_rows / self.n
        return self._X.T @ weights + self.penalty.gradient(self.full_gradient(x))
