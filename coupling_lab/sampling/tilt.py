"""Tilted orders and their weights: the cure for a rare row in a remembered slot.

At a large step the iterate remembers only its last few rows. One outlier then carries most of a
mean in a few orders out of n, and a uniform sample sees neither it nor its variance. So half of the
orders get a row from the row law π put into a slot from the slot law λ. An order σ is then

    density(σ) = n Σ_j λ_j π(σ(j))

times likelier in that half, and the weight 1 / (½ + ½ density) undoes the tilt exactly.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.editing import places_of, summed_scores
from coupling_lab.orderings.base import Placements
from coupling_lab.orderings.draws import Orders
from coupling_lab.sampling.slots import Times, epochs_until, slot_law, slots_in_each_column
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk

ReadAhead = Callable[[int], int]  # how many of the slots to come are looked at, at that time
_FEW = 1 / 16  # of an epoch's slots; more would hold any given row often enough
TILTED = 0.5  # the share of draws; no weight then exceeds 2


def draw_from(chances: Floats, count: int, random: np.random.Generator) -> Integers:
    ends = np.cumsum(chances)
    return np.searchsorted(ends[:-1], ends[-1] * random.random(count), side="right")


def draw_from_each(scores: Floats, random: np.random.Generator) -> Integers:
    """One column for each row of `scores`, in proportion to them."""
    ends = np.cumsum(scores, axis=1)
    return (ends[:, :-1] <= ends[:, -1:] * random.random((len(ends), 1))).sum(axis=1)


class Tilt:
    """`slots` is a slot law over `epochs`. Any chance that it lacks of 1 leaves an order alone."""

    def __init__(self, simulation: Simulation, epochs: range, slots: Floats, rows: Floats) -> None:
        self.simulation, self.epochs, self.slots, self.rows = simulation, epochs, slots, rows
        self._widths = slots_in_each_column(simulation)
        self.epoch_chances = np.einsum("ej,j->e", slots, self._widths)

    def slot_chances(self, epoch: int) -> Floats:
        return np.repeat(self.slots[epoch - self.epochs.start], self._widths)

    def placements(
        self, count: int, random: np.random.Generator, share: float = TILTED
    ) -> Placements:
        chances = share * self.epoch_chances
        drawn = draw_from(np.append(chances, max(1 - chances.sum(), 0.0)), count, random)
        epochs = np.where(drawn < len(chances), self.epochs.start + drawn, -1)
        slots = np.zeros(count, dtype=np.int64)
        for epoch in np.unique(epochs[epochs >= 0]):
            placed = np.flatnonzero(epochs == epoch)
            slots[placed] = draw_from(self.slot_chances(epoch), len(placed), random)
        rows = self.simulation.ordering.draw_rows(self.rows, slots, random)
        return Placements(epochs, slots, rows)

    @cached_property
    def _landing(self) -> Floats:
        """The mean of π over the rows that land in each slot: 1/n, unless a buffer holds them."""
        return self.simulation.ordering.slot_means(self.rows)

    def density(self, epoch: int, orders: Orders, held: Integers | None = None) -> Floats:
        """What that epoch's orders, which may stop early, add to their densities.

        Order k is conditioned on where the row `held[k]` lies. To draw that row, or its slot,
        changes nothing, and the other rows share n − 1 slots.
        """
        if epoch not in self.epochs or not self.epoch_chances[epoch - self.epochs.start]:
            return np.zeros(len(orders))
        chances, n = self.slot_chances(epoch), len(self.rows)
        orders = np.ascontiguousarray(orders)
        density = summed_scores(orders, chances / self._landing, self.rows)
        if held is None:
            return density
        own_row, own_slot = self.rows[held], chances[places_of(orders, held[None])[0]]
        others = (n - 1) * (density / n - own_slot * own_row)
        return others + (chances.sum() - own_slot) * own_row + own_slot

    def weights(self, densities: Floats) -> Floats:
        return 1 / (1 + TILTED * (densities - self.epoch_chances.sum()))

    def walk(
        self, seed: int, replicas: range, placements: Placements, epochs: float = math.inf
    ) -> tuple[Walk, Floats]:
        """A walk through tilted orders. Its densities grow as it draws its first `epochs`."""
        densities = np.zeros(len(replicas))

        def add(drawn: Integers, orders: Orders) -> None:
            for column, epoch in enumerate(drawn[drawn < epochs].tolist()):
                densities[:] += self.density(epoch, orders[:, column])

        draw = partial(self.simulation.ordering.draw_placed, placements=placements)
        return Walk(self.simulation, seed, replicas, draw=draw, on_orders=add), densities


def tilt_towards(simulation: Simulation, rows: Floats, times: Times) -> Tilt:
    """For one iterate, or for the sum of several."""
    epochs = epochs_until(simulation, times[-1])
    return Tilt(simulation, epochs, slot_law(simulation, epochs, times), rows)


def tilt_towards_each(
    simulation: Simulation, rows: Floats, times: Times, read_ahead: ReadAhead | None = None
) -> Tilt:
    """For several iterates, and for the rows to come that are looked at there, if those are few."""
    epochs, widths = (
        epochs_until(simulation, times[-1] + bool(read_ahead)),
        slots_in_each_column(simulation),
    )
    slots, laws = np.zeros((len(epochs), len(widths))), len(times)
    for time in times:
        slots += slot_law(simulation, epochs, [time])
        (epoch, step), count = (
            divmod(time, simulation.steps),
            read_ahead(time) if read_ahead else math.inf,
        )
        if epoch in epochs and count < _FEW * len(rows):
            slots[epoch - epochs.start, step:] += (np.cumsum(widths[step:]) <= count) / count
            laws += 1
    return Tilt(simulation, epochs, slots / laws, rows)


def tilted_next_rows(
    orders: Orders,
    slots: Integers,
    width: int,
    rows: Floats,
    random: np.random.Generator,
    held: Integers | None = None,
) -> tuple[Integers, Floats]:
    """The tilt for rows that are only looked at: those in `width` slots from each of `slots` on.

    The iterate does not depend on the rows to come, so each position can tilt its own. `held[k]` is
    a row that order k lacks. Return the rows (slots, orders, width), and their weights.
    """
    if held is not None:
        orders, slots = np.column_stack([held.astype(orders.dtype), orders]), slots + 1
    places = slots[:, None] + np.arange(width)
    is_there = (places < orders.shape[1])[:, None]  # the last windows may be cut short
    windows = orders[:, places.clip(max=orders.shape[1] - 1)].swapaxes(0, 1)
    drawn = draw_from(rows, windows[..., 0].size, random).reshape(len(slots), -1)
    is_later = places_of(np.ascontiguousarray(orders), drawn) > places[:, -1:]
    placed = is_later & (random.random(drawn.shape) < TILTED)
    windows[placed, 0] = drawn[placed]
    # A row that was used already changes nothing, and leaves the window uniform.
    used = np.pad(np.cumsum(rows[orders], axis=1), [(0, 0), (1, 0)])[:, slots].T
    inside = np.mean(rows[windows], axis=2, where=is_there) * (len(rows) - slots[:, None])
    return windows, 1 / (1 + TILTED * (inside + used - 1))
