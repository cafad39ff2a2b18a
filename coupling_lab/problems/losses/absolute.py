"""The absolute loss."""

from typing import Any

from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.loss import ResidualLoss


class AbsoluteLoss(ResidualLoss):
    name = "absolute"


def absolute(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """|a·x − y| + l2/2 ‖x‖². The subgradient at the kink is zero.

    X: the rows a, as an array, a data frame or a sparse matrix. No intercept is added.
    y: a real target for each row.
    l2: the weight of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    """
    return LinearProblem(AbsoluteLoss(clip=1.0, width=0.0), X, y, l2, radius)
