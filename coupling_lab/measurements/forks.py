"""Coupled pairs for many cells at once, by forking twins from one run.

A run follows a uniform order. Where it meets a component of interest, a twin forks off and uses
a spare component instead, one that the run does not reach. The two are the pair for that
component at every later position.
"""

import math
from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.tallies import tally_twins
from coupling_lab.simulation.engine import CHUNK_ELEMENTS, Simulator
from coupling_lab.simulation.orderings import prefixes


@dataclass
class Tile:
    """Cells whose positions lie within a factor of two, so all get similar numbers of pairs.

    `sums[position, component, kind]` holds the sums of powers 0 to 3, in multiples of `unit`.
    """

    simulator: Simulator
    positions: Integers
    components: Integers
    deviations: Floats  # ‖∇f_r − ∇F‖ for every r, in the same unit as moves
    memory: Floats  # the share of a swap's cost left after each number of steps
    unit: float
    p: int
    largest_gradient: float = 0.0
    largest_norm: float = 0.0

    def __post_init__(self) -> None:
        shape = len(self.positions), len(self.components)
        self.sums = np.zeros((*shape, 3, 4))

    def mean_proxy(self) -> Floats:
        """Each cell's true mean of the proxy: a pair's cost as the gradients predict it."""
        own, others = self.deviations[self.components], len(self.deviations) - 1
        first, second = ((np.sum(self.deviations**k) - own**k) / others for k in (1, 2))
        spares = first + own if self.p == 1 else second + 2 * first * own + own**2
        return np.outer(np.cumsum(self.memory)[self.positions - 1] / self.positions, spares)

    def fill(self, pairs_in_a_cell: int, seed: int) -> "Tile":
        n, d = self.simulator.problem.n, self.simulator.problem.d
        first, last = self.simulator.edges[self.positions[[0, -1]]]
        half = math.ceil(pairs_in_a_cell * n / first / 2)
        stride = max(1, int(self.positions[-1]) // 16)
        twins_each = len(self.components) * last / n
        each = last + (min(twins_each, 1) + twins_each) * (d + stride * self.simulator.batch_size)
        size = max(1, int(2 * CHUNK_ELEMENTS / each))
        stops = np.union1d(self.positions, np.arange(stride, self.positions[0], stride))
        directions = np.zeros((*self.sums.shape[:2], d))
        for fitting, offset in ((True, 0), (False, half)):
            for start in range(offset, offset + half, size):
                replicas = range(start, min(start + size, offset + half))
                orders = prefixes(seeds.derive(seed, int(last)), replicas, n, last + 1)
                self._follow(orders, stops, fitting, directions)
            directions /= np.maximum(row_norms(directions), 1e-300)[..., None]
        return self

    def _follow(self, orders: Integers, stops: Integers, fitting: bool, directions: Floats) -> None:
        simulator = self.simulator
        column = np.full(simulator.problem.n, -1)
        column[self.components] = np.arange(len(self.components))
        hits = (column >= 0)[orders[:, :-1]]
        useful = hits.any(axis=1)
        if not useful.any():
            return
        orders = orders[useful]
        slots, owners = (np.ascontiguousarray(index) for index in np.nonzero(hits[useful].T))
        cells, spares = column[orders[owners, slots]], orders[:, -1]
        runs = simulator.starts(len(orders))
        twins = np.empty((len(owners), runs.shape[1]))
        step_sizes = simulator.schedule.of_epoch(0)
        proxies = (
            self.deviations[spares[owners]] + self.deviations[orders[owners, slots]]
        ) ** self.p
        time = forked = 0
        for stop in stops:
            begin, end = simulator.edges[[time, stop]]
            active = int(np.searchsorted(slots, end))
            new = np.arange(forked, active)
            twins[new] = runs[owners[new]]
            edited = orders[owners[:active], begin:end]
            edited[new, slots[new] - begin] = spares[owners[new]]
            steps = simulator.edges[time : stop + 1] - begin, step_sizes[time:stop]
            self.largest_gradient = max(
                self.largest_gradient,
                simulator.advance(runs, orders[:, begin:end], *steps),
                simulator.advance(twins[:active], edited, *steps),
            )
            time, forked = stop, active
            if stop >= self.positions[0]:
                row = np.searchsorted(self.positions, stop)
                left = self.memory[stop - 1 - slots[:active] // simulator.batch_size]
                pairs = runs, twins[:active], owners, cells, proxies[:active] * left
                tally_twins(*pairs, self.unit, self.p, fitting, directions[row], self.sums[row])
        self.largest_norm = max(self.largest_norm, simulator.largest_norm(runs))
