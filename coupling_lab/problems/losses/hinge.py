"""The hinge loss."""

from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.loss import ResidualLoss


class HingeLoss(ResidualLoss):
    name = "hinge"
    classifies = True

    def slope_range(self, target: Floats) -> tuple[Floats, Floats]:
        return np.minimum(-target, 0.0), np.maximum(-target, 0.0)


def hinge(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """max(0, 1 − y a·x) + l2/2 ‖x‖². The subgradient at the kink is zero."""
    return LinearProblem(HingeLoss(clip=1.0, width=0.0), X, y, l2, radius)
