"""The hinge loss."""

from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.problems.losses.base import ResidualLoss
from coupling_lab.problems.losses.linear import LinearProblem


class HingeLoss(ResidualLoss):
    name = "hinge"
    classifies = True

    def slope_range(self, target: Floats) -> tuple[Floats, Floats]:
        return np.minimum(-target, 0.0), np.maximum(-target, 0.0)


def hinge(
    X: Any,
    y: Any,
    *,
    l2: float = 0.0,
    radius: float | None = None,
    sample_weight: Any = None,
    intercept: bool = False,
) -> LinearProblem:
    """max(0, 1 − y a·x) + l2/2 ‖x‖². The subgradient at the kink is zero.

    X: the rows a, as an array, a data frame or a sparse matrix.
    y: two labels, of which the later in sort order is +1 and the other −1.
    l2: the strength of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    sample_weight: for each row, a number w ≥ 0 that multiplies its loss, but not the penalty.
    intercept: whether x ends in one more coordinate, which is added to a·x and is not penalised.
    """
    return LinearProblem(HingeLoss(clip=1.0, width=0.0), X, y, l2, radius, sample_weight, intercept)
