"""The logistic loss."""

from typing import Any

import numpy as np
from scipy.special import expit

from coupling_lab.checks import Floats
from coupling_lab.problems.losses.base import Loss
from coupling_lab.problems.losses.linear import LinearProblem


class LogisticLoss(Loss):
    name = "logistic"
    classifies = True
    falls_for_ever = True
    smoothness = 0.25

    def value(self, margin: Floats, target: Floats) -> Floats:
        return np.logaddexp(0.0, -target * margin)

    def slope(self, margin: Floats, target: Floats) -> Floats:
        return -target * expit(-target * margin)

    def curvature(self, margin: Floats, target: Floats) -> Floats:
        return expit(margin) * expit(-margin)

    def bregman(self, margin: Floats, move: Floats, target: Floats) -> Floats:
        # The divergence is even in (margin, move), so work on the side where p ≤ 1/2.
        move = np.where(margin < 0, -move, move)
        margin = np.abs(margin)
        p = expit(-margin)
        spread = p * (1 - p)
        near = np.clip(move, -1.0, 1.0)
        correction = 1 - (1 - 2 * p) * near / 3 + (1 - 6 * spread) * near**2 / 12
        series = spread * near**2 / 2 * correction
        moderate = np.log1p(p * np.expm1(-near)) + p * near
        far = np.logaddexp(0.0, -margin - move) - np.logaddexp(0.0, -margin) + p * move
        return np.where(np.abs(move) < 2e-4, series, np.where(np.abs(move) < 1, moderate, far))


def logistic(
    X: Any,
    y: Any,
    *,
    l2: float = 0.0,
    radius: float | None = None,
    sample_weight: Any = None,
    intercept: bool = False,
) -> LinearProblem:
    """log(1 + exp(−y a·x)) + l2/2 ‖x‖².

    X: the rows a, as an array, a data frame or a sparse matrix.
    y: two labels, of which the later in sort order is +1 and the other −1.
    l2: the strength of the penalty.
    radius: if given, each step ends by projecting x onto the ball of this radius.
    sample_weight: for each row, a number w ≥ 0 that multiplies its loss, but not the penalty.
    intercept: whether x ends in one more coordinate, which is added to a·x and is not penalised.

    >>> logistic([[2.0], [1.0]], ["yes", "no"], l2=0.1).L
    1.1
    """
    return LinearProblem(LogisticLoss(clip=1.0), X, y, l2, radius, sample_weight, intercept)
