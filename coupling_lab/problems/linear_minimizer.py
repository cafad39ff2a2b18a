"""x* for a linear model. A wide problem never gets a d × d array."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import lsqr

from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError
from coupling_lab.problems.descent import newton, on_ball, solve_by_products
from coupling_lab.problems.losses import LogisticLoss, Loss, ResidualLoss

_WIDEST_DIRECT_SOLVE = 1000
_FLAT = 1e-14
_NOT_FOUND = "x* was not found to full precision: rescale the features, or raise l2"


def is_narrow(X: Any) -> bool:
    return X.shape[1] <= min(X.shape[0], _WIDEST_DIRECT_SOLVE)


def gram(X: Any, weights: Floats) -> Floats:
    """The mean of weight·a·aᵀ over the rows."""
    rows = np.flatnonzero(weights)
    part = X if len(rows) == len(weights) else X[rows]
    product = part.T @ (sparse.diags_array(weights[rows] / len(weights)) @ part)
    return product.toarray() if sparse.issparse(product) else product


def minimize(loss: Loss, X: Any, y: Floats, l2: float, radius: float | None) -> Floats:
    solver = _Solver(loss, X, y)
    pull = float(np.linalg.norm(solver.gradient(loss, 0.0, solver.latest)))
    if pull == 0:
        return solver.latest
    escapes = l2 == 0 and isinstance(loss, LogisticLoss) and _separable(X, y, solver.columns)
    if not escapes:
        x = solver.solve(l2)
        if radius is None or np.linalg.norm(x) <= radius:
            return x
    elif radius is None:
        raise NoMinimizerError(
            "the logistic loss has no minimiser here: the classes are separable, wholly or in "
            "part, so F falls for ever as ‖x‖ grows. Set l2 > 0 or a radius."
        )
    solver.latest = np.zeros(X.shape[1])
    floor = pull / radius * (1e-100 if escapes else 1e-9)
    x = on_ball(lambda extra: solver.solve(l2 + extra), radius, pull, floor)
    if escapes and np.linalg.norm(x) < radius * (1 - 1e-9):
        raise NoMinimizerError(
            "the classes are separable, and at this radius the gradients vanish in float64 "
            "before x reaches the boundary. Set l2 > 0 or a smaller radius."
        )
    return x


def _separable(X: Any, y: Floats, columns: Floats) -> bool:
    """Stiemke's lemma: a minimiser exists exactly if positive weights balance the signed rows."""
    signed = sparse.diags_array(1 / columns) @ sparse.csr_array(X).T @ sparse.diags_array(y)
    answer = linprog(np.zeros(len(y)), A_eq=signed, b_eq=np.zeros(X.shape[1]), bounds=(1, None))
    if answer.status not in (0, 2):
        raise NoMinimizerError("could not tell whether the classes are separable: set l2 > 0")
    return answer.status == 2


