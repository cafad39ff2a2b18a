"""x* for a model on a matrix of features, by Newton's method. Wide data gets no d × d array."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError
from coupling_lab.problems.losses.penalty import Penalty
from coupling_lab.problems.solvers.descent import Field, newton, on_ball, solve_by_products

WIDEST_DIRECT_SOLVE = 1000
NOT_FOUND = "x* was not found to full precision: rescale the features, or raise l2"
_FLAT = 1e-14  # eigenvalues below this share of the diagonal are rounding
_SURE = 18.0  # a row that leads by this much has a weight, exp(−lead), below 2e-8


def is_narrow(X: Any) -> bool:
    return X.shape[1] <= min(X.shape[0], WIDEST_DIRECT_SOLVE)


def gram(X: Any, weights: Floats) -> Floats:
    """The mean of weight·a·aᵀ over the rows."""
    rows, total = np.flatnonzero(weights), np.zeros((X.shape[1], X.shape[1]))
    for block in blocks(len(rows), X.size // X.shape[0]):
        part = X[rows[block]] * np.sqrt(weights[rows[block], None])
        total += (part.T @ part).toarray() if sparse.issparse(X) else part.T @ part
    return total / len(weights)


class Solver(ABC):
    """x holds `outputs` coefficients for each column. A subclass describes the loss alone.

    A *ridge* is the curvature that is added to it along each coordinate.
    """

    falls_for_ever = True  # whether the loss keeps falling as the leads grow
    tolerance = 1e-12  # for the gradient, in units of each column's size

    def __init__(self, X: Any, y: Floats, sample_weight: Floats | None, outputs: int = 1) -> None:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        # F is divided by the mean weight, so that the tolerances hold at any scale of weights.
        self._mean_weight = float(weights.mean())
        if not weights.all():  # a row that weighs nothing must not tie down a direction
            kept = np.flatnonzero(weights)
            X, y, weights = X[kept], y[kept], weights[kept]
        self.y, self.sample_weight = y, weights / weights.mean()
        # An empty column's coefficients stay at zero, and there may be millions of them.
        squares = (X * X).sum(axis=0) if sparse.issparse(X) else np.einsum("rj,rj->j", X, X)
        self.X = X if squares.all() else X[:, np.flatnonzero(squares)]
        self.filled = np.repeat(squares > 0, outputs)
        self.units = np.repeat(np.sqrt(squares[squares > 0] / X.shape[0]), outputs)
        self.latest = np.zeros(len(self.units))
        self.is_direct = is_narrow(self.X)
        self._matrix = np.empty((0, 0))  # the latest Hessian; then its weights, ridge and inverse
        self._factored: tuple[Floats, Floats, Field] | None = None

    @abstractmethod
    def gradient(self, x: Floats) -> Floats: ...

    @abstractmethod
    def weights(self, x: Floats) -> Floats:
        """The rows' weights in the Hessian at x."""

    @abstractmethod
    def hessian(self, weights: Floats) -> Floats:
        """The d × d matrix, which is asked for only if `is_direct`."""

    @abstractmethod
    def hessian_product(self, weights: Floats) -> tuple[Field, Floats | None]:
        """v ↦ Hessian·v, and the diagonal if it should scale the search."""

    @abstractmethod
    def leads(self, x: Floats) -> Floats:
        """By how much each row's own class outscores each rival, in the shape of the weights."""

    @abstractmethod
    def lacks_a_class(self) -> bool:
        """Whether some class has no row, so that an intercept alone can raise leads for ever."""

    def minimize(self, penalty: Penalty, radius: float | None) -> Floats:
        x = np.zeros(len(self.filled))
        if slope := float(np.linalg.norm(self.gradient(self.latest))):
            ridge = penalty.ridge(len(x))[self.filled] / self._mean_weight
            x[self.filled] = self._within(radius, ridge, slope, penalty)
        return x

    def _why_no_minimizer(self, penalty: Penalty) -> str | None:
        """Why F falls for ever as ‖x‖ grows, if it does, and what to do."""
        if not self.falls_for_ever:
            return None
        if penalty.intercepts and self.lacks_a_class():
            return (
                "a class has no row with any weight, so F falls for ever as an intercept grows. "
                "Give every class some weight, or set a radius."
            )
        if penalty.l2 == 0 and self._is_separable():
            return (
                "the classes are separable, wholly or in part (or too nearly for float64), so F "
                "falls for ever as ‖x‖ grows. Set l2 > 0 or a radius."
            )
        return None

    def _within(
        self, radius: float | None, ridge: Floats, slope: float, penalty: Penalty
    ) -> Floats:
        escapes = self._why_no_minimizer(penalty)
        if not escapes:
            x = self.solve(ridge)
            if radius is None or np.linalg.norm(x) <= radius:
                return x
        elif radius is None:
            raise NoMinimizerError(f"this loss has no minimiser here: {escapes}")
        self.latest = np.zeros(len(self.units))
        floor = slope / radius * (1e-100 if escapes else 1e-9)
        x = on_ball(lambda extra: self.solve(ridge + extra), radius, slope, floor)
        if escapes and np.linalg.norm(x) < radius * (1 - 1e-9):
            remedy = "a smaller radius" if penalty.l2 else "l2 > 0 or a smaller radius"
            raise NoMinimizerError(
                "the classes are separable, and at this radius the gradients vanish in float64 "
                f"before x reaches the boundary. Set {remedy}."
            )
        return x

    def solve(self, ridge: Floats) -> Floats:
        """Minimise over all of space, from the latest solution."""
        if not self.descend(ridge):
            raise NoMinimizerError(NOT_FOUND)
        return self.latest if ridge.any() or not self.is_direct else self._shortest(self.latest)

    def descend(self, ridge: Floats, **options: Any) -> bool:
        self.latest, converged = newton(
            lambda x: self.gradient(x) + ridge * x,
            lambda x, slope: self._inverse(self.weights(x), ridge)(slope),
            *(self.latest, self.tolerance, self.units),
            **options,
        )
        return converged

    def _is_separable(self) -> bool:
        """Whether some direction raises a lead and lowers none."""
        # The weights don't matter to that, and descent would overlook a row with a tiny one.
        weights, self.sample_weight = self.sample_weight, np.ones(len(self.y))
        escapes = self._descent_escapes()
        self.sample_weight = weights
        return escapes

    def _descent_escapes(self) -> bool:
        previous, is_proved, no_ridge = self.latest, False, np.zeros(len(self.units))

        def stop(x: Floats, size: float) -> bool:
            nonlocal previous, is_proved
            leads = self.leads(x)
            is_proved = (leads.any() and leads.min() >= 0) or self._nearly_escapes(x - previous)
            previous = x
            return is_proved or size <= self.tolerance

        self.descend(no_ridge, stop=stop)
        x = self.latest
        leads = self.leads(x)
        if is_proved or leads.max() < _SURE / 2:
            return is_proved
        # Along exp(−lead), each of Newton's steps adds 1 to the lead, however flat F has become.
        step = self._inverse(self.weights(x), no_ridge)(self.gradient(x))
        if self.leads(-step)[leads >= _SURE / 2].max() > 0.5:
            return True
        # A direction may already be too flat to show. Then the other rows leave it undetermined.
        return bool(leads.max() >= _SURE and self._holding(leads < _SURE, x).max() > 0.5)

    def _nearly_escapes(self, move: Floats) -> bool:
        """Whether a move that hardly lowers a lead can be mended to lower none."""
        rises = self.leads(move)
        if (most := rises.max()) < 0.5 or rises.min() < -1e-3 * most:
            return False
        rises = self._holding(rises < 0.01 * most, move)
        return bool(rises.max() > most / 2 and rises.min() > -1e-12 * most)

    def _holding(self, held: Floats, move: Floats) -> Floats:
        """The leads of `move`, less its part that changes the leads marked in `held`."""
        product, _ = self.hessian_product(1.0 * held)
        return self.leads(move - self._inverse(1.0 * held, np.zeros(len(move)))(product(move)))

    def _inverse(self, weights: Floats, ridge: Floats) -> Field:
        if not self.is_direct:
            product, diagonal = self.hessian_product(weights)
            added = ridge
            if diagonal is not None:
                added = ridge + _FLAT * diagonal  # or rounding would grow along flat directions
                diagonal = np.where(diagonal + ridge > 0, diagonal + ridge, self.units**2)
            return partial(solve_by_products, lambda v: product(v) + added * v, diagonal=diagonal)
        # The costly part of a Newton step is kept while the weights hardly change.
        if self._factored is None or (np.abs(self._factored[0] - weights) > 0.01 * weights).any():
            self._matrix = self.hessian(weights)
        elif np.array_equal(self._factored[1], ridge):
            return self._factored[2]
        else:
            weights = self._factored[0]
        self._factored = weights, ridge, self._factor(self._matrix + np.diag(ridge))
        return self._factored[2]

    def _factor(self, hessian: Floats) -> Field:
        units = np.sqrt(np.diag(hessian))
        units = np.where(units > 0, units, self.units)
        curvatures, axes = np.linalg.eigh(hessian / np.outer(units, units))

        def solve(slope: Floats) -> Floats:
            along = axes.T @ (slope / units)
            # A flat direction is followed only if its slope is more than rounding.
            along[(curvatures < _FLAT) & (np.abs(along) < 1e-6 * np.abs(along).max())] = 0.0
            return axes @ (along / np.maximum(curvatures, _FLAT)) / units

        return solve

    def _shortest(self, x: Floats) -> Floats:
        """Of the minimisers with the same losses, the one that SGD from zero approaches."""
        hessian = self.hessian(np.ones_like(self.weights(x)))
        curvatures, axes = np.linalg.eigh(hessian / np.outer(self.units, self.units))
        unseen = np.linalg.qr(axes[:, curvatures < _FLAT * curvatures[-1]] / self.units[:, None])
        return x - unseen.Q @ (unseen.Q.T @ x)
