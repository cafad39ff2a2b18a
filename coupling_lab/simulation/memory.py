"""How much of a swap is left a few steps later, from many short runs.

Where rows differ in length, a swap survives only if short rows follow it. That may happen in one
run of ten and still carry much of a mean square, so a few runs make the memory look too short.
"""

from collections.abc import Callable

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.draws import prefixes
from coupling_lab.simulation.loop import State, Steps, take
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import CHUNK_ELEMENTS

LONGEST_LAG = 127  # a longer memory averages over so many rows that few runs show it
_MOST_RUNS = 256
_LAGS_KEPT = LONGEST_LAG.bit_length() + 1


def gain_ratios(moves: Floats, differences: Floats) -> Floats:
    """Each move for a unit of difference between the swapped gradients; NaN where there is none."""
    telling = differences > 1e-6 * differences.max(initial=0.0)
    return np.where(telling, moves, np.nan) / np.where(telling, differences, 1)


class ShortRuns:
    """Twins that go on from `state` in uniform orders, after one of them has used `rows` once.

    They are looked at after each of the rising `lags`.
    """

    def __init__(
        self,
        simulation: Simulation,
        state: State,
        rows: Integers,
        step_size: float,
        lags: Integers,
        seed: int,
    ) -> None:
        problem, size = simulation.problem, simulation.batch_size
        used = int(lags[-1] + 1) * size
        runs = int(np.clip(CHUNK_ELEMENTS // (_LAGS_KEPT * problem.d + used), 1, _MOST_RUNS))
        sources = np.arange(runs) % len(rows)
        orders = np.tile(prefixes(seed, range(runs), problem.n, used), (2, 1))
        orders[runs:, 0] = rows[sources]
        state = take(state, np.tile(sources, 2))
        gradients = np.split(problem.gradient(state[0], orders[:, 0]), 2)
        self._differences = row_norms(np.subtract(*gradients))
        self._twins: list[list[Floats]] = []
        for begin, end in zip([0, *(lags[:-1] + 1)], lags + 1, strict=True):
            steps = Steps(orders, size * np.arange(begin, end + 1), np.full(end - begin, step_size))
            state = simulation.advance(state, steps, source=problem)  # unseen by the observed G
            self._twins.append(np.split(state[0].copy(), 2))

    def ratios(self, observe: Callable[[Floats], Floats]) -> Floats:
        """Shaped (lags, runs)."""
        moves = [row_norms(observe(twin) - observe(x)) for x, twin in self._twins]
        return gain_ratios(np.array(moves), self._differences)
