"""The squared loss."""

import math
from typing import Any

from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.loss import ResidualLoss


class SquaredLoss(ResidualLoss):
    name = "least_squares"
    least_curvature = 1.0


def least_squares(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """½ (a·x − y)² + l2/2 ‖x‖².

    X: the rows a, as an array, a data frame or a sparse matrix. No intercept is added.
    y: a real target for each row.
    l2: the weight of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.

    >>> least_squares([[1.0], [1.0]], [1.0, 3.0]).minimizer()
    array([2.])
    """
    return LinearProblem(SquaredLoss(clip=math.inf, width=1.0), X, y, l2, radius)
