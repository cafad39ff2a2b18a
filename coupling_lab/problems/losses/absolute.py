"""The absolute loss."""

from typing import Any

from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.loss import ResidualLoss


class AbsoluteLoss(ResidualLoss):
    name = "absolute"


def absolute(X: Any, y: Any, *, l2: float = 0.0, radius: float | None = None) -> LinearProblem:
    """|a·x − y| + l2/2 ‖x‖². The subgradient at the kink is zero."""
    return LinearProblem(AbsoluteLoss(clip=1.0, width=0.0), X, y, l2, radius)
