"""Pairs at many positions at once, for the map: a family whose one twin forks again and again.

The twin's slot is a weighted reservoir sample. It follows one of the laws that make up a family's
pick, and each new slot replaces it with that slot's share of the law so far. So at every position
the twin sits at a slot whose chance is known.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.bases import draw_bases, tilt_for_bases
from coupling_lab.coupling.bracket import Jumps, spread
from coupling_lab.coupling.pairs import Place
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.slots import Stretch, growing_laws
from coupling_lab.sampling.tilt import draw_from_each, tilt_towards_each
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import Steps
from coupling_lab.simulation.walk import CHUNK_ELEMENTS
from coupling_lab.statistics.intervals import Moments

_NUMBERS_IN_A_CHUNK = CHUNK_ELEMENTS // 2  # few enough to stay in the cache between positions


class Cells(NamedTuple):
    """Bounds on W_p, each shaped (positions, components)."""

    mean_shift: Floats
    lower: Floats
    joint_lower: Floats
    pair_cost: Floats
    upper: Floats
    tail_index: Floats


class Reservoir:
    """One slot for each run. Arrays are (2, laws, runs): each law alone, and times the row law."""

    def __init__(self, laws: int, count: int, random: np.random.Generator) -> None:
        self.random, self.runs = random, np.arange(count)
        self.by_row, self.law = random.integers(2, size=count), random.integers(laws, size=count)
        self._own = np.ravel_multi_index((self.by_row, self.law, self.runs), (2, laws, count))
        self.totals, self.held, self._new = np.zeros((3, 2, laws, count))

    def move_on(self, stretch: Stretch, rows: Floats) -> tuple[Integers, Integers]:
        """Given the row law in the new slots: the runs that now hold one of those, and which."""
        self._new[0], self._new[1] = stretch.weights.sum(axis=1)[:, None], stretch.weights @ rows.T
        self.totals *= stretch.decay
        self.totals += self._new
        self.held *= stretch.decay
        levels = self.random.random(len(rows)) * self.totals.take(self._own)
        moved = np.flatnonzero(levels <= self._new.take(self._own))
        scores = stretch.weights[self.law[moved]] * rows[moved] ** self.by_row[moved, None]
        slots = draw_from_each(scores, self.random)
        self.held[0][:, moved] = stretch.weights[:, slots]
        self.held[1][:, moved] = stretch.weights[:, slots] * rows[moved, slots]
        return moved, slots

    def chances(self) -> Floats:
        """Of each run's slot, under the mixture of all the laws."""
        return np.mean(self.held / self.totals, axis=(0, 1))


