"""The absolute loss."""

from typing import Any

from coupling_lab.problems.losses.base import ResidualLoss
from coupling_lab.problems.losses.linear import LinearProblem


class AbsoluteLoss(ResidualLoss):
    name = "absolute"


def absolute(
    X: Any,
    y: Any,
    *,
    l2: float = 0.0,
    radius: float | None = None,
    sample_weight: Any = None,
    intercept: bool = False,
) -> LinearProblem:
    """|a·x − y| + l2/2 ‖x‖². The subgradient at the kink is zero.

    X: the rows a, as an array, a data frame or a sparse matrix.
    y: a real target for each row.
    l2: the strength of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    sample_weight: for each row, a number w ≥ 0 that multiplies its loss, but not the penalty.
    intercept: whether x ends in one more coordinate, which is added to a·x and is not penalised.
    """
    return LinearProblem(
        AbsoluteLoss(clip=1.0, width=0.0), X, y, l2, radius, sample_weight, intercept
    )
