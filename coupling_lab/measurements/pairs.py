"""Coupled pairs of iterates: one run has not met the component, and its twin has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering, prefixes


@dataclass(frozen=True)
class Pairs:
    """Row k of `within` used the component in `slots[k]`, where `without` used `displaced[k]`."""

    without: Floats
    within: Floats
    displaced: Integers
    slots: Integers
    largest_gradient: float

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        names = ("without", "within", "displaced", "slots")
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(**arrays, largest_gradient=max(part.largest_gradient for part in parts))


def epoch_starts(
    simulator: Simulator, epoch: int, ordering: str, seed: int, replicas: range
) -> tuple[Floats, float]:
    """Independent iterates at the start of an epoch, and the largest gradient norm met."""
    x = simulator.starts(len(replicas))
    if epoch == 0:
        return x, 0.0
    history = Ordering(ordering, simulator.problem.n, seeds.derive(seed, "history"))
    return x, next(simulator.walk(x, history, replicas, [epoch * simulator.steps]))


def run_pairs(
    simulator: Simulator,
    epoch: int,
    position: int,
    components: Integers | int,
    x: Floats,
    orders: Integers,
    slots: Integers,
    largest_gradient: float,
    shared_slots: int = 0,
) -> Pairs:
    """Run `orders` from x, and again with `slots` overwritten. Both arrays are used up.

    If x is one row, all orders start there, and agree in their first `shared_slots`.
    """
    rows, step_sizes = np.arange(len(orders)), simulator.schedule.of_epoch(epoch)

    def run(points: Floats, first: int, stop: int) -> float:
        part = simulator.edges[first : stop + 1], step_sizes[first:stop]
        return simulator.advance(points, orders[: len(points)], *part) if stop > first else 0.0

    shared, fork = shared_slots // simulator.batch_size, int(slots.min()) // simulator.batch_size
    met = [largest_gradient, run(x, 0, shared)]
    x = np.repeat(x, len(orders) // len(x), axis=0)
    met.append(run(x, shared, fork))
    twins, displaced = x.copy(), orders[rows, slots]
    met.append(run(x, fork, position))
    orders[rows, slots] = components
    met.append(run(twins, fork, position))
    return Pairs(x, twins, displaced, slots, max(met))


def draw_pairs(
    simulator: Simulator,
    epoch: int,
    position: int,
    components: Integers,
    slots: Integers,
    ordering: str,
    seed: int,
    replicas: range,
) -> Pairs:
    """Independent pairs, each with its own component and slot."""
    n, length = simulator.problem.n, int(simulator.edges[position])
    x, largest = epoch_starts(simulator, epoch, ordering, seed, replicas)
    orders = prefixes(seeds.derive(seed, "prefix"), replicas, n - 1, length)
    orders += orders >= components[:, None]
    return run_pairs(simulator, epoch, position, components, x, orders, slots, largest)


def scout(
    simulator: Simulator, epoch: int, position: int, ordering: str, seed: int
) -> tuple[Floats, float]:
    """A few unconditioned iterates at the position, and the largest gradient norm met."""
    x = simulator.starts(4)
    source = Ordering(ordering, simulator.problem.n, seeds.derive(seed, "scout"))
    return x, next(simulator.walk(x, source, range(4), [epoch * simulator.steps + position]))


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
