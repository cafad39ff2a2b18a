"""The step sizes at which a report measures, unless it is given them."""

import math

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.exponents import small_step_limit
from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.base import Problem
from coupling_lab.problems.features import FeatureProblem
from coupling_lab.report.subject import row_curvatures

# Adam moves each coordinate by about α, whatever the gradient's size.
_ADAM_SMALLEST, _ADAM_USUAL, _ADAM_LARGEST = 1e-5, 1e-3, 1e-1
_ROWS_PROBED, _POWER_ITERATIONS, _NUDGE = 32, 4, 1e-6


def curvature_scale(problem: Problem, start: Floats) -> float:
    """L or, where that is zero, infinite or unknown, a stand-in. No bound uses the stand-in."""
    if problem.L and math.isfinite(problem.L):
        return problem.L
    if isinstance(problem, FeatureProblem):
        return float(row_curvatures(problem).max()) + problem.l2 or 1.0
    rows = np.unique(np.linspace(0, problem.n - 1, _ROWS_PROBED).astype(int))
    points, size = np.tile(start, (len(rows), 1)), max(float(np.linalg.norm(start)), 1.0)
    gradients = problem.gradient(points, rows)
    changes, nudge = np.random.default_rng(0).normal(size=points.shape), _NUDGE * size
    for _ in range(_POWER_ITERATIONS):
        moves = nudge * changes / np.maximum(row_norms(changes), 1e-300)[:, None]
        changes = problem.gradient(problem.project(points + moves), rows) - gradients
    # The median, since a row on a kink shows a curvature of 1/nudge. A flat loss shows none.
    curvature = float(np.median(row_norms(changes))) / nudge
    return float(f"{max(curvature, row_norms(gradients).max() / size) or 1.0:.1g}")


def step_range(optimizer: Optimizer, curvature: float, steps: int) -> tuple[float, float, float]:
    """The smallest step size, the largest that may serve as the reference, and the largest."""
    if isinstance(optimizer, Adam):
        return _ADAM_SMALLEST, _ADAM_USUAL, _ADAM_LARGEST
    if isinstance(optimizer, SGD):
        curvature /= 1 - optimizer.momentum
    small = small_step_limit(curvature, steps)
    return min(1e-4, small / 100), 2 * small, 2 / curvature


def round_numbers(smallest: float, largest: float, multiples: tuple[int, ...]) -> list[float]:
    """Those multiples of the powers of ten, from `smallest` or less, and then `largest`."""
    powers = range(math.floor(math.log10(smallest)), math.ceil(math.log10(largest)))
    sizes = (float(f"{multiple}e{power}") for power in powers for multiple in multiples)
    return [*(size for size in sizes if size < 0.75 * largest), largest]
