"""The bounds for plain SGD. `step_size` is the epoch's largest, and a NaN in gives a NaN out."""

import math
from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.setup import Simulation


def smoothness(problem: Problem) -> float:
    """L, for a bound that needs it: NaN where it is unknown or infinite."""
    return problem.L if problem.L is not None and math.isfinite(problem.L) else math.nan


def coupling_bounds(
    simulation: Simulation, step_size: float, G: float, position: Any, p: int
) -> tuple[float, Any]:
    """2αG/b, and the sharp bound, which is that times (ib/n)^(1/p)."""
    bound = float(2 * step_size * G / simulation.batch_size)
    return bound, bound * (simulation.edges[position] / simulation.problem.n) ** (1 / p)


def swap_factors(simulation: Simulation, epoch: int, position: int) -> Floats | None:
    """For each step before `position`: the most that swapping one of its rows moves the iterate at
    `position`, for each unit of difference between the two gradients. None without a bound.

    With the components' curvature in [m, L], a step multiplies a gap by max(|1 − αm|, |1 − αL|).
    """
    problem, step_sizes = simulation.problem, simulation.schedule.of_epoch(epoch)[:position]
    L, least = smoothness(problem), problem.least_curvature
    if not simulation.is_plain or math.isnan(L) or least is None:
        return None
    growth = np.maximum(np.abs(1 - step_sizes * least), np.abs(1 - step_sizes * L))
    with np.errstate(over="ignore", invalid="ignore"):
        later = np.append(np.cumprod(growth[:0:-1])[::-1], 1.0)
    # Past this the bound says nothing, and its square would overflow.
    return step_sizes * later / simulation.batch_size if later.max() < 1e100 else None


def drift_bound(step_size: float, G: float, suboptimality: float, position: Any) -> Any:
    """The bound on E‖x_i − x_0‖², given F(x_0) − F*."""
    return 5 * position * step_size**2 * G**2 + 2 * position * step_size * suboptimality


def epoch_error_bound(simulation: Simulation, G: float, suboptimality: float) -> float:
    """L² times the drift bound's mean over the epoch's rows."""
    position = np.average(np.arange(simulation.steps), weights=np.diff(simulation.edges))
    drift = drift_bound(simulation.schedule.largest, G, suboptimality, position)
    return float(smoothness(simulation.problem) ** 2 * drift)


def shuffling_variance_bound(simulation: Simulation, sigma_squared: float) -> float:
    L = smoothness(simulation.problem)
    return simulation.schedule.largest * L * simulation.steps * sigma_squared / 4
