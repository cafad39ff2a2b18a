"""How much of a swap in each slot of the prefix is left by the time the iterate is measured.

Large steps make the iterate forget quickly. Then only the last few slots matter, and a sample of
uniform slots can miss them all.
"""

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.measurements.pairs import epoch_starts, run_pairs
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import prefixes, swap_into

_PROBES = 6


def slot_influence(
    simulator: Simulator, epoch: int, position: int, ordering: str, seed: int
) -> Floats:
    """For each slot, a rough share from 0 to 1, from trial swaps ever further from the end.

    The trials swap the most outlying component for others. They only guide sampling and its checks.
    """
    n, length = simulator.problem.n, int(simulator.edges[position])
    lags = np.unique(np.minimum(2 ** np.arange(position.bit_length() + 1), position)) - 1
    seed, outlier = seeds.derive(seed, "influence"), int(simulator.gradient_deviations().argmax())
    starts, _ = epoch_starts(simulator, epoch, ordering, seed, range(_PROBES))
    orders = prefixes(seed, range(_PROBES), n - 1, length)
    orders += orders >= outlier
    probes, which = np.divmod(np.arange(_PROBES * len(lags)), len(lags))
    slots, moves = simulator.edges[position - 1 - lags[which]], np.empty(len(probes))
    for block in blocks(len(probes), simulator.problem.d + length // 4):
        edited, x = orders[probes[block]], starts[probes[block]]
        swap_into(edited, slots[block], orders[probes[block], 0])
        pairs = run_pairs(simulator, epoch, position, outlier, x, edited, slots[block], 0.0)
        moves[block] = row_norms(pairs.within - pairs.without)
    trials = np.array([trial for trial in moves.reshape(_PROBES, -1) if trial.any()])
    if len(trials) == 0:
        return np.ones(length)
    shares = np.mean(trials / trials.max(axis=1, keepdims=True), axis=0)
    # Rounded, so that the last bits of the kernels do not steer the sample.
    logs = np.log(np.maximum(np.round(shares, 4), 1e-8))
    return np.exp(np.interp(position - 1 - np.arange(length) // simulator.batch_size, lags, logs))


def favouring(sizes: Floats, count: int, random: np.random.Generator) -> tuple[Integers, Floats]:
    """Draw indices, three in four in proportion to `sizes`. Also return how many times more likely
    each was than under uniform draws."""
    boosts = (1 + 3 * sizes / sizes.mean()) / 4
    drawn = random.choice(len(sizes), count, p=boosts / boosts.sum())
    return drawn, boosts[drawn]
