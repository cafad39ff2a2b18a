"""The checks that make a run raise rather than return a meaningless number."""

import math

import numpy as np

from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.errors import DivergenceError, ResolutionError
from coupling_lab.problems.base import Problem

_RUNAWAY = 1e6  # times as far as stable steps can go
_SMALLEST_MOVE = 1e-130  # squares, and their variances in units of the move, must not underflow
_MOVE_OVER_ROUNDING = 100  # the least that leaves two digits


def rounding(size: float, steps: int) -> float:
    """About how far rounding moves an iterate of norm `size` in that many steps."""
    return ROUNDOFF * size * math.sqrt(steps)


class Guard:
    def __init__(
        self, problem: Problem, x0: Floats, largest_step: float, steps: int, batch_size: int
    ) -> None:
        self.step_limit, self.largest_step = problem.step_limit, largest_step
        self.batch_size = batch_size
        with np.errstate(over="ignore"):
            self.gradient_norms = problem.gradient_distances(x0)
            self.typical_gradient = float(np.sqrt(np.mean(self.gradient_norms**2)))
        size = float(np.linalg.norm(x0))
        stable_path = steps * largest_step * float(self.gradient_norms.max())
        self._runaway = min(_RUNAWAY * (1 + size + stable_path), 1e150)
        self.require_resolved(largest_step, size, steps)

    def require_resolved(self, step_size: float, size: float, steps: int) -> None:
        move = step_size * self.typical_gradient / self.batch_size
        least = max(_MOVE_OVER_ROUNDING * rounding(size, steps), _SMALLEST_MOVE)
        if self.typical_gradient and move < least:
            raise ResolutionError(
                f"step_size {step_size:g} is too small for float64 to resolve: with gradients of "
                f"{self.typical_gradient:.2g}, a step moves an iterate of norm {size:.2g} by "
                f"{move:.2g}, which rounding would swamp. Use a larger step_size."
            )

    def require_curvature_resolved(self) -> None:
        """For measurements of how gradients change along the way, which is of order αL."""
        least = 1e-13 * self.step_limit * self.batch_size
        if self.largest_step < least < math.inf:
            raise ResolutionError(
                f"step_size {self.largest_step:g} is too small for float64 to resolve the change "
                f"that a step makes to a gradient. Use at least {least:.2g}."
            )

    def require_stable(self, x: Floats, largest_gradient: float = 0.0) -> None:
        if not (max(x.max(), -x.min()) <= self._runaway and math.isfinite(largest_gradient)):
            above = self.largest_step > self.step_limit
            cause = f", which is above 2/L = {self.step_limit:.3g}" if above else ""
            raise DivergenceError(
                f"the run diverged at step_size {self.largest_step:g}{cause}: the iterates "
                "overflowed or grew without bound. Use a smaller step_size, or a radius."
            )
