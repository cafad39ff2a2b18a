"""Tilting the rows that twins share.

An outlier just before the swap throws both twins far out. There the swapped rows' gradients and
losses differ far more than usual, so pairs need such histories as well as the rare swaps.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Place
from coupling_lab.orderings.base import Placements
from coupling_lab.orderings.draws import Orders, swap_into
from coupling_lab.simulation.loop import State
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.scores import shares
from coupling_lab.simulation.tilting import TILTED

_ENOUGH_HITS = 32  # about a quarter of them meet a swap that is remembered too
_NEGLIGIBLE = 0.05  # of what the same outlier adds when it is the displaced row
_FORGOTTEN = 1e-3  # of the likeliest lag's chance: earlier slots are left untilted, to spare work


def _gains(pilot: Pilot) -> Floats:
    """For each of the n slots before a step, the latest first."""
    simulation = pilot.simulation
    return pilot.gains(np.arange(simulation.problem.n) // simulation.batch_size)


def _depths(pilot: Pilot, epoch: int, positions: Integers) -> Integers:
    """How many of those slots lie before each position's last step."""
    edges = pilot.simulation.edges
    return np.full(len(positions), edges[-1]) if epoch else edges[positions - 1]


def remembered_slots(pilot: Pilot, epoch: int, positions: Integers, p: int) -> Floats:
    """The effective number of slots that count for a mean of p-th powers, at each position."""
    memory, depths = shares(_gains(pilot)) ** p, _depths(pilot, epoch, positions)
    total, squares = (np.append(0.0, np.cumsum(memory**k))[depths] for k in (1, 2))
    return total**2 / np.maximum(squares, 1e-300)


def needs_tilt(pilot: Pilot, epoch: int, positions: Integers, p: int, replicas: int) -> np.ndarray:
    """Where an outlier before the swap may add to the pairs' cost, yet few pairs would have one."""
    L, depths = pilot.simulation.problem.L, _depths(pilot, epoch, positions)
    # An outlier moves x by its gain, which changes a difference of gradients by about L times that.
    effects = np.cumsum(np.minimum((np.inf if L is None else L) * _gains(pilot), 1.0) ** p)
    hits = replicas * remembered_slots(pilot, epoch, positions, p)
    is_rare = hits < _ENOUGH_HITS * np.mean(pilot.row_scores(p) ** 2)
    return is_rare & (np.append(0.0, effects)[depths] > _NEGLIGIBLE)


@dataclass(frozen=True)
class History:
    """Puts a row into one of the slots before a run's `end`, in its epoch or the one before.

    `lag_law` counts slots back from the end. The orders are uniform arrangements of all rows but
    each run's `avoided` ones. Drawing such a row, or a slot before the first, changes nothing.
    """

    place: Place
    lag_law: Floats
    row_law: Floats
    tilted: float

    @classmethod
    def at(cls, place: Place, pilot: Pilot, p: int, tilted: float = TILTED) -> "History":
        depth = _depths(pilot, place.epoch, np.array([place.position]))[0]
        # Flatter than the cost: an early outlier is remembered in few runs, so it needs more tries.
        memory = shares(_gains(pilot)[: max(depth, 1)]) ** (p / 2)
        memory = memory[: np.flatnonzero(memory > _FORGOTTEN * memory.max())[-1] + 1]
        row_scores = pilot.row_scores(p)
        return cls(place, memory / memory.sum(), row_scores / row_scores.sum(), tilted)

    @classmethod
    def if_needed(cls, place: Place, pilot: Pilot, p: int, replicas: int) -> "History | None":
        is_needed = needs_tilt(pilot, place.epoch, np.array([place.position]), p, replicas)[0]
        return cls.at(place, pilot, p) if is_needed else None

    def _scores(self, orders: Orders, ends: Integers) -> Floats:
        """The chance of drawing a slot of these orders together with the row that it holds."""
        scores, length = np.zeros(len(orders)), orders.shape[1]
        for block in blocks(len(orders) if length else 0, len(self.lag_law)):
            slots = ends[block, None] - 1 - np.arange(len(self.lag_law))
            inside = (slots >= 0) & (slots < length)
            rows = np.take_along_axis(orders[block], slots * inside, axis=1)
            # Not a matrix product, whose last bits would depend on the number of runs.
            scores[block] = np.einsum("kj,j->k", self.row_law[rows] * inside, self.lag_law)
        return scores

    def _share_in_epoch(self, ends: Integers) -> Floats:
        return np.append(0.0, np.cumsum(self.lag_law))[np.minimum(ends, len(self.lag_law))]

    def draw(
        self, orders: Orders, ends: Integers, avoided: Integers, seed: int, runs: range
    ) -> tuple[State, Floats]:
        """Edit the orders. Return this epoch's starts, and the previous epoch's density term."""
        place, n = self.place, len(self.row_law)
        # Three numbers for each run, so that its draw does not depend on how runs are chunked.
        stream = np.random.PCG64(seeds.derive(seed, "history")).advance(3 * runs.start)
        for_lag, for_row, for_tilt = np.random.Generator(stream).random((len(runs), 3)).T
        slots = ends - 1 - np.searchsorted(np.cumsum(self.lag_law)[:-1], for_lag)
        rows = np.searchsorted(np.cumsum(self.row_law)[:-1], for_row)
        is_tilted = for_tilt < self.tilted
        own = is_tilted & (slots >= 0) & (rows[:, None] != avoided).all(axis=1)
        edited = orders[own]
        swap_into(edited, slots[own], rows[own])
        orders[own] = edited
        earlier = 1 - self._share_in_epoch(ends)  # in the first epoch, those draws change nothing

        def weigh(epochs: Integers, drawn: Orders) -> None:
            for column in np.flatnonzero(epochs == place.epoch - 1):
                earlier[:] = n * self._scores(drawn[:, column], ends + n)

        before = Placements(np.where(is_tilted & (slots < 0), place.epoch - 1, -1), slots % n, rows)
        draw = partial(place.simulation.ordering.draw_placed, placements=before)
        return place.epoch_starts(seed, runs, draw=draw, on_orders=weigh), earlier

    def likelihoods(
        self, orders: Orders, ends: Integers, avoided: Integers, earlier: Floats
    ) -> Floats:
        """How many times likelier the tilt made each run."""
        placed = (len(self.row_law) - avoided.shape[1]) * self._scores(orders, ends)
        unchanged = self._share_in_epoch(ends) * self.row_law[avoided].sum(axis=1)
        return 1 - self.tilted + self.tilted * (earlier + placed + unchanged)


def weighted_starts(
    place: Place,
    history: History | None,
    orders: Orders,
    swaps: Integers,
    avoided: Integers,
    seed: int,
) -> tuple[State, Floats]:
    """The epoch's starts and the runs' weights. With a history, the orders are edited in the steps
    before those of the slots `swaps`."""
    runs = range(len(orders))
    if history is None:
        return place.epoch_starts(seed, runs), np.ones(len(runs))
    ends = swaps - swaps % place.simulation.batch_size
    state, earlier = history.draw(orders, ends, avoided, seed, runs)
    return state, 1 / history.likelihoods(orders, ends, avoided, earlier)
