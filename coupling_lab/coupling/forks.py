"""Coupled pairs for many positions and components at once, by forking twins from a base run.

For a component r, draw a partner s. The base run follows an order of the other rows, and its two
twins put s and r into one slot, whose own row moves to the end. They are then a pair for r at every
later position. As the base run goes on, they fork again from later slots, so that every position
finds them at a slot drawn from a known, tilted law.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.history import History, weighted_starts
from coupling_lab.coupling.pairs import Place
from coupling_lab.intervals import mean_limits
from coupling_lab.orderings.draws import prefixes
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import Steps, take
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.tilting import TILTED, boosts
from coupling_lab.simulation.walk import CHUNK_ELEMENTS


class SlotLaw:
    """A mixture of windows, each uniform over that many of the latest slots, or all there are."""

    def __init__(self, costs: Floats) -> None:
        """`costs` is what a swap in each slot is expected to cost at the last position."""
        used = len(costs)
        self.windows = np.unique(np.minimum(2 ** np.arange(used.bit_length() + 1), used))
        # Layers of these heights stack up to the least falling curve that covers the costs.
        heights = np.maximum.accumulate(costs)[::-1][np.append(0, self.windows[:-1])]
        layers = np.round(-np.diff(heights / heights[0], append=0.0), 6) * self.windows
        self.chances = TILTED * layers / layers.sum()
        self.chances[-1] += 1 - TILTED

    def weights(self, slots: Integers, used: int) -> Floats:
        densities = np.cumsum((self.chances / np.minimum(self.windows, used))[::-1])[::-1]
        return 1 / (used * densities[np.searchsorted(self.windows, used - slots)])

    @staticmethod
    def move_on(
        slots: Integers, windows: Integers, before: int, used: int, random: np.random.Generator
    ) -> Integers:
        """From slots uniform on their windows when `before` were used, to the same for `used`."""
        fresh = (random.random(len(slots)) * np.minimum(windows, used)).astype(np.int64)
        slots = np.where(
            fresh >= before, fresh, slots
        )  # reservoir sampling, until a window is full
        return slots + (used - 1 - slots) // windows * windows


class Cells(NamedTuple):
    """Bounds on W_p, each shaped (positions, components)."""

    mean_shift: Floats
    lower: Floats
    joint_lower: Floats
    pair_cost: Floats
    upper: Floats


class Forks:
    """Pairs at the rising, positive `positions` of one epoch. `last` is the last of them.

    Each cell gets `replicas` pairs, and a third as many that choose its direction.
    """

    def __init__(
        self, last: Place, positions: Integers, pilot: Pilot, p: int, replicas: int
    ) -> None:
        self.last, self.positions, self.p, self.replicas = last, positions, p, replicas
        self.history = History.if_needed(last, pilot, p, replicas)
        gains = pilot.slot_gains(last.position)
        self.slot_law = SlotLaw((gains / gains.max()) ** p)
        self.row_boosts = boosts(pilot.row_scores(p))
        self._row_ends = np.cumsum(self.row_boosts)
        self.unit = float(gains.max() * (last.simulation.guard.typical_gradient or 1.0))
        self.rounding = 4 * rounding(pilot.largest_norm + self.unit, last.position)

    def _partners(
        self, components: Integers, random: np.random.Generator
    ) -> tuple[Integers, Floats]:
        """A tilted row other than each of `components`, and its weight."""
        own, ends = self.row_boosts[components], self._row_ends
        levels = random.random(len(components)) * (ends[-1] - own)
        levels += np.where(levels >= ends[components] - own, own, 0.0)
        partners = np.minimum(np.searchsorted(ends, levels, side="right"), len(ends) - 1)
        return partners, (ends[-1] - own) / (len(ends) - 1) / self.row_boosts[partners]

    def _moves(self, components: Integers, seed: int) -> Iterator[tuple[Floats, Floats]]:
        """At each position, the move and the weight of one pair for each of `components`."""
        last, simulation, random = self.last, self.last.simulation, np.random.default_rng(seed)
        count, n, law = len(components), simulation.problem.n, self.slot_law
        partners, partner_weights = self._partners(components, random)
        orders = np.zeros((count, last.used), dtype=np.int32)
        others = orders[:, : min(last.used, n - 2)]
        others[:] = prefixes(seed, range(count), n - 2, others.shape[1])
        for skipped in np.sort([components, partners], axis=0):
            others += others >= skipped[:, None]
        rows, slots = np.arange(count), np.zeros(count, dtype=np.int64)
        windows = random.choice(law.windows, count, p=law.chances)
        latest, avoided = np.full(count, last.used - 1), np.column_stack([components, partners])
        starts, history_weights = weighted_starts(last, self.history, others, latest, avoided, seed)
        state, weights = take(starts, np.tile(rows, 3)), partner_weights * history_weights
        step_sizes, begin = simulation.schedule.of_epoch(last.epoch), 0
        for end in self.positions:
            before, used = simulation.edges[[begin, end]]
            slots = law.move_on(slots, windows, before, used, random)
            if used == n - 1:  # the other rows have run out, and the displaced one comes last
                orders[:, -1] = orders[rows, slots]
            forking, part = np.flatnonzero(slots >= before), np.tile(orders[:, before:used], (3, 1))
            for twin, swapped in ((1, partners), (2, components)):
                part[twin * count + forking, slots[forking] - before] = swapped[forking]
                for array in state:
                    array[twin * count + forking] = array[forking]
            if end == last.position:  # nothing forks from the base run any more
                state, part = tuple(array[count:] for array in state), part[count:]
            edges = simulation.edges[begin : end + 1] - before
            state = simulation.advance(state, Steps(part, edges, step_sizes[begin:end]))
            moves = state[0][-count:] - state[0][-2 * count : -count]
            yield moves, weights * law.weights(slots, used)
            begin = end

    def _chunks(
        self, components: Integers, replicas: int, seed: int
    ) -> Iterator[tuple[int, slice, Floats, Floats]]:
        """A position's index, some replicas, their moves (replicas, components, d), and weights."""
        numbers = len(components) * (self.last.simulation.problem.d + self.last.used // 8)
        size = max(1, CHUNK_ELEMENTS // numbers)
        for start in range(0, replicas, size):
            count = min(size, replicas - start)
            pairs = self._moves(np.tile(components, count), seeds.derive(seed, start))
            for index, (moves, weights) in enumerate(pairs):
                shaped = moves.reshape(count, len(components), -1), weights.reshape(count, -1)
                yield index, slice(start, start + count), *shaped

    def _block(self, components: Integers, tail: float, joint_tail: float, seed: int) -> Cells:
        """The mean shift, along a direction that other pairs chose, and the pairs' cost."""
        replicas, shape = self.replicas, (len(self.positions), len(components))
        directions = np.zeros((*shape, self.last.simulation.problem.d))
        fitting = self._chunks(components, max(replicas // 3, 1), seeds.derive(seed, "fit"))
        for index, _, moves, weights in fitting:
            directions[index] += np.einsum("kcj,kc->cj", moves, weights)
        directions /= np.maximum(row_norms(directions), 1e-300)[..., None]
        shifts, costs, all_weights = np.empty((3, replicas, *shape))
        for index, part, moves, weights in self._chunks(components, replicas, seed):
            shifts[part, index] = np.einsum("kcj,cj->kc", moves, directions[index])
            costs[part, index], all_weights[part, index] = row_norms(moves), weights
        shifts, costs = shifts / self.unit, (costs / self.unit) ** self.p
        shift, lower, _ = mean_limits(shifts, tail, all_weights)
        joint = mean_limits(shifts, joint_tail, all_weights, joint=True)[1]
        cost, _, upper = mean_limits(costs, tail, all_weights)
        simulation, root = self.last.simulation, 1 / self.p
        q = simulation.edges[self.positions][:, None] / simulation.problem.n
        lower, joint = (np.maximum(self.unit * end - self.rounding, 0.0) for end in (lower, joint))
        upper = self.unit * upper**root + self.rounding * (upper > 0)
        pair_cost = self.unit * (q * cost) ** root
        return Cells(q * self.unit * shift, q * lower, q * joint, pair_cost, q**root * upper)

    def measure(self, components: Integers, tail: float, joint_tail: float, seed: int) -> Cells:
        d, positions, replicas = self.last.simulation.problem.d, len(self.positions), self.replicas
        numbers = max(replicas * (d + self.last.used // 8), positions * (d + replicas) // 2)
        size = max(1, CHUNK_ELEMENTS // numbers)

        def block(start: int) -> Cells:
            own_seed = seeds.derive(seed, "components", start)
            return self._block(components[start : start + size], tail, joint_tail, own_seed)

        return Cells(*np.concatenate(list(map_in_order(block, range(0, len(components), size))), 2))
