"""Drawing batches of coupled pairs for one component at one place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.coupling.batches import batch_limits, summary
from coupling_lab.coupling.designs import BatchOrders, pooled_orders, stratified_orders
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.coupling.pairs import Pairs, Place
from coupling_lab.coupling.sources import BATCH_ELEMENTS, Draw, T
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import State
from coupling_lab.simulation.pilot import Pilot

_LARGEST_BATCH = 2048  # so that a large draw still makes work for several threads
_RANK_DIGITS = 9  # so that rounding does not decide the order of equal rows


class PairSampler:
    """A source of simulated pairs, in independent batches. They hold `observe(x)`, which has `d`
    coordinates. `ranked` lists the other rows, in order of the move that each would cause.

    Swapping s for the component in slot j moves it about `predicted_moves[s] * slot_memory[j]`.
    """

    def __init__(
        self,
        place: Place,
        component: int,
        pilot: Pilot,
        observe: Callable[[Floats], Floats] = np.asarray,
    ) -> None:
        self.place, self.component, self.pilot, self.observe = place, component, pilot, observe
        problem, seen = place.simulation.problem, observe(pilot.ends)
        self.d, self.mixture = seen.shape[1], Mixture(place.used, problem.n)
        place.require_resolved(pilot.largest_norm)
        differences, ranks = [], np.zeros(problem.n)
        for x in (pilot.ends[0], pilot.ends[-1] if place.epoch else place.simulation.x0):
            own = problem.gradient(x[None], np.array([component]))[0]
            differences.append(problem.gradient_distances(x, own))
            ranks += problem.gradients_along(x, own - problem.full_gradient(x))
        gains, iterate_gains = (pilot.slot_gains(place.position, f) for f in (observe, np.asarray))
        self.predicted_moves: Floats = np.max(differences, axis=0) * gains.max()
        self.slot_memory, self.leverages = gains / gains.max(), pilot.leverages
        # Spreading draws evenly along this ranking removes most of the mean shift's noise.
        rounded = np.round(ranks / (np.abs(ranks).max() or 1.0), _RANK_DIGITS)
        ranked = np.argsort(rounded, kind="stable").astype(np.int32)
        self.ranked = ranked[ranked != component]
        size = pilot.largest_norm * gains.max() / iterate_gains.max() + self.predicted_moves.max()
        # Two twins, each with the rounding of its gradients and of its steps.
        self.rounding = 4 * (
            rounding(size, place.position) + ROUNDOFF * float(row_norms(seen).max())
        )

    def batches(self, pairs: int, largest: int, fewest: int) -> tuple[int, range]:
        """The size and the indices of equal batches that hold about `pairs` pairs."""
        # An order's entries are half as wide as an iterate's, and the twins share them.
        numbers = self.place.simulation.problem.d + self.mixture.used // 4
        count = max(fewest, -(-pairs // min(largest, max(1, BATCH_ELEMENTS // numbers))))
        return pairs // count, range(count)

    def draw(
        self, count: int, seed: int, free_slots: int | None = None, part: tuple[int, int] = (0, 1)
    ) -> Pairs:
        """A stratified batch, or a pooled one whose orders differ only in `free_slots` slots."""
        used = self.mixture.used
        if free_slots is None:
            batch = stratified_orders(self.ranked, used, count, seed)
        else:
            batch = pooled_orders(self.ranked, used, count, free_slots, seed, part)
        starts = range(len(batch.slots) if batch.shared_slots is None else 1)  # a pool shares one
        return self.run(batch, self.place.epoch_starts(seed, starts))

    def map_batches(self, function: Callable[[Pairs], T], draw: Draw) -> Iterator[T]:
        size, indices = self.batches(draw.count, _LARGEST_BATCH, draw.fewest_batches)
        streams = (seeds.derive(draw.seed, draw.purpose, index) for index in indices)
        return map_in_order(lambda seed: function(self.draw(size, seed)), streams)

    def summary(self, values: Floats, pairs: Pairs) -> Floats:
        return summary(values)

    def limits(self, summaries: Sequence[Floats], tail: float) -> tuple[float, float, float]:
        return batch_limits(summaries, tail)

    def run(self, batch: BatchOrders, state: State) -> Pairs:
        """From those starts of the epoch."""
        shared = batch.shared_slots or 0
        pairs = self.place.run_pairs(state, batch.orders, batch.slots, self.component, shared)
        return replace(
            pairs, avoiding=self.observe(pairs.avoiding), using=self.observe(pairs.using)
        )

    def cost_summaries(self, pairs: Pairs, p: int) -> Floats:
        """Two rows: the summary of the pairs' own costs, and of the costs predicted for them."""
        moves = self.predicted_moves[pairs.displaced] * self.slot_memory[pairs.slots]
        costs = self.mixture.pair_costs(pairs, p), self.mixture.q * moves**p
        return np.array([summary(each) for each in costs])

    def mean_predicted_cost(self, p: int) -> float:
        by_row = np.mean(self.predicted_moves[self.ranked] ** p)
        return self.mixture.q * float(by_row * np.mean(self.slot_memory**p))