class Forks:
    """Pairs at the rising, positive `positions` of one epoch, with bases tilted towards `tilted`.

    Each cell gets `replicas` pairs, of which the first quarter choose the mean shift's direction.
    """

    def __init__(
        self, trial: TrialRun, epoch: int, positions: Integers, tilted: Integers, replicas: int
    ) -> None:
        simulation = self.simulation = trial.simulation
        self.last, self.positions = Place(simulation, epoch, int(positions[-1])), positions
        self.trial, self.replicas = trial, replicas
        times = epoch * simulation.steps + tilted
        self.tilt = tilt_for_bases(self.last, tilt_towards_each(simulation, trial.row_law, times))
        self.stretches = list(growing_laws(simulation, epoch, positions))
        slots = simulation.problem.n if epoch else self.last.used
        self._numbers_in_a_run = simulation.problem.d + slots // 16

    def _pairs(self, components: Integers, seed: int) -> Iterator[tuple[Floats, Floats, Floats]]:
        """At each position: the base, the move and the weight of a pair for each component."""
        simulation, count = self.simulation, len(components)
        bases = draw_bases(self.last, self.tilt, components, count, seed)
        state = tuple(np.concatenate([part, part]) for part in bases.state)
        reservoir = Reservoir(len(self.stretches[0].decay), count, np.random.default_rng(seed))
        for stretch in self.stretches:
            edges = simulation.edges[stretch.begin : stretch.end + 1]
            orders = bases.orders[0, :, edges[0] : edges[-1]].copy()
            forking, slots = reservoir.move_on(stretch, self.tilt.rows.take(orders))
            orders = np.concatenate([orders, orders])
            orders[count + forking, slots] = components[forking]
            for part in state:
                part[count + forking] = part[forking]
            sizes = self.last.step_sizes[0, stretch.begin : stretch.end]
            state = simulation.advance(state, Steps(orders, edges - edges[0], sizes))
            x, shares = state[0], 1 / (edges[-1] * reservoir.chances())
            yield x[:count], x[count:] - x[:count], bases.weights * shares

    def _sample(self, components: Integers, p: int, jumps: Jumps, seed: int) -> tuple[Floats, ...]:
        """Each pair's shift, length and weight, and how far its base lies from an ordinary one, as
        (replicas, positions, components). Then the spread of the bases at each position."""
        shape, fitted = (len(self.positions), len(components)), self.replicas // 4
        directions, spreads = np.zeros((*shape, self.simulation.problem.d)), np.zeros(shape[0])
        shifts, lengths, all_weights, distances = np.zeros((4, self.replicas, *shape))
        size = max(1, CHUNK_ELEMENTS // (len(components) * self._numbers_in_a_run))
        for start in range(0, self.replicas, size):
            count, fitting = min(size, self.replicas - start), max(fitted - start, 0)
            pairs = self._pairs(np.tile(components, count), seeds.derive(seed, start))
            for index, (bases, moves, weights) in enumerate(pairs):
                part, length = (slice(start, start + count), index), row_norms(moves)
                if jumps.possible or not length.any():
                    apart = row_norms(bases - bases[weights.argmax()])
                    spreads[index] = max(spreads[index], spread(apart, weights, p))
                    distances[part] = apart.reshape(count, -1)
                moves, weights = moves.reshape(count, shape[1], -1), weights.reshape(count, -1)
                directions[index] += np.einsum("kcj,kc->cj", moves[:fitting], weights[:fitting])
                shifts[part] = np.einsum("kcj,cj->kc", moves, directions[index])
                lengths[part], all_weights[part] = length.reshape(count, -1), weights
        shifts /= np.maximum(row_norms(directions), 1e-300)
        return shifts, lengths, all_weights, distances, spreads

    def _cells(
        self, components: Integers, p: int, tails: tuple[float, float], jumps: Jumps, seed: int
    ) -> Cells:
        shifts, lengths, weights, distances, spreads = self._sample(components, p, jumps, seed)
        simulation, fresh = self.simulation, slice(self.replicas // 4, None)
        unit = self.last.step_size * (simulation.guard.typical_gradient or 1.0)
        noise = 4 * rounding(self.trial.largest_norm + unit, self.last.position)
        q = simulation.edges[self.positions][:, None] / simulation.problem.n

        shift = Moments.of(shifts[fresh], weights[fresh])
        lower, joint = (q * np.maximum(shift.limits(tail)[1] - noise, 0.0) for tail in tails)
        seen = zip(spreads, lengths.max(axis=(0, 2)) > 0, strict=True)
        jump = np.array([[jumps.size(*each, self.replicas, tails[0])] for each in seen])
        # The cells of a position share their tail, and their mean index has far less noise.
        index = jumps.tail_index(lengths**p, distances**p, weights)
        index = np.broadcast_to(index.mean(axis=1)[:, None], index.shape)
        cost, _, upper = Moments.of(lengths**p, weights, index).limits(tails[0], (0.0, jump**p))
        upper = q ** (1 / p) * (upper ** (1 / p) + noise * (upper > 0))
        return Cells(q * shift.mean, lower, joint, (q * cost) ** (1 / p), upper, index)

    def measure(
        self, components: Integers, p: int, tails: tuple[float, float], jumps: Jumps, seed: int
    ) -> Cells:
        """`tails` are those of one cell, and of `joint_lower`."""
        kept = len(self.positions) * (self.simulation.problem.d + self.replicas) // 8
        size = max(1, _NUMBERS_IN_A_CHUNK // max(self.replicas * self._numbers_in_a_run, kept))

        def block(start: int) -> Cells:
            own_seed = seeds.derive(seed, "components", start)
            return self._cells(components[start : start + size], p, tails, jumps, own_seed)

        return Cells(*np.concatenate(list(map_in_order(block, range(0, len(components), size))), 2))
