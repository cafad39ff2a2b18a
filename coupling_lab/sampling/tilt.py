"""Tilted orders and their weights: the cure for rare rows in remembered slots.

At a large step the iterate remembers only its last few rows. One outlier then carries most of a
mean in a few orders out of n, and a uniform sample sees neither it nor its variance. Two rare rows
can do the same together, in a few orders out of n².

A placement puts a row from the row law π into a slot from the slot law λ. It is skipped if that row
or that slot is already taken. Half of the orders get no placement, a quarter get one, and a quarter
two. One placement makes an order σ likelier by the factor

    D₁(σ) = n Σ_j λ_j π(σ(j)),

and two by D₂(σ), which is nearly D₁². The weight 1 / (½ + ¼ D₁ + ¼ D₂) undoes the tilt exactly.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.editing import places_of, summed_scores
from coupling_lab.orderings.base import Ordering, Placements
from coupling_lab.orderings.draws import Orders, swap_into
from coupling_lab.sampling.slots import Times, epochs_until, slot_law, slots_in_each_column
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import DrawOrders, Walk

ReadAhead = Callable[[int], int]  # how many of the slots to come are looked at, at that time
_FEW = 1 / 16  # of an epoch's slots; more would hold any given row often enough
TILTED = 0.5  # the share of draws; no weight then exceeds 2
_FAINT, _UNEVEN = 1e-3, 8  # an epoch's share of a slot law; its largest chance over its mean


def draw_from(chances: Floats, count: int, random: np.random.Generator) -> Integers:
    ends = np.cumsum(chances)
    return np.searchsorted(ends[:-1], ends[-1] * random.random(count), side="right")


def draw_from_each(scores: Floats, random: np.random.Generator) -> Integers:
    """One column for each row of `scores`, in proportion to them."""
    ends = np.cumsum(scores, axis=1)
    return (ends[:, :-1] <= ends[:, -1:] * random.random((len(ends), 1))).sum(axis=1)


class Tilt:
    """`slots` is a slot law over `epochs`, aimed at `times`. Any chance that it lacks of 1 leaves
    an order alone.

    Epochs that read one permutation count as one. A placement names the first of them, and a slot
    of that epoch.
    """

    def __init__(
        self, simulation: Simulation, epochs: range, slots: Floats, rows: Floats, times: Times
    ) -> None:
        self.simulation, self.epochs, self.slots, self.rows = simulation, epochs, slots, rows
        self.times, self._widths = times, slots_in_each_column(simulation)
        # Of a shuffle buffer, the chance of two placements has no simple form.
        self.places_two = simulation.ordering.first_sharing(epochs[-1], len(rows)) is not None
        self._masses = np.einsum("ej,j->e", slots, self._widths)
        self._sharing: dict[int, list[int]] = {}
        for epoch in (epochs.start + np.flatnonzero(self._masses)).tolist():
            self._sharing.setdefault(self._first(epoch), []).append(epoch)
        self._folded: dict[int, Floats] = {}

    def _first(self, epoch: int) -> int:
        first = self.simulation.ordering.first_sharing(epoch, len(self.rows))
        return epoch if first is None else first

    def slots_in_first(self, epoch: int) -> Integers:
        """For each slot of an epoch: the slot with the same row in the first that shares it."""
        first, n = self._first(epoch), len(self.rows)
        if first == epoch:
            return np.arange(n)
        # Any one draw shows that.
        in_first, own = self.simulation.ordering.draw(0, range(1), np.array([first, epoch]), n)[0]
        return np.argsort(in_first)[own]

    def slot_chances(self, first: int) -> Floats:
        """Of each slot of that epoch, with those of the epochs that share its permutation."""
        sharing, start = self._sharing.get(first, []), self.epochs.start
        if sharing == [first]:
            return np.repeat(self.slots[first - start], self._widths)
        if first not in self._folded:
            chances = np.zeros(len(self.rows))
            for epoch in sharing:
                own = np.repeat(self.slots[epoch - start], self._widths)
                chances[self.slots_in_first(epoch)] += own
            self._folded[first] = chances
        return self._folded[first]

    def sharpened(self) -> "Tilt":
        """For two rows that matter together. Both must land in the few slots that matter most, and
        a law that spreads over many lengths of memory seldom finds those twice."""
        squares = self.slots**2
        squares *= self._masses.sum() / (np.sum(squares @ self._widths) or 1.0)
        return Tilt(self.simulation, self.epochs, (self.slots + squares) / 2, self.rows, self.times)

    def from_a_late_epoch(self) -> "Tilt":
        """Without the early epochs whose slots matter all alike, or not at all. No tilt is needed
        there, so runs that are aimed at different times can share them."""
        peaks = self.slots.max(axis=1) * len(self.rows)
        stands_out = (self._masses > _FAINT) & (peaks > _UNEVEN * self._masses)
        stands_out[-2:] = True
        earliest = min(
            self.epochs[stands_out.argmax()], max(self.times[0] - 1, 0) // self.simulation.steps
        )
        start = max(self._first(earliest), self.epochs.start)
        kept = range(start, self.epochs.stop)
        return Tilt(self.simulation, kept, self.slots[-len(kept) :], self.rows, self.times)

    @property
    def first_epoch(self) -> int:
        """The first whose order a placement can change."""
        return self._first(self.epochs.start)

    def _draw(self, wanted: np.ndarray, random: np.random.Generator) -> Placements:
        firsts = np.array([*map(self._first, self.epochs), -1])
        chances = np.append(self._masses, max(1 - self._masses.sum(), 0.0))
        epochs = np.where(wanted, firsts[draw_from(chances, len(wanted), random)], -1)
        slots = np.zeros(len(wanted), dtype=np.int64)
        for epoch in np.unique(epochs[epochs >= 0]).tolist():
            placed = np.flatnonzero(epochs == epoch)
            slots[placed] = draw_from(self.slot_chances(epoch), len(placed), random)
        rows = self.simulation.ordering.draw_rows(self.rows, slots, random)
        return Placements(epochs, slots, rows)

    def _unless_taken(self, new: Placements, taken: Placements | None) -> Placements:
        if taken is None:
            return new
        same_row = (new.rows == taken.rows) & (not self.simulation.ordering.replaces)
        clashes = (new.epochs == taken.epochs) & (same_row | (new.slots == taken.slots))
        return replace(new, epochs=np.where(clashes, -1, new.epochs))

    def placements(
        self,
        count: int,
        random: np.random.Generator,
        held: Placements | None = None,
        share: float = TILTED,
    ) -> tuple[Placements, Placements]:
        """The first and the second of each run. `held` is what the runs are conditioned on."""
        levels = random.random(count)
        first = self._unless_taken(self._draw(levels < share, random), held)
        second = self._unless_taken(self._draw(levels < share / 2, random), held)
        return first, self._unless_taken(second, first)

    def place_second(self, second: Placements, epoch: int, orders: Orders) -> None:
        """Edit one epoch's orders, which already have the first placements."""
        runs = np.flatnonzero(second.epochs == self._first(epoch))
        if not self.places_two or not len(runs):
            return
        slots, edited = second.slots[runs], orders[runs]
        if self._first(epoch) != epoch:
            slots = np.argsort(self.slots_in_first(epoch))[slots]
        if self.simulation.ordering.replaces:
            edited[np.arange(len(runs)), slots] = second.rows[runs]
        else:
            swap_into(edited, slots, second.rows[runs])
        orders[runs] = edited

    @cached_property
    def _landing(self) -> Floats:
        """The mean of π over the rows that land in each slot of a shuffle buffer."""
        return self.simulation.ordering.slot_means(self.rows)

    def densities(self, epoch: int, orders: Orders, held: Placements | None = None) -> Floats:
        """What that epoch's orders, which may stop early, add to D₁ − 1 and to D₁² − D₂.

        Placements in different epochs are independent, so their factors multiply. D₂ differs from
        D₁² only by the pairs of placements that fall into one epoch.
        """
        if epoch not in self._sharing:
            return np.zeros((2, len(orders)))
        chances, orders = self.slot_chances(epoch), np.ascontiguousarray(orders)
        if not self.places_two:
            one = summed_scores(orders, chances / self._landing, self.rows)[0]
            return np.array([one - chances.sum(), 0 * one])
        sums, free = summed_scores(orders, chances, self.rows), len(self.rows)
        free_slots, free_rows = chances.sum(), np.ones(len(orders))
        if held is not None:  # its slot and its row are taken, and the other rows share n − 1 slots
            of_slot, of_row = chances[held.slots], self.rows[held.rows]
            t = of_slot * of_row
            sums -= [t, t * t, t * of_slot, t * of_row]
            free, free_slots, free_rows = free - 1, free_slots - of_slot, 1 - of_row
        total, squares, with_slots, with_rows = sums
        # A second placement finds one slot fewer, or else clashes with the first and is skipped.
        lost = total**2 + free * squares - free_rows * with_slots - free_slots * with_rows
        if self.simulation.ordering.replaces:
            lost = free * squares - with_slots
        return np.array([free * total - free_slots * free_rows, free * lost])

    def weights(self, densities: Floats) -> Floats:
        one = 1 + densities[0]
        two = one**2 - densities[1] if self.places_two else one
        return 1 / (1 - TILTED + TILTED * (one + two) / 2)

    def walk(
        self,
        seed: int,
        replicas: range,
        first: Placements,
        second: Placements,
        epochs: float = math.inf,
    ) -> tuple[Walk, Floats]:
        """A walk through tilted orders. Its densities grow as it draws its first `epochs`."""
        densities = np.zeros((2, len(replicas)))

        def add(drawn: Integers, orders: Orders) -> None:
            for column, epoch in enumerate(drawn[drawn < epochs].tolist()):
                if self._first(epoch) in self._sharing:
                    self.place_second(second, epoch, orders[:, column])
                    densities[:] += self.densities(epoch, orders[:, column])

        def draw(ordering: Ordering) -> DrawOrders:
            return partial(ordering.draw_placed, placements=first)

        return Walk(self.simulation, seed, replicas, draw=draw, on_orders=add), densities


def tilt_towards(simulation: Simulation, rows: Floats, times: Times) -> Tilt:
    """For one iterate, or for the sum of several."""
    epochs = epochs_until(simulation, times[-1])
    return Tilt(simulation, epochs, slot_law(simulation, epochs, times), rows, times[-1:])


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
    return Tilt(simulation, epochs, slots / laws, rows, times)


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
