"""The upper end where a few rare pairs carry the cost: draw those more often, and weight them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.coupling.batches import End
from coupling_lab.coupling.designs import orders_with
from coupling_lab.coupling.history import History, weighted_starts
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.coupling.sources import Draw, PairSource, T
from coupling_lab.intervals import mean_limits
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.scores import shares
from coupling_lab.simulation.tilting import boosts, draw_boosted

_FEWEST_EFFECTIVE_PAIRS = 8  # a sample that expects this many meets none with chance e⁻⁸
_BATCH = 256  # only a unit of work for a thread: the pairs are independent
_TILTED = 0.75  # slot and row are tilted separately, so each needs more than half
_TILTED_BESIDE_HISTORY = 0.3  # an outlier before the swap counts only if another row is displaced


def weighted_end(source: PairSource, p: int, replicas: int, tail: float, seed: int) -> End:
    """The pairs' own cost: every run goes to its twin."""

    def costs(pairs: Pairs) -> Floats:
        return source.summary(source.mixture.pair_costs(pairs, p), pairs)

    summaries = list(source.map_batches(costs, Draw("weighted", seed, replicas)))
    cost, _, limit = source.limits(summaries, tail)
    return End(float(cost ** (1 / p)), float(limit ** (1 / p)), "the cost of weighted pairs")


class TiltedPairs:
    """A source of independent pairs, drawn in proportion to their predicted cost. That is the
    product of the slot's cost and the displaced component's."""

    def __init__(self, sampler: PairSampler, p: int, replicas: int) -> None:
        self.sampler, self.replicas = sampler, replicas
        self.history = History.if_needed(sampler.place, sampler.pilot, p, replicas)
        self.d, self.mixture, self.rounding = sampler.d, sampler.mixture, sampler.rounding
        moves = sampler.predicted_moves[sampler.ranked]
        # A quarter goes to the rows of rare directions, which the slots' memory does not describe.
        by_row = 3 * shares(shares(moves) ** p) + sampler.leverages[sampler.ranked]
        self.predicted = sampler.slot_memory**p, by_row

    def are_needed(self) -> bool:
        """Whether uniform draws would hold too few of the pairs that matter. It is settled before
        they are drawn, so the choice of method does not bias the result."""
        slots, rows = (costs.mean() ** 2 / np.mean(costs**2) for costs in self.predicted)
        return bool(self.history or self.replicas * slots * rows < _FEWEST_EFFECTIVE_PAIRS)

    def _batch(self, size: int, seed: int) -> Pairs:
        random = np.random.default_rng(seed)
        by_slot, by_row = self.predicted
        slots, slot_weights = draw_boosted(boosts(by_slot, _TILTED), size, random)
        row_boosts = boosts(by_row, _TILTED_BESIDE_HISTORY if self.history else _TILTED)
        ranks, row_weights = draw_boosted(row_boosts, size, random)
        sampler = self.sampler
        batch = orders_with(sampler.ranked, self.mixture.used, slots, ranks, seed)
        avoided = np.column_stack([np.full(size, sampler.component), sampler.ranked[ranks]])
        state, weights = weighted_starts(
            sampler.place, self.history, batch.orders, slots, avoided, seed
        )
        return replace(sampler.run(batch, state), weights=slot_weights * row_weights * weights)

    def map_batches(self, function: Callable[[Pairs], T], draw: Draw) -> Iterator[T]:
        size, indices = self.sampler.batches(draw.count, _BATCH, draw.fewest_batches)
        streams = (seeds.derive(draw.seed, draw.purpose, index) for index in indices)
        return map_in_order(lambda seed: function(self._batch(size, seed)), streams)

    def summary(self, values: Floats, pairs: Pairs) -> Floats:
        return pairs.weighted(values)

    def limits(self, summaries: Sequence[Floats], tail: float) -> tuple[float, float, float]:
        return mean_limits(np.concatenate(summaries), tail)
