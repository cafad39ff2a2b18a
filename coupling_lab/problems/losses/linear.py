"""Linear models: f_r(x) = w_r·loss(a_r·x, y_r) + the penalty, with dense or sparse rows.

Row r's *margin* is a_r·x, and its *slope* is w_r times the loss's derivative along the margin. So
its gradient is slope × a_r + the penalty's gradient.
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
from coupling_lab.problems.losses.base import Loss
from coupling_lab.problems.losses.features import FeatureProblem, Minibatches
from coupling_lab.problems.losses.penalty import Penalty
from coupling_lab.problems.solvers.base import gram, is_narrow
from coupling_lab.problems.solvers.kinks import KinkSolver
from coupling_lab.problems.solvers.linear import LinearSolver
from coupling_lab.problems.tiles import each_in_tiles, mean_in_tiles

_ON_A_KINK = 1e-8  # of a margin's terms: well above the error that the solver leaves in x*


class LinearProblem(FeatureProblem):
    def __init__(
        self,
        loss: Loss,
        X: Any,
        y: Any,
        l2: float,
        radius: float | None,
        sample_weight: Any = None,
        intercept: bool = False,
    ) -> None:
        super().__init__(X, y, radius, sample_weight, intercept)
        self.penalty = Penalty.checked(l2, int(self.intercept))
        self.loss, self.name, self.d = loss, loss.name, self._design.shape[1]
        self.labels: dict[Any, int] | None = None
        if loss.classifies:
            self.y, self.labels = as_signs(aligned(X, y), self.n)
        else:
            self.y = as_targets(aligned(X, y), self.n)

    def content(self) -> dict[str, Any]:
        shared = {"loss": self.name, "clip": self.loss.clip, "l2": self.l2, "radius": self.radius}
        return {**shared, "X": self.X, "y": self.y, **self._given_options()}

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        def mean(x: Floats, rows: Integers) -> Floats:
            batches = Minibatches(self._design, rows)
            slopes = self.loss.slope(batches.scores(x), self.y[rows][..., None])
            return batches.mean(self.weighted(slopes, rows[..., None])) + self.penalty.gradient(x)

        return mean_in_tiles(mean, x, rows, self._row_width)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        def each(x: Floats, rows: Integers) -> Floats:
            values = self.loss.value(self._margins(x, rows), self.y[rows])
            return self.weighted(values, rows) + self.penalty.value(x)[:, None]

        return each_in_tiles(each, x, rows, self._row_width)

    @cached_property
    def L(self) -> float:  # type: ignore[override]
        longest = float(self.weighted(self.squared_rows).max())
        return self.l2 + (self.loss.smoothness * longest if longest else 0.0)

    @cached_property
    def mu(self) -> float:  # type: ignore[override]
        if not self.loss.least_curvature:
            # With an intercept this is 0: far along it, such a loss flattens and no penalty helps.
            return self.least_curvature
        curvatures = self.weighted(np.full(self.n, self.loss.least_curvature))
        if not is_narrow(self._design):
            return self._mean_rows_curvature(curvatures) if self.intercept else self.l2
        # The part of the ridge that all coordinates share is added exactly, after the rounding.
        uneven = np.diag(self.penalty.ridge(self.d) - self.least_curvature)
        with serial_blas():
            spectrum = np.linalg.eigvalsh(gram(self._design, curvatures) + uneven)
        if spectrum[0] > 1e-13 * spectrum[-1]:
            return self.least_curvature + float(spectrum[0])
        return self._mean_rows_curvature(curvatures) if self.intercept else self.l2

    def _mean_rows_curvature(self, curvatures: Floats) -> float:
        """A μ for a model with an intercept c, where the Hessian's eigenvalues are out of reach.

        By Jensen's inequality F curves at least as h(m·v + c)²/2 + l2/2 ‖v‖² does, where h is the
        rows' mean curvature and m their mean under it. In the plane of m and c that is a 2 × 2
        matrix, whose smaller eigenvalue is at least its determinant over its trace.
        """
        mean_row = curvatures @ self._design / curvatures.sum()  # m, and then a 1
        h = float(curvatures.mean())
        return self.l2 * h / (self.l2 + h * float(mean_row @ mean_row))

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        if math.isfinite(self.loss.clip):
            return self._lipschitz_bound(self.loss.clip, x0, largest_step)
        if self.radius is None:
            return None
        # A convex loss is steepest at one end of the range of its margin.
        lengths = np.sqrt(self.squared_rows)
        slopes = np.abs([self.loss.slope(end * lengths * self.radius, self.y) for end in (1, -1)])
        return float(self.weighted(lengths * slopes).max() + self.l2 * self.radius)

    def rows_on_kinks(self, x: Floats) -> int:
        if math.isfinite(self.loss.smoothness):
            return 0
        gaps, terms = np.abs(self._design @ x - self.y), abs(self._design) @ np.abs(x)
        return int(np.count_nonzero(self.weighted(gaps < _ON_A_KINK * terms)))

    def _minimize(self) -> Floats:
        solver = LinearSolver if math.isfinite(self.loss.smoothness) else KinkSolver
        return solver(self.loss, self._design, self.y, self.sample_weight).minimize(
            self.penalty, self.radius
        )

    # The rest are faster or more exact forms of what Problem derives from the above.

    def _margins(self, x: Floats, rows: Integers) -> Floats:
        return Minibatches(self._design, rows).scores(x)[..., 0]

    def _slopes(self, x: Floats) -> Floats:
        return self.weighted(self.loss.slope(self._design @ x, self.y))

    def all_losses(self, x: Floats) -> Floats:
        values = np.empty((len(x), self.n))
        for block in blocks(len(x), self.n + self.d):
            margins = x[block] @ self._design.T
            penalties = self.penalty.value(x[block])[:, None]
            values[block] = self.weighted(self.loss.value(margins, self.y)) + penalties
        return values

    def _full_gradients(self, points: Floats) -> Floats:
        gradients = self.penalty.gradient(points)
        for block in blocks(len(points), self.n + self.d):
            slopes = self.loss.slope(points[block] @ self._design.T, self.y)
            gradients[block] += self.weighted(slopes) @ self._design / self.n
        return gradients

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        gradients = sparse.diags_array(self._slopes(x)).tocsr() @ self._design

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
        squares = (
            slopes * (slopes * self.squared_rows + 2 * (self._design @ shared)) + shared @ shared
        )
        return np.sqrt(np.maximum(squares, 0.0))

    def gradient_leverages(self, x: Floats) -> Floats:
        if not self.is_sparse:
            return super().gradient_leverages(x)
        slopes, shared, squared = self._slopes(x), self.penalty.gradient(x), self._design.power(2)
        totals = slopes**2 @ squared + 2 * shared * (slopes @ self._design)
        scales = inverse_squares(totals / self.n + shared**2)
        own = slopes * (slopes * (squared @ scales) + 2 * (self._design @ (shared * scales)))
        return np.maximum(own + shared**2 @ scales, 0.0)

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        return self._slopes(x) * (self._design @ direction) + self.penalty.gradient(x) @ direction

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        margins, changes = (self._margins(each, components[:, None])[:, 0] for each in (x, move))
        parts = self.loss.bregman(margins, changes, self.y[components])
        return self.weighted(parts, components) + self.penalty.value(move)

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        margins = self._design @ x

        def each(moves: Floats, rows: Integers) -> Floats:
            parts = self.loss.bregman(margins[rows], self._margins(moves, rows), self.y[rows])
            return self.weighted(parts, rows) + self.penalty.value(moves)[:, None]

        return lambda moves, rows: each_in_tiles(each, moves, rows, self._row_width).mean(axis=1)

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        margins, divergences = self._design @ x, self.penalty.value(moves)
        for block in blocks(len(moves), self.n):
            changes = moves[block] @ self._design.T
            divergences[block] += self.weighted(self.loss.bregman(margins, changes, self.y)).mean(1)
        return divergences

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        batches = Minibatches(self._design, components[:, None])
        margins = batches.scores(np.broadcast_to(x, vectors.shape))
        rows = components[:, None, None]
        curvatures = self.weighted(self.loss.curvature(margins, self.y[rows]), rows)
        return batches.mean(curvatures * batches.scores(vectors)) + self.penalty.gradient(vectors)

    def _curvatures(self, x: Floats) -> Floats:
        return self.weighted(self.loss.curvature(self._design @ x, self.y))

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]:
        A, shares = self._design, self._curvatures(x) / self.n
        return lambda vector: A.T @ (shares * (A @ vector)) + self.penalty.gradient(vector)

    def curvature_drift(self, x: Floats) -> Floats:
        along_rows = self._slopes(x) * self.squared_rows + self._design @ self.penalty.gradient(x)
        shares = self._curvatures(x) * along_rows / self.n
        return self._design.T @ shares + self.penalty.gradient(self.full_gradient(x))
