"""Values and gradients over all the components."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.finite_sum import FiniteSum
from coupling_lab.problems.tiles import mean_in_tiles


def inverse_squares(squares: Floats) -> Floats:
    """1/squares, but 0 for a coordinate that holds only rounding."""
    is_moved = squares > max(1e-12 * squares.max(), 1e-290)
    return np.divide(1.0, squares, out=np.zeros(len(squares)), where=is_moved)


class Totals(FiniteSum):
    def value(self, x: Any) -> Any:
        """F(x): a float for one point (d,), and an array (...) for iterates (..., d)."""
        points = self._points(x)
        values = np.empty(len(points))
        for block in blocks(len(points), self.n):
            values[block] = self.all_losses(points[block]).mean(axis=1)
        return values.reshape(np.shape(x)[:-1]) if np.ndim(x) > 1 else float(values[0])

    def full_gradient(self, x: Any) -> Floats:
        """∇F(x), for one point (d,) or for iterates (..., d)."""
        return self._full_gradients(self._points(x)).reshape(np.shape(x))

    def all_losses(self, x: Floats) -> Floats:
        """Entry (k, r) is the value of component r at x[k]."""
        return self.losses(x, self._all_rows(len(x)))

    def gradients_at(self, x: Floats) -> Iterator[Floats]:
        """The components' gradients at one point, a block of rows at a time."""
        for block in blocks(self.n, self.d):
            components = np.arange(block.start, block.stop)
            yield self.gradient(np.tile(x, (len(components), 1)), components)

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        """The map from rows of components to the sum of each row's gradients at x."""
        return lambda rows: rows.shape[1] * self._long_batches(np.tile(x, (len(rows), 1)), rows)

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats:
        """‖∇f_r(x) − reference‖ for every r."""
        return np.concatenate([row_norms(block - reference) for block in self.gradients_at(x)])

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        """∇f_r(x)·direction for every r."""
        return np.concatenate([block @ direction for block in self.gradients_at(x)])

    def gradient_leverages(self, x: Floats) -> Floats:
        """‖∇f_r(x)‖² for every r, once each coordinate is scaled to a mean square of 1.

        It is large for a row that moves a coordinate which few others move.
        """
        squares = np.sum([(block**2).sum(axis=0) for block in self.gradients_at(x)], axis=0)
        scales = inverse_squares(squares / self.n)
        return np.concatenate([block**2 @ scales for block in self.gradients_at(x)])

    def gradient_scale(self, x: Floats) -> float:
        """The size of the terms of ∇F(x), beside which it is small or large."""
        # Where every component is least at x, only the gradients elsewhere give a scale.
        points = x, self.project(np.zeros((1, self.d)))[0]
        return float(sum(self.gradient_distances(point).mean() for point in points))

    def is_stationary(self, x: Floats) -> bool:
        """Whether ∇F(x) is negligible beside its terms."""
        return bool(np.linalg.norm(self.full_gradient(x)) <= 1e-10 * self.gradient_scale(x))

    def _full_gradients(self, points: Floats) -> Floats:
        return self._long_batches(points, self._all_rows(len(points)))

    def _long_batches(self, x: Floats, rows: Integers) -> Floats:
        """`batch_gradient`, asked for no more rows at once than fit in memory."""
        return mean_in_tiles(self.batch_gradient, x, rows, self.d)

    def _all_rows(self, replicas: int) -> Integers:
        return np.broadcast_to(np.arange(self.n), (replicas, self.n))

    def _points(self, x: Any) -> Floats:
        """A user's point or iterates, as (m, d)."""
        if np.ma.is_masked(x):
            raise ValueError("x has masked (missing) entries. Fill them first.")
        if np.iscomplexobj(x):
            raise TypeError("x must be real, not complex")
        points = np.asarray(x, dtype=np.float64)
        if points.shape[-1:] != (self.d,):
            advice = ". Flatten it with x.ravel()" if points.size == self.d else ""
            raise ValueError(
                f"x must have shape ({self.d},), or (..., {self.d}) for several points, "
                f"not {points.shape}{advice}"
            )
        return points.reshape(-1, self.d)
