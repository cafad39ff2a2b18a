"""The two laws and their distance, by listing every order.

It shares neither the kernels nor the pairs with `coupling_distance`, so that each checks the other.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Place
from coupling_lab.errors import ResolutionError, TooLargeError
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.parallel import serial_blas
from coupling_lab.problems.base import Problem
from coupling_lab.progress import tracked
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import Logbook, State, Steps, run_steps, take
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import Simulation, Start
from coupling_lab.transport.solver import merge_duplicates, wasserstein

MOST_ORDERS = 8_000
MOST_ORDERS_ON_A_LINE = 500_000
_MOST_NUMBERS = 2**25


def _refuse_if_too_many(simulation: Simulation, steps: int) -> None:
    n, d = simulation.problem.n, simulation.problem.d
    limit = MOST_ORDERS_ON_A_LINE if d == 1 else min(MOST_ORDERS, _MOST_NUMBERS // d)
    log_orders = 0.0
    for step in range(steps):
        left = n - int(simulation.edges[step % simulation.steps])
        size = min(simulation.batch_size, left)
        log_orders += math.lgamma(left + 1) - math.lgamma(size + 1) - math.lgamma(left - size + 1)
        most = min(limit, _MOST_NUMBERS // (n - left + size))
        if log_orders > math.log(most + 0.5):
            raise TooLargeError(
                f"there are too many orders to list: more than {most:,}. Use a smaller n, "
                "position or epoch, or estimate the distance with coupling_distance."
            )


def _every_outcome(
    simulation: Simulation, state: State, epoch: int, position: int
) -> tuple[State, Integers]:
    """From each replica, every way to take `position` steps; and the rows each one used."""
    problem, used = simulation.problem, np.empty((len(state[0]), 0), dtype=np.int64)
    for step_size in simulation.schedule.of_epoch(epoch)[:position]:
        free = np.ones((len(used), problem.n), dtype=bool)
        np.put_along_axis(free, used, False, axis=1)
        left = np.nonzero(free)[1].reshape(len(used), -1)
        size = min(simulation.batch_size, left.shape[1])
        choices = np.array(list(combinations(range(left.shape[1]), size)))
        batches = left[:, choices].reshape(-1, size)
        parents = np.arange(len(used)).repeat(len(choices))
        step = Steps(batches, np.array([0, size]), np.array([step_size]))
        state = run_steps(problem, simulation.optimizer, take(state, parents), step, Logbook())
        simulation.guard.require_stable(state[0])
        used = np.hstack([used[parents], batches])
    return state, used


def _law(x: Floats) -> tuple[Floats, Floats]:
    atoms, counts = merge_duplicates(x, np.ones(len(x), dtype=np.int64))
    return atoms, counts / len(x)


def _outcomes(place: Place, component: int) -> tuple[Floats, Floats]:
    """The iterate after every history, and after those that can go on to the component."""
    simulation, position = place.simulation, place.position
    component = checks.integer("component", component, 0, simulation.problem.n - 1)
    if simulation.random_start:
        raise ValueError(
            "x0 must be one point here: the outcomes of a random start can't be listed"
        )
    _refuse_if_too_many(simulation, place.time)
    state = simulation.initial_state(0, range(1))
    for earlier in range(place.epoch):
        state, _ = _every_outcome(simulation, state, earlier, simulation.steps)
    (x, *_), used = _every_outcome(simulation, state, place.epoch, position)
    step_size = simulation.schedule.of_epoch(place.epoch)[:position].max(initial=0.0)
    move = step_size * simulation.guard.typical_gradient / simulation.batch_size
    # With no interval to carry the rounding, the answer needs more digits than an estimate does.
    if 0 < move < 1e5 * rounding(row_norms(np.vstack([x, simulation.x0])).max(), position):
        raise ResolutionError(
            f"step_size {step_size:g} is too small for float64 to resolve an exact distance. "
            "Use a larger step_size."
        )
    # Every history that has not used the component goes on to it equally often.
    return x, x[(used != component).all(axis=1)]


def _place(problem: Problem, step_size: StepSize, epoch: int, position: float, **run: Any) -> Place:
    epoch = checks.integer("epoch", epoch, 0)
    simulation = Simulation(problem, step_size, epochs=epoch + 1, **run)
    return Place(simulation, epoch, simulation.position(position))


@tracked("exact_laws")
@serial_blas()
def exact_laws(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int,
    epoch: int = 0,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    batch_size: int = 1,
) -> tuple[Floats, Floats, Floats, Floats]:
    """x, x_weights, y, y_weights: the iterate's law, and its law given that `component` comes next.

    Each is a set of distinct rows, with probabilities. The limits are those of `exact_distance`.

    >>> import coupling_lab as cl
    >>> problem = cl.example("linear")
    >>> x, x_weights, y, y_weights = cl.exact_laws(problem, 0.5, position=2, component=0)
    >>> x.ravel(), x_weights, y.ravel(), y_weights
    (array([0., 1.]), array([0.25, 0.75]), array([1.]), array([1.]))
    """
    run = {"x0": x0, "optimizer": optimizer, "batch_size": batch_size}
    x, y = _outcomes(_place(problem, step_size, epoch, position, **run), component)
    return *_law(x), *_law(y)


@measurement(version=2)
def exact_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int,
    epoch: int = 0,
    p: int = 2,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    batch_size: int = 1,
) -> float:
    """W_p between the iterate's law and its law given that `component` comes next, exactly.

    Refuses if more than 8,000 orders lead to that position (500,000 in one dimension).

    >>> import coupling_lab as cl
    >>> round(cl.exact_distance(cl.example("linear"), 0.5, position=2, component=0, p=1), 9)
    0.25
    """
    run = {"x0": x0, "optimizer": optimizer, "batch_size": batch_size}
    p, place = checks.one_of("p", p, (1, 2)), _place(problem, step_size, epoch, position, **run)
    checks.integer("component", component, 0, problem.n - 1)
    return wasserstein(*_outcomes(place, component), p=p) if place.position else 0.0
