"""Huber's loss."""

from typing import Any

from coupling_lab import checks
from coupling_lab.problems.losses.base import ResidualLoss
from coupling_lab.problems.losses.linear import LinearProblem


class HuberLoss(ResidualLoss):
    name = "huber"


def huber(
    X: Any,
    y: Any,
    *,
    l2: float = 0.0,
    radius: float | None = None,
    delta: float = 1.0,
    sample_weight: Any = None,
    intercept: bool = False,
) -> LinearProblem:
    """½ e² for a residual e = a·x − y within ±delta and linear beyond, plus l2/2 ‖x‖².

    X: the rows a, as an array, a data frame or a sparse matrix.
    y: a real target for each row.
    l2: the strength of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    delta: the residual at which the loss turns linear.
    sample_weight: for each row, a number w ≥ 0 that multiplies its loss, but not the penalty.
    intercept: whether x ends in one more coordinate, which is added to a·x and is not penalised.
    """
    loss = HuberLoss(clip=checks.positive("delta", delta), width=1.0)
    return LinearProblem(loss, X, y, l2, radius, sample_weight, intercept)
