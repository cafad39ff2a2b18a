"""What a linear model needs to know of its loss, a function of a margin a·x and a target."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from coupling_lab.checks import Floats


@dataclass(frozen=True)
class Loss(ABC):
    """A convex loss. Its methods work entry by entry, and derivatives are along the margin."""

    name: ClassVar[str]
    classifies: ClassVar[bool] = False  # whether the targets are two labels, which become ±1
    falls_for_ever: ClassVar[bool] = False  # whether it keeps falling as target × margin grows
    least_curvature: ClassVar[float] = 0.0

    clip: float  # the largest slope; it may be infinite

    @property
    @abstractmethod
    def smoothness(self) -> float:
        """The largest curvature, which is infinite at a kink."""

    @abstractmethod
    def value(self, margin: Floats, target: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, margin: Floats, target: Floats) -> Floats: ...

    @abstractmethod
    def curvature(self, margin: Floats, target: Floats) -> Floats: ...

    @abstractmethod
    def bregman(self, margin: Floats, move: Floats, target: Floats) -> Floats:
        """value(margin + move) − value(margin) − slope(margin)·move, without cancellation."""


@dataclass(frozen=True)
class ResidualLoss(Loss):
    """The loss whose slope is (margin − target)/width, clipped. Width 0 gives a kink."""

    width: float

    @property
    def smoothness(self) -> float:
        return 1 / self.width if self.width else math.inf

    def smoothed(self, width: float) -> Self:
        return replace(self, width=width)

    def slope_range(self, target: Floats) -> tuple[Floats, Floats]:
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