class _Solver:
    """Minimises over all of space, for any l2, from the latest solution."""

    def __init__(self, loss: Loss, X: Any, y: Floats) -> None:
        self.loss, self.X, self.y = loss, X, y
        columns = np.sqrt((X * X).mean(axis=0))
        self.columns = np.where(columns > 0, columns, 1.0)
        self.latest = np.zeros(X.shape[1])
        self._weighted: tuple[Floats, Floats] | None = None
        self._latest_sides: tuple[Floats, Floats] | None = None

    def _gram(self, weights: Floats) -> Floats:
        """The costly part of a Newton step, kept while the weights hardly change."""
        if self._weighted is None or (np.abs(self._weighted[0] - weights) > 0.01 * weights).any():
            self._weighted = weights, gram(self.X, weights)
        return self._weighted[1]

    def gradient(self, loss: Loss, l2: float, x: Floats) -> Floats:
        return self.X.T @ loss.slope(self.X @ x, self.y) / len(self.y) + l2 * x

    def solve(self, l2: float) -> Floats:
        if isinstance(self.loss, ResidualLoss) and self.loss.width == 0:
            return self._kinked(self.loss, l2) if l2 else self._linear_program(self.loss)
        self.latest, converged = self._smooth(self.loss, l2, self.latest)
        if not converged:
            raise NoMinimizerError(_NOT_FOUND)
        return self._shortest(self.latest) if l2 == 0 and is_narrow(self.X) else self.latest

    def _smooth(self, loss: Loss, l2: float, x: Floats) -> tuple[Floats, bool]:
        slopes = np.abs(loss.slope(np.zeros(len(self.y)), self.y)).max()
        tolerance = slopes * 1e-12 * max(1.0, slopes * loss.smoothness / np.abs(self.y).max())
        step = partial(self._newton_step, loss, l2)
        return newton(partial(self.gradient, loss, l2), step, x, tolerance, self.columns)

    def _newton_step(self, loss: Loss, l2: float, x: Floats, slope: Floats) -> Floats:
        weights = loss.curvature(self.X @ x, self.y)
        if not is_narrow(self.X):
            return self._wide_step(weights / len(weights), l2, slope)
        hessian = self._gram(weights) + l2 * np.eye(len(x))
        units = np.sqrt(np.diag(hessian))
        units = np.where(units > 0, units, self.columns)
        curvatures, axes = np.linalg.eigh(hessian / np.outer(units, units))
        along = axes.T @ (slope / units)
        # A flat direction is followed only if its slope is more than rounding.
        along[(curvatures < _FLAT) & (np.abs(along) < 1e-6 * np.abs(along).max())] = 0.0
        return axes @ (along / np.maximum(curvatures, _FLAT)) / units

    def _wide_step(self, weights: Floats, l2: float, slope: Floats) -> Floats:
        rows = np.flatnonzero(weights)
        X, weights = self.X if len(rows) == len(weights) else self.X[rows], weights[rows]
        transposed = X.T
        diagonal = None
        # With fewer rows than columns, scaling would lead out of the rows' span, where SGD stays.
        if len(rows) >= len(slope):
            diagonal = (X * X).T @ weights + l2
            diagonal = np.where(diagonal > 0, diagonal, self.columns**2)
        return solve_by_products(
            lambda v: transposed @ (weights * (X @ v)) + l2 * v, slope, diagonal=diagonal
        )

    def _shortest(self, x: Floats) -> Floats:
        """Of the minimisers with the same margins, the one that SGD from zero approaches."""
        scaled = self._gram(np.ones(len(self.y))) / np.outer(self.columns, self.columns)
        curvatures, axes = np.linalg.eigh(scaled)
        unseen = np.linalg.qr(axes[:, curvatures < _FLAT * curvatures[-1]] / self.columns[:, None])
        return x - unseen.Q @ (unseen.Q.T @ x)

    def _linear_program(self, loss: ResidualLoss) -> Floats:
        """Solve the dual, whose variables are the rows' slopes. Its multipliers are x*."""
        balance = sparse.diags_array(1 / self.columns) @ sparse.csr_array(self.X).T
        size = np.abs(self.y).max()
        ranges = np.column_stack(loss.slope_range(self.y))
        answer = linprog(
            self.y / size, A_eq=balance, b_eq=np.zeros(len(self.columns)), bounds=ranges
        )
        if answer.status != 0:
            raise NoMinimizerError(_NOT_FOUND)
        return answer.eqlin.marginals * size / self.columns

    def _kinked(self, loss: ResidualLoss, l2: float) -> Floats:
        """Round the kink ever less, until it is clear which rows lie on it."""
        x, size = self.latest, np.abs(self.y).max()
        if self._latest_sides is not None:
            exact, dual = self._onto_kink(loss, l2, x, *self._latest_sides)
            if self._objective(l2, exact) - dual <= 1e-15 * size:
                return exact
        for width in size * 0.1 ** np.arange(11):
            rounded = loss.smoothed(width)
            x, _ = self._smooth(rounded, l2, x)
            margins = self.X @ x
            sides = rounded.slope(margins, self.y), rounded.curvature(margins, self.y) > 0
            exact, dual = self._onto_kink(loss, l2, x, *sides)
            if self._objective(l2, exact) - dual <= 1e-13 * size:
                self.latest, self._latest_sides = exact, sides
                return exact
        best = min(exact, x, key=partial(self._objective, l2))
        if self._objective(l2, best) - dual > 1e-9 * size:
            raise NoMinimizerError(_NOT_FOUND)
        return best

    def _objective(self, l2: float, x: Floats) -> float:
        return float(self.loss.value(self.X @ x, self.y).mean() + l2 / 2 * x @ x)

    def _onto_kink(
        self, loss: ResidualLoss, l2: float, near: Floats, slopes: Floats, on_kink: Floats
    ) -> tuple[Floats, float]:
        """The minimiser if exactly those rows lie on the kink, and a lower bound on F*."""
        X, y, slopes = self.X, self.y, slopes.copy()
        x = -(X.T @ np.where(on_kink, 0.0, slopes)) / (len(y) * l2)
        if on_kink.any():
            rows = X[np.flatnonzero(on_kink)]
            solve = partial(lsqr, atol=1e-16, btol=1e-16, conlim=0, iter_lim=5000)
            x -= solve(rows, rows @ (x - near))[0]
            x += solve(rows, y[on_kink] - rows @ x)[0]
            if np.abs(y[on_kink] - rows @ x).max() <= 1e-6 * np.abs(y).max():
                slopes[on_kink] += solve(rows.T, -len(y) * l2 * x - X.T @ slopes)[0]
        # Any slopes within range bound F* from below.
        slopes = np.clip(slopes, *loss.slope_range(y))
        return x, float(-np.mean(slopes * y) - np.sum((X.T @ slopes / len(y)) ** 2) / (2 * l2))
