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


def coupling_bound(simulation: Simulation, step_size: float, G: float, shared: int = 0) -> float:
    """2αG/b for the one step in which twins differ, and that for two more steps in each of the
    `shared` earlier epochs of the same permutation. The sharp bound is this times q^(1/p)."""
    shortest = simulation.edges[-1] - simulation.edges[-2]
    return float(2 * step_size * G * (1 / simulation.batch_size + 2 * shared / shortest))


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


def row_weights(simulation: Simulation) -> Floats:
    """Each slot's weight in the mean gradient that the first epoch steps along. Dropped is 0."""
    step_sizes, batches = simulation.schedule.of_epoch(0), np.diff(simulation.edges)
    weights = np.repeat(step_sizes / step_sizes.sum() / batches, batches)
    return np.pad(weights, (0, simulation.slots - len(weights)))


def variance_of_sum(weights: Floats) -> float:
    """Of rows with unit variance, in a uniform order, summed with these weights."""
    n, centred = len(weights), weights - weights[0]  # equal weights then give exactly 0
    return float(n * np.var(centred) * n / max(n - 1, 1))


def epoch_error_bound(
    simulation: Simulation, G: float, suboptimality: float, variance: float
) -> float:
    """Unequal weights leave a floor of the gradients' `variance` at x0. The rest is the gradients'
    change, whose mean square is at most L² times the drift bound's weighted mean."""
    step_sizes = simulation.schedule.of_epoch(0)
    position = np.average(np.arange(simulation.steps), weights=step_sizes)
    drift = drift_bound(simulation.schedule.largest, G, suboptimality, position)
    floor = variance * variance_of_sum(row_weights(simulation))
    return float((math.sqrt(floor) + smoothness(simulation.problem) * np.sqrt(drift)) ** 2)


def shuffling_variance_bound(simulation: Simulation, sigma_squared: float) -> float:
    L = smoothness(simulation.problem)
    return simulation.schedule.largest * L * simulation.steps * sigma_squared / 4
