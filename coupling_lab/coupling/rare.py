"""The upper end where a few rare pairs carry the cost: draw those more often, and reweight."""

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.coupling.batches import End
from coupling_lab.coupling.designs import orders_with
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.intervals import mean_limits
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.tilting import boosts, draw_boosted

_FEWEST_EFFECTIVE_PAIRS = 8
_BATCH = 256
_TILTED = 0.75  # slot and row are tilted separately, so each needs more than half


def _predicted(sampler: PairSampler, p: int) -> tuple[Floats, Floats]:
    """A pair's predicted cost is the product of its slot's and its displaced component's."""
    moves = sampler.predicted_moves[sampler.ranked]
    return sampler.slot_memory**p, (moves / (moves.max() or 1.0)) ** p


def costly_pairs_are_rare(sampler: PairSampler, p: int, replicas: int) -> bool:
    """Whether uniform draws would hold too few of the pairs that matter. It is settled before they
    are drawn, so the choice of method does not bias the result."""
    shares = [
        costs.mean() ** 2 / np.mean(costs**2) for costs in _predicted(sampler, p) if costs.any()
    ]
    return len(shares) == 2 and replicas * shares[0] * shares[1] < _FEWEST_EFFECTIVE_PAIRS


def weighted_end(sampler: PairSampler, p: int, replicas: int, tail: float, seed: int) -> End:
    size, indices = sampler.batches(replicas, _BATCH, 1)
    predicted = _predicted(sampler, p)

    def costs(index: int) -> Floats:
        own_seed = seeds.derive(seed, "weighted", index)
        random = np.random.default_rng(own_seed)
        (slots, slot_weights), (ranks, row_weights) = (
            draw_boosted(boosts(each, _TILTED), size, random) for each in predicted
        )
        orders = orders_with(sampler.ranked, sampler.mixture.used, slots, ranks, own_seed)
        pairs = sampler.run(orders, own_seed)
        return sampler.mixture.pair_costs(pairs, p) * slot_weights * row_weights

    cost, _, limit = mean_limits(np.concatenate(list(map_in_order(costs, indices))), tail)
    return End(float(cost ** (1 / p)), float(limit ** (1 / p)), "the cost of weighted pairs")
