"""x* for a linear model whose loss has a kink, with a certificate from the dual problem.

A row's *slope* here includes its weight.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import lsqr

from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError
from coupling_lab.problems.losses.base import Loss, ResidualLoss
from coupling_lab.problems.solvers.base import NOT_FOUND
from coupling_lab.problems.solvers.linear import LinearSolver


class KinkSolver(LinearSolver):
    def __init__(self, loss: Loss, X: Any, y: Floats, sample_weight: Floats | None) -> None:
        if not isinstance(loss, ResidualLoss):
            raise NoMinimizerError(
                "x* is found for a loss with a kink only if it is a ResidualLoss"
            )
        super().__init__(loss, X, y, sample_weight)
        self.kinked = loss
        self.slope_range = [self.sample_weight * end for end in loss.slope_range(self.y)]
        self._latest_sides: tuple[Floats, Floats] | None = None

    def solve(self, ridge: Floats) -> Floats:
        return self._round_ever_less(ridge) if ridge.any() else self._linear_program()

    def _linear_program(self) -> Floats:
        """Solve the dual, whose variables are the rows' slopes. Its multipliers are x*."""
        balance = sparse.diags_array(1 / self.units) @ sparse.csr_array(self.X).T
        size = np.abs(self.y).max()
        ranges = np.column_stack(self.slope_range)
        answer = linprog(self.y / size, A_eq=balance, b_eq=np.zeros(len(self.units)), bounds=ranges)
        if answer.status != 0:
            raise NoMinimizerError(NOT_FOUND)
        return answer.eqlin.marginals * size / self.units

    def _round_ever_less(self, ridge: Floats) -> Floats:
        """Round the kink ever less, until it is clear which rows lie on it."""
        size = np.abs(self.y).max()
        if self._latest_sides is not None:
            exact, dual = self._onto_kink(ridge, self.latest, *self._latest_sides)
            if self._objective(ridge, exact) - dual <= 1e-15 * size:
                return exact
        best, least_gap = self.latest, np.inf
        for width in size * 0.1 ** np.arange(11):
            self.use(rounded := self.kinked.smoothed(width))
            self.descend(ridge)
            margins = self.X @ self.latest
            slopes = self.sample_weight * rounded.slope(margins, self.y)
            sides = slopes, rounded.curvature(margins, self.y) > 0
            exact, dual = self._onto_kink(ridge, self.latest, *sides)
            gap = self._objective(ridge, exact) - dual
            # On many rows, rounding may keep the gap from closing further.
            if gap <= 1e-13 * size or least_gap / 2 <= gap <= 1e-11 * size:
                self.latest, self._latest_sides = exact, sides
                return exact
            # The narrowest widths may be too narrow for descent, so an earlier answer may be best.
            for x in (exact, self.latest):
                if (gap := self._objective(ridge, x) - dual) < least_gap:
                    best, least_gap = x, gap
        if least_gap > 1e-9 * size:
            raise NoMinimizerError(NOT_FOUND)
        return best

    def _objective(self, ridge: Floats, x: Floats) -> float:
        losses = self.sample_weight * self.kinked.value(self.X @ x, self.y)
        return float(losses.mean() + ridge / 2 * x @ x)

    def _onto_kink(
        self, ridge: Floats, near: Floats, slopes: Floats, on_kink: Floats
    ) -> tuple[Floats, float]:
        """The minimiser if exactly those rows lie on the kink, and a lower bound on F*."""
        X, y, slopes, l2 = self.X, self.y, slopes.copy(), ridge.max()
        # First as if l2 held for an intercept too. `spared` is the share of it that does not.
        x, spared = -(X.T @ np.where(on_kink, 0.0, slopes)) / (len(y) * l2), 1 - ridge / l2
        if not on_kink.any():
            x = np.divide(x, ridge / l2, out=near.copy(), where=ridge > 0)
            return x, self._dual(ridge, slopes)
        rows = X[np.flatnonzero(on_kink)]
        solve = partial(lsqr, atol=1e-16, btol=1e-16, conlim=0, iter_lim=5000)
        x -= solve(rows, rows @ (x - near))[0]
        x += solve(rows, y[on_kink] - rows @ x)[0]
        if np.abs(y[on_kink] - rows @ x).max() <= 1e-6 * np.abs(y).max():
            if spared.any():
                # Freed, the intercept moves x along `slide`, which keeps those rows on the kink.
                slide = spared - solve(rows, rows @ spared)[0]
                x += slide * x[-1] / (1 - slide[-1])
                x += solve(rows, y[on_kink] - rows @ x)[0]
            # These only certify x. Under an intercept a whole class may lie on the kink, and the
            # last digits would then take thousands of passes over it.
            rest = -len(y) * ridge * x - X.T @ slopes
            slopes[on_kink] += solve(rows.T, rest, atol=1e-12, btol=1e-12)[0]
        return x, self._dual(ridge, slopes)

    def _dual(self, ridge: Floats, slopes: Floats) -> float:
        """Any slopes within range bound F* from below, if those on a free intercept sum to zero."""
        slopes, is_held = np.clip(slopes, *self.slope_range), ridge > 0
        if not is_held.all() and (excess := slopes.sum()):
            heavier = np.sign(slopes) == np.sign(excess)
            slopes[heavier] *= 1 - excess / slopes[heavier].sum()
        pulls = (self.X.T @ slopes / len(slopes))[is_held]
        return float(-np.mean(slopes * self.y) - np.sum(pulls**2 / ridge[is_held]) / 2)
