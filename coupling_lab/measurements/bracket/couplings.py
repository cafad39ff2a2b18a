"""Batches of coupled pairs for one (epoch, position, component).

In every design, each pair taken alone has exactly the two laws: an order without the component,
and the same order with one uniform slot overwritten by it. The designs differ only in how the
pairs of a batch depend on each other. Batches are independent.
"""

import math
from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.measurements.bracket.batches import summary
from coupling_lab.measurements.bracket.mixture import Mixture
from coupling_lab.measurements.influence import slot_influence
from coupling_lab.measurements.pairs import Pairs, epoch_starts, run_pairs, scout
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import prefixes, swap_into

_BATCH_ELEMENTS = 2**21


@dataclass(frozen=True)
class BatchOrders:
    """Prefixes without the component, and the slot in each that the twin overwrites."""

    orders: Integers
    slots: Integers
    shared_slots: int | None = None  # if set, the batch shares these and all earlier epochs


def _lattice(random: np.random.Generator, count: int, *choices: int) -> list[Integers]:
    """Two coordinates of a randomly shifted golden lattice, in random order. Each point is exactly
    uniform over the choices, and together they spread as evenly as possible."""
    stride = round(0.618 * count)
    while math.gcd(stride, count) > 1:
        stride += 1
    points = random.permutation(count)
    return [
        (random.integers(size * count) + size * (points * step % count)) // count % size
        for size, step in zip(choices, (1, stride), strict=True)
    ]


def orders_with(
    ranked: Integers, length: int, slots: Integers, displaced: Integers, seed: int
) -> BatchOrders:
    """Independent orders, each with the component of rank `displaced[k]` in `slots[k]`."""
    ranks = prefixes(seed, range(len(slots)), len(ranked), length)
    swap_into(ranks, slots, displaced)
    return BatchOrders(ranked.take(ranks), slots)


def stratified_orders(ranked: Integers, length: int, count: int, seed: int) -> BatchOrders:
    """Independent orders, but with the slots and the displaced components spread evenly."""
    slots, displaced = _lattice(np.random.default_rng(seed), count, length, len(ranked))
    return orders_with(ranked, length, slots, displaced, seed)


def pooled_orders(
    ranked: Integers, length: int, count: int, free: int, seed: int, part: tuple[int, int] = (0, 1)
) -> BatchOrders:
    """One order for the whole batch, except in `free` neighbouring slots.

    The batch's cloud is then only a few steps wide, so transport can find partners that are
    closer than a run's own twin. The slots start in one `part`, (index, count), of the prefix:
    over all the parts they are uniform.
    """
    random = np.random.default_rng(seed)
    ranks = random.permutation(len(ranked))
    slots = ((part[0] * length + random.integers(length)) // part[1] + np.arange(free)) % length
    pool = ranked[np.concatenate([ranks[slots], ranks[length:]])]
    # Each pair takes a window on a shuffled ring, so neighbours differ in only one component.
    ring = min(count, len(pool))
    rings = prefixes(seed, range(-(-count // ring)), len(pool), ring)
    windows = (np.arange(ring)[:, None] + np.arange(free)) % ring
    picks = rings[:, windows].reshape(-1, free)[:count]
    orders = np.tile(ranked[ranks[:length]], (count, 1))
    orders[:, slots] = pool[picks]
    return BatchOrders(orders, np.full(count, slots[0]), int(slots.min()))


class Cell:
    """Draws the batches.

    Swapping s for the component in slot j moves x by roughly `reach[s] * influence[j]`.
    """

    def __init__(
        self,
        simulator: Simulator,
        epoch: int,
        position: int,
        component: int,
        ordering: str,
        seed: int,
    ) -> None:
        self.simulator, self.epoch, self.position = simulator, epoch, position
        self.component, self.ordering = component, ordering
        problem = simulator.problem
        self.d, self.length = problem.d, int(simulator.edges[position])
        self.mixture = Mixture(self.length, problem.n)
        step_size = float(simulator.schedule.of_epoch(epoch)[:position].max())
        scouts, largest_gradient = scout(simulator, epoch, position, ordering, seed)
        self._gradients_met = [largest_gradient]
        self._norm = simulator.largest_norm(scouts)
        simulator.require_resolved(step_size, self._norm, position)
        reaches, ranks = [], np.zeros(problem.n)
        for x in (scouts[0], scouts[1] if epoch else simulator.x0):
            own = problem.gradient(x[None], np.array([component]))[0]
            reaches.append(problem.gradient_distances(x, own))
            ranks += problem.gradients_along(x, own - problem.full_gradient(x))
        self.reach: Floats = np.max(reaches, axis=0) * step_size / simulator.batch_size
        self.influence = slot_influence(simulator, epoch, position, ordering, seed)
        # Spreading draws evenly along this ranking removes most of the mean shift's noise.
        rounded = np.round(ranks / (np.abs(ranks).max() or 1.0), 9)
        ranked = np.argsort(rounded, kind="stable").astype(np.int32)
        self.ranked = ranked[ranked != component]

    def batches(self, pairs: int, largest: int, fewest: int) -> tuple[int, range]:
        """The size and the indices of equal batches that hold about `pairs` pairs."""
        fitting_memory = max(1, _BATCH_ELEMENTS // (self.d + self.length // 4))
        count = max(fewest, -(-pairs // min(largest, fitting_memory)))
        return pairs // count, range(count)

    def draw(
        self, count: int, seed: int, free: int | None = None, part: tuple[int, int] = (0, 1)
    ) -> Pairs:
        """A stratified batch, or a pooled one with `free` free slots."""
        if free is None:
            return self.run(stratified_orders(self.ranked, self.length, count, seed), seed)
        return self.run(pooled_orders(self.ranked, self.length, count, free, seed, part), seed)

    def run(self, batch: BatchOrders, seed: int) -> Pairs:
        histories = range(len(batch.slots) if batch.shared_slots is None else 1)
        x, largest = epoch_starts(self.simulator, self.epoch, self.ordering, seed, histories)
        where = self.epoch, self.position, self.component
        pairs = run_pairs(
            self.simulator, *where, x, batch.orders, batch.slots, largest, batch.shared_slots or 0
        )
        self._gradients_met.append(pairs.largest_gradient)
        return pairs

    def cost_summaries(self, pairs: Pairs, p: int) -> Floats:
        """Two rows: the summary of the pairs' own costs, and of the costs predicted for them."""
        predicted = (
            self.mixture.q * (self.reach[pairs.displaced] * self.influence[pairs.slots]) ** p
        )
        return np.array([summary(self.mixture.pair_costs(pairs, p)), summary(predicted)])

    def mean_predicted_cost(self, p: int) -> float:
        return self.mixture.q * float(
            np.mean(self.reach[self.ranked] ** p) * np.mean(self.influence**p)
        )

    def rounding(self) -> float:
        return 4 * self.simulator.rounding(self._norm + float(self.reach.max()), self.position)

    def largest_gradient(self) -> float:
        return max(self._gradients_met)
