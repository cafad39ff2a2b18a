"""The distance by listing every order. It shares neither the kernels nor the coupling with
`coupling_distance`, so that each checks the other."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.errors import ResolutionError, TooLargeError
from coupling_lab.measurements.registry import measurement
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.transport.solver import wasserstein

MOST_ORDERS = 8_000
MOST_ORDERS_ON_A_LINE = 500_000
_MOST_NUMBERS = 2**25


def _refuse_if_too_many(simulator: Simulator, steps: int) -> None:
    n, d = simulator.problem.n, simulator.problem.d
    limit = MOST_ORDERS_ON_A_LINE if d == 1 else min(MOST_ORDERS, _MOST_NUMBERS // d)
    log_orders = 0.0
    for step in range(steps):
        left = n - int(simulator.edges[step % simulator.steps])
        size = min(simulator.batch_size, left)
        log_orders += math.lgamma(left + 1) - math.lgamma(size + 1) - math.lgamma(left - size + 1)
        most = min(limit, _MOST_NUMBERS // (n - left + size))
        if log_orders > math.log(most + 0.5):
            raise TooLargeError(
                f"there are too many orders to list: more than {most:,}. Use a smaller n, "
                "position or epoch, or estimate the distance with coupling_distance."
            )


def _every_outcome(
    simulator: Simulator, x: Floats, epoch: int, position: int
) -> tuple[Floats, Any]:
    """From each row of x, every way to take `position` steps; and the components each one used."""
    problem = simulator.problem
    used = np.empty((len(x), 0), dtype=np.int64)
    for step_size in simulator.schedule.of_epoch(epoch)[:position]:
        free = np.ones((len(x), problem.n), dtype=bool)
        np.put_along_axis(free, used, False, axis=1)
        left = np.nonzero(free)[1].reshape(len(x), -1)
        size = min(simulator.batch_size, left.shape[1])
        choices = np.array(list(combinations(range(left.shape[1]), size)))
        batches = left[:, choices].reshape(-1, size)
        x, used = (np.repeat(array, len(choices), axis=0) for array in (x, used))
        with np.errstate(over="ignore", invalid="ignore"):
            gradient = sum(problem.gradient(x, members) for members in batches.T) / size
            x = problem.project(x - step_size * gradient)
        simulator.require_stable(x)
        used = np.hstack([used, batches])
    return x, used


@measurement(version=1)
def exact_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: int,
    component: int,
    epoch: int = 0,
    p: int = 2,
    x0: Any = None,
    batch_size: int = 1,
) -> float:
    """W_p between the iterate's law and its law given that `component` comes next, exactly.

    Refuses if more than 8,000 orders lead to that position (500,000 in one dimension).
    """
    p, epoch = checks.one_of("p", p, (1, 2)), checks.integer("epoch", epoch, 0)
    simulator = Simulator(problem, step_size, x0, epoch + 1, batch_size)
    position = checks.integer("position", position, 0, simulator.steps - 1)
    component = checks.integer("component", component, 0, problem.n - 1)
    if position == 0:
        return 0.0
    steps = epoch * simulator.steps + position
    _refuse_if_too_many(simulator, steps)
    x = simulator.starts(1)
    for earlier in range(epoch):
        x, _ = _every_outcome(simulator, x, earlier, simulator.steps)
    x, used = _every_outcome(simulator, x, epoch, position)
    largest_step = simulator.schedule.of_epoch(epoch)[:position].max()
    rounding = simulator.rounding(simulator.largest_norm(x), position)
    # With no interval to carry the rounding, the answer needs more digits than an estimate does.
    if 0 < largest_step * simulator.typical_gradient / batch_size < 1e5 * rounding:
        raise ResolutionError(
            f"step_size {largest_step:g} is too small for float64 to resolve an exact distance. "
            "Use a larger step_size."
        )
    # Every history that has not used the component goes on to it equally often.
    return wasserstein(x, x[(used != component).all(axis=1)], p=p)
