"""The two laws and their distance, by listing every order.

It shares neither the kernels nor the pairs with `coupling_distance`, so that each checks the other.
"""

import math
from itertools import combinations, product

import numpy as np

from coupling_lab import checks
from coupling_lab.arguments import lists_arguments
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
from coupling_lab.simulation.loop import Logbook, Steps, run_steps, take
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start, run_options
from coupling_lab.transport.solver import distinct_rows, wasserstein

MOST_ORDERS = 8_000
MOST_ORDERS_ON_A_LINE = 500_000
_MOST_NUMBERS = 2**25


def _batch_sizes(place: Place, epoch: int) -> list[int]:
    """The choices that fix as much of a fresh epoch's order as the iterate depends on."""
    simulation, n = place.simulation, place.simulation.problem.n
    if epoch == place.epoch:
        return np.diff(simulation.edges[: place.position + 1]).tolist()
    if Place(simulation, epoch + 1, 0).is_fresh:
        return np.diff(simulation.edges).tolist()
    # A later epoch reads this order again, perhaps backwards.
    cuts = np.union1d(simulation.edges, n - simulation.edges)
    return np.diff(
        cuts if _slots_read(simulation, epoch, epoch + 1)[0] else np.union1d(simulation.edges, n)
    ).tolist()


def _slots_read(simulation: Simulation, first: int, epoch: int) -> Integers:
    """For each slot of `epoch`: the slot of the epoch `first` that holds the same row."""
    one, other = simulation.ordering.draw(
        0, range(1), np.array([first, epoch]), simulation.problem.n
    )[0]
    return np.argsort(one)[other]


def _refuse_if_too_many(place: Place) -> None:
    simulation, log_orders = place.simulation, 0.0
    n, d = simulation.problem.n, simulation.problem.d
    limit = MOST_ORDERS_ON_A_LINE if d == 1 else min(MOST_ORDERS, _MOST_NUMBERS // d)
    for epoch in (k for k in range(place.epoch + 1) if Place(simulation, k, 0).is_fresh):
        used = 0
        for size in _batch_sizes(place, epoch):
            left = n if simulation.ordering.replaces else n - used
            ways = math.lgamma(left + 1) - math.lgamma(size + 1) - math.lgamma(left - size + 1)
            log_orders += size * math.log(n) if simulation.ordering.replaces else ways
            used += size
            if log_orders > math.log((most := min(limit, _MOST_NUMBERS // used)) + 0.5):
                raise TooLargeError(
                    f"there are too many orders to list: more than {most:,}. Use a smaller n, "
                    "position or epoch, or estimate the distance with coupling_distance."
                )


def _every_order(n: int, sizes: list[int], replaces: bool) -> Integers:
    """Every way to fill batches of those sizes. The order within a batch does not matter."""
    if replaces:
        return np.array(list(product(range(n), repeat=sum(sizes))), dtype=np.int64)
    used = np.empty((1, 0), dtype=np.int64)
    for size in sizes:
        free = np.ones((len(used), n), dtype=bool)
        np.put_along_axis(free, used, False, axis=1)
        left = np.nonzero(free)[1].reshape(len(used), -1)
        choices = np.array(list(combinations(range(left.shape[1]), size)))
        used = np.hstack([used.repeat(len(choices), axis=0), left[:, choices].reshape(-1, size)])
    return used


def _every_history(place: Place) -> tuple[Floats, Integers]:
    """The iterate after each, and its order in the last epoch, as far as that is fixed."""
    simulation, problem = place.simulation, place.simulation.problem
    state = simulation.initial_state(0, range(1))
    for epoch in range(place.epoch + 1):
        first = Place(simulation, epoch, 0).first_epoch
        if first == epoch:
            ways = _every_order(problem.n, _batch_sizes(place, epoch), simulation.ordering.replaces)
            drawn = orders = np.tile(ways, (len(state[0]), 1))
            state = take(state, np.arange(len(state[0])).repeat(len(ways)))
        else:
            orders = drawn[:, _slots_read(simulation, first, epoch)]
        stop = place.position if epoch == place.epoch else simulation.steps
        steps = Steps(
            orders, simulation.edges[: stop + 1], simulation.schedule.of_epoch(epoch)[:stop]
        )
        state = run_steps(problem, simulation.optimizer, state, steps, Logbook())
        simulation.guard.require_stable(state[0])
    return state[0], orders


def _law(x: Floats) -> tuple[Floats, Floats]:
    atoms, atom_of = distinct_rows(x)
    return atoms, np.bincount(atom_of) / len(x)


def _outcomes(place: Place, component: int) -> tuple[Floats, Floats]:
    """The iterate after every history, and after those that can go on to the component."""
    simulation, position = place.simulation, place.position
    component = checks.integer("component", component, 0, simulation.problem.n - 1)
    if simulation.random_start:
        raise ValueError(
            "x0 must be one point here: the outcomes of a random start can't be listed"
        )
    _refuse_if_too_many(place)
    x, orders = _every_history(place)
    step_size = place.step_sizes.ravel()[: place.steps_apart].max(initial=0.0)
    move = step_size * simulation.guard.typical_gradient / simulation.batch_size
    # With no interval to carry the rounding, the answer needs more digits than an estimate does.
    if 0 < move < 1e5 * rounding(row_norms(np.vstack([x, simulation.x0])).max(), place.steps_apart):
        raise ResolutionError(
            f"step_size {step_size:g} is too small for float64 to resolve an exact distance. "
            "Use a larger step_size."
        )
    if not place.is_fresh:
        return x, x[
            (orders[:, place.used : simulation.edges[position + 1]] == component).any(axis=1)
        ]
    # Every history that has not used the component goes on to it equally often.
    return x, x if simulation.ordering.replaces else x[(orders != component).all(axis=1)]


@tracked("exact_laws")
@serial_blas()
@lists_arguments
def exact_laws(
    problem: Problem,
    step_size: StepSize,
    *,
    position: float,
    component: int,
    epoch: int = 0,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
) -> tuple[Floats, Floats, Floats, Floats]:
    """x, x_weights, y, y_weights: the iterate's law, and its law given that `component` comes next.

    Each is a set of distinct rows, with probabilities. The limits are those of `exact_distance`.

    Args:
        x0: the start; by default zero
        ordering: "reshuffle", "shuffle_once", "flip_flop" or "replacement"
        <shared arguments>

    >>> import coupling_lab as cl
    >>> problem = cl.example("linear")
    >>> x, x_weights, y, y_weights = cl.exact_laws(problem, 0.5, position=2, component=0)
    >>> x.ravel(), x_weights, y.ravel(), y_weights
    (array([0., 1.]), array([0.25, 0.75]), array([1.]), array([1.]))
    """
    place = Place.checked(problem, step_size, epoch, position, **run_options(locals()))
    x, y = _outcomes(place, component)
    return *_law(x), *_law(y)


@measurement(version=3)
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
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
) -> float:
    """W_p between the iterate's law and its law given that `component` comes next, exactly.

    Refuses if more than 8,000 orders lead to that position (500,000 in one dimension).

    Args:
        x0: the start; by default zero
        ordering: "reshuffle", "shuffle_once", "flip_flop" or "replacement"
        <shared arguments>

    >>> import coupling_lab as cl
    >>> round(cl.exact_distance(cl.example("linear"), 0.5, position=2, component=0, p=1), 9)
    0.25
    """
    p = checks.one_of("p", p, (1, 2))
    place = Place.checked(problem, step_size, epoch, position, **run_options(locals()))
    checks.integer("component", component, 0, problem.n - 1)
    return wasserstein(*_outcomes(place, component), p=p) if place.q else 0.0
