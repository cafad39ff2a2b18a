"""Losses of a margin a·x and a target."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from coupling_lab.checks import Floats


@dataclass(frozen=True)
class LogisticLoss:
    name: str = "logistic"
    clip: float = 1.0  # the largest slope
    smoothness: float = 0.25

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


@dataclass(frozen=True)
class ResidualLoss:
    """The loss whose slope is (margin − target)/width, clipped. Width 0 gives a kink.

    That is least squares (no clip), Huber, the absolute loss and, if one-sided, the hinge.
    """

    name: str
    clip: float
    width: float
    one_sided: bool = False

    @property
    def smoothness(self) -> float:
        return 1 / self.width if self.width else math.inf

    def smoothed(self, width: float) -> "ResidualLoss":
        return replace(self, width=width)

    def slope_range(self, target: Floats) -> tuple[Floats, Floats]:
        if self.one_sided:
            return np.minimum(-target, 0.0), np.maximum(-target, 0.0)
        return np.full_like(target, -self.clip), np.full_like(target, self.clip)

    def slope(self, margin: Floats, target: Floats) -> Floats:
        residual = margin - target
        unclipped = residual / self.width if self.width else np.sign(residual)
        return np.clip(unclipped, *self.slope_range(target))

    def value(self, margin: Floats, target: Floats) -> Floats:
        slope = self.slope(margin, target)
        return slope * (margin - target - self.width * slope / 2)

    def curvature(self, margin: Floats, target: Floats) -> Floats:
        low, high = self.slope_range(target)
        slope = self.slope(margin, target)
        return ((low < slope) & (slope < high)) / (self.width or math.inf)

    def bregman(self, margin: Floats, move: Floats, target: Floats) -> Floats:
        before, after = self.slope(margin, target), self.slope(margin + move, target)
        overshoot = margin - target + move - self.width * after
        crossing = (after - before) * (overshoot + self.width * (after - before) / 2)
        within = self.curvature(margin, target) * (self.curvature(margin + move, target) > 0)
        return np.where(within > 0, within * move**2 / 2, crossing)


Loss = LogisticLoss | ResidualLoss
