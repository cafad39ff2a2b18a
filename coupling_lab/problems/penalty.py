"""The l2 penalty, which every component of a linear model or of softmax carries."""

import math
from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats


@dataclass(frozen=True)
class Penalty:
    """l2/2 ‖x‖². The methods take one point, or a row for each of several."""

    l2: float

    @property
    def least_curvature(self) -> float:
        return self.l2

    def value(self, x: Floats) -> Floats:
        """Also its Bregman divergence along the move x, from anywhere."""
        return self.l2 / 2 * row_norms(x) ** 2

    def gradient(self, x: Floats) -> Floats:
        """Also its Hessian times x."""
        return self.l2 * x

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
            # ‖x‖ ← |1 − α·l2|·‖x‖ + α·push never passes its fixed point.
            confined = push * max(1 / self.l2, largest_step / (2 - largest_step * self.l2))
            largest_norm = min(largest_norm, max(confined, float(np.linalg.norm(x0))))
        return self.l2 * largest_norm
