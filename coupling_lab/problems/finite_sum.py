"""What defines a problem. Everything else that `Problem` offers is derived from this."""

from abc import abstractmethod
from typing import Any

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.frozen import Frozen


class FiniteSum(Frozen):
    """F(x) = mean of n components f_r(x), for x in d dimensions.

    A subclass sets `n` and `d`, and writes `content` and `batch_gradient` (or `gradient`: each is
    made from the other). The rest is optional. In every method, row k of x is one replica's point.
    """

    name = "problem"
    n: int
    d: int
    radius: float | None = None

    # None means unknown.
    L: float | None = None  # bounds each component's smoothness; infinite if it has kinks
    mu: float | None = None  # F's strong convexity
    convex: bool | None = None  # whether every component is convex
    constants_source = "given"  # or "proved"

    @abstractmethod
    def content(self) -> dict[str, Any]:
        """Everything that defines the problem. A sweep's store is keyed by it."""

    @abstractmethod
    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        """Row k is the mean gradient of the components rows[k] at x[k]."""

    def gradient(self, x: Floats, components: Integers) -> Floats:
        """Row k is the gradient of the one component components[k] at x[k]."""
        return self.batch_gradient(x, components[:, None])

    def losses(self, x: Floats, rows: Integers) -> Floats:
        """Entry (k, j) is the value of component rows[k, j] at x[k]."""
        raise ValueError(
            f"{type(self).__name__} defines its gradient but not its values: give it a method "
            "losses(x, rows)"
        )

    def project(self, x: Floats) -> Floats:
        """Project each row onto the feasible set."""
        if self.radius is None:
            return x
        norms = np.maximum(row_norms(x), self.radius)[..., None]
        # An overflow must not shrink x to zero.
        return x * np.where(norms < np.inf, self.radius / norms, np.nan)

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        """Bound ‖∇f_r‖ on every point that plain SGD from x0 can visit, where a formula does."""
        return None

    @property
    def least_curvature(self) -> float | None:
        """A lower bound on every component's curvature, or None if there is none."""
        return 0.0 if self.convex else self.L and -self.L

    @property
    def has_losses(self) -> bool:
        """Whether the components' values are known, besides their gradients."""
        return type(self).losses is not FiniteSum.losses

    @property
    def is_constrained(self) -> bool:
        """Whether `project` may move a point."""
        return self.radius is not None or type(self).project is not FiniteSum.project
