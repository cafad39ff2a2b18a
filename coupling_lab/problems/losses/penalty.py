"""The l2 penalty, which every component of a linear model or of softmax carries."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats


@dataclass(frozen=True)
class Penalty:
    """l2/2 ‖v‖², where v is x without its last `intercepts` coordinates.

    The methods take one point, or a row for each of several.
    """

    l2: float
    intercepts: int

    @classmethod
    def checked(cls, l2: Any, intercepts: int) -> Self:
        return cls(checks.positive("l2", l2, or_zero=True), intercepts)

    @property
    def least_curvature(self) -> float:
        return 0.0 if self.intercepts else self.l2

    def _penalised(self, x: Floats) -> Floats:
        return x[..., : x.shape[-1] - self.intercepts]

    def value(self, x: Floats) -> Floats:
        """Also its Bregman divergence along the move x, from anywhere."""
        return self.l2 / 2 * row_norms(self._penalised(x)) ** 2

    def gradient(self, x: Floats) -> Floats:
        """Also its Hessian times x."""
        gradient = self.l2 * x
        if self.intercepts:
            gradient[..., -self.intercepts :] = 0.0
        return gradient

    def ridge(self, d: int) -> Floats:
        """Its curvature along each of the d coordinates."""
        return self.gradient(np.ones(d))

    def largest_gradient(
        self, push: float, x0: Floats, largest_step: float, radius: float | None
    ) -> float:
        """The longest that its gradient gets in plain SGD from x0, if the rest of a gradient is
        never longer than `push`. It may be infinite."""
        if self.l2 == 0:
            return 0.0
        largest_norm = math.inf if radius is None else radius
        if largest_step * self.l2 < 2:
            # ‖v‖ ← |1 − α·l2|·‖v‖ + α·push never passes its fixed point, wherever the intercept is.
            confined = push * max(1 / self.l2, largest_step / (2 - largest_step * self.l2))
            start = float(np.linalg.norm(self._penalised(x0)))
            largest_norm = min(largest_norm, max(confined, start))
        return self.l2 * largest_norm
