"""x* for a linear model with a smooth loss."""

from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.problems.losses.base import Loss
from coupling_lab.problems.solvers.base import Solver, gram
from coupling_lab.problems.solvers.descent import Field


class LinearSolver(Solver):
    def __init__(self, loss: Loss, X: Any, y: Floats, sample_weight: Floats | None) -> None:
        super().__init__(X, y, sample_weight)
        self.falls_for_ever = loss.falls_for_ever
        self.use(loss)

    def use(self, loss: Loss) -> None:
        """Take this loss, and a tolerance that follows the rounding in its slopes."""
        self.loss = loss
        if slope := float(np.abs(loss.slope(np.zeros(len(self.y)), self.y)).max()):
            steepness = slope * loss.smoothness / np.abs(self.y).max()
            self.tolerance = Solver.tolerance * slope * max(1.0, steepness)

    def gradient(self, x: Floats) -> Floats:
        return self.X.T @ (self.sample_weight * self.loss.slope(self.X @ x, self.y)) / len(self.y)

    def weights(self, x: Floats) -> Floats:
        return self.sample_weight * self.loss.curvature(self.X @ x, self.y)

    def hessian(self, weights: Floats) -> Floats:
        return gram(self.X, weights)

    def hessian_product(self, weights: Floats) -> tuple[Field, Floats | None]:
        rows = np.flatnonzero(weights)
        X = self.X if len(rows) == len(weights) or self.is_direct else self.X[rows]
        weights = (weights if X is self.X else weights[rows]) / len(weights)
        transposed = X.T
        # With fewer rows than columns, scaling would lead out of the rows' span, where SGD stays.
        is_scaled = len(rows) >= X.shape[1] and not self.is_direct
        diagonal = (X * X).T @ weights if is_scaled else None
        return lambda v: transposed @ (weights * (X @ v)), diagonal

    def leads(self, x: Floats) -> Floats:
        return self.y * (self.X @ x)

    def lacks_a_class(self) -> bool:
        return len(np.unique(self.y)) < 2
