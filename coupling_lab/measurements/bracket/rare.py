"""The upper end where a few rare pairs carry the cost: draw those more often, and reweight."""

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.intervals import mean_limits
from coupling_lab.measurements.bracket.batches import End
from coupling_lab.measurements.bracket.couplings import Cell, orders_with
from coupling_lab.measurements.influence import favouring
from coupling_lab.parallel import map_in_order

_FEWEST_EFFECTIVE_PAIRS = 8
_BATCH = 256


def _predicted(cell: Cell, p: int) -> tuple[Floats, Floats]:
    """A pair's predicted cost is the product of its slot's and its displaced component's."""
    reach = cell.reach[cell.ranked]
    return cell.influence**p, (reach / (reach.max() or 1.0)) ** p


def costly_pairs_are_rare(cell: Cell, p: int, replicas: int) -> bool:
    """Whether uniform draws would hold too few of the pairs that matter. It is settled before they
    are drawn, so the choice of method does not bias the result."""
    shares = [costs.mean() ** 2 / np.mean(costs**2) for costs in _predicted(cell, p) if costs.any()]
    return len(shares) == 2 and replicas * shares[0] * shares[1] < _FEWEST_EFFECTIVE_PAIRS


def weighted_end(cell: Cell, p: int, replicas: int, tail: float, seed: int) -> End:
    size, indices = cell.batches(replicas, _BATCH, 1)
    predicted = _predicted(cell, p)

    def costs(index: int) -> Floats:
        own_seed = seeds.derive(seed, "weighted", index)
        random = np.random.default_rng(own_seed)
        (slots, slot_boosts), (ranks, boosts) = (
            favouring(each, size, random) for each in predicted
        )
        pairs = cell.run(orders_with(cell.ranked, cell.length, slots, ranks, own_seed), own_seed)
        return cell.mixture.pair_costs(pairs, p) / (slot_boosts * boosts)

    cost, _, limit = mean_limits(np.concatenate(list(map_in_order(costs, indices))), tail)
    return End(float(cost ** (1 / p)), float(limit ** (1 / p)), "the cost of weighted pairs")
