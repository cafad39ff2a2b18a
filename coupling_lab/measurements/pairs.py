"""Coupled pairs of iterates: one run has not met the component, and its twin has."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering, prefixes


@dataclass(frozen=True)
class Pairs:
    without: Floats
    within: Floats
    largest_gradient: float


def draw_pairs(
    simulator: Simulator,
    epoch: int,
    position: int,
    components: Integers | int,
    ordering: str,
    seed: int,
    replicas: range,
) -> Pairs:
    n, length = simulator.problem.n, int(simulator.edges[position])
    x = simulator.starts(len(replicas))
    history = Ordering(ordering, n, seeds.derive(seed, "history"))
    largest = next(simulator.walk(x, history, replicas, [epoch * simulator.steps]))
    orders = prefixes(seeds.derive(seed, "prefix"), replicas, n - 1, length)
    orders += orders >= np.reshape(components, (-1, 1))
    twins = x.copy()
    largest = max(largest, simulator.within_epoch(x, orders, epoch, position))
    slots = prefixes(seeds.derive(seed, "slot"), replicas, length, 1)[:, 0]
    orders[np.arange(len(replicas)), slots] = components
    largest = max(largest, simulator.within_epoch(twins, orders, epoch, position))
    return Pairs(x, twins, largest)


def share_already_used(simulator: Simulator, ordering: str, epoch: int, position: int) -> float:
    """q, the chance that a given component came earlier in the epoch and so marks the iterate.

    Refuses the orderings whose conditional law the pairs do not describe.
    """
    ordering = checks.one_of("ordering", ordering, ORDERINGS)
    if ordering == "replacement":
        return 0.0
    if ordering == "cyclic":
        cause = "the cyclic order is not random"
    elif ordering == "shuffle_once" and epoch > 0:
        cause = "after the first epoch, shuffle_once reuses the order that led to the epoch's start"
    elif ordering == "flip_flop" and epoch % 2:
        cause = "an odd flip_flop epoch reverses the order that led to the epoch's start"
    else:
        return float(simulator.edges[position] / simulator.problem.n)
    raise ValueError(
        "the coupling does not cover this ordering: it needs a uniform order, independent of the "
        f"epoch's start, but {cause}. record(given=...) samples the conditional law itself."
    )
