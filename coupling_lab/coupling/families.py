"""The one draw of pairs. A twin costs only the steps after its swap, so each base gets several.

The slots are cut into bands of equal mass under the slot law. In each band one slot is picked, half
by that law and half by it times the row law of the row that the slot holds. The twin's share is
1 / (slots × the chance of that pick), and its weight is that times the base's. The base is tilted
like any run, which brings outliers both into the picked slots and just before them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.coupling.pairs import Pairs, Place
from coupling_lab.kernels.editing import exchange_rows, pick_slots
from coupling_lab.orderings.draws import prefixes, swap_into, taking_turns
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.slots import Memory
from coupling_lab.sampling.tilt import Tilt, tilt_towards
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import State
from coupling_lab.simulation.walk import CHUNK_ELEMENTS

T = TypeVar("T")
MOST_TWINS = 8
_STEPS_FOR_A_TWIN = 4  # after fewer, a twin costs nearly as much as a new base, which tells more
_FEWEST_FAMILIES = 128  # for limits on skewed costs; a small sample gets fewer twins in each


@dataclass(frozen=True)
class Bases:
    """Runs about to start the first epoch in which twins differ. Orders are (epochs, runs, slots).

    Those of a fresh epoch stop after the next row.
    """

    state: State
    orders: Integers
    weights: Floats


def tilt_for_bases(place: Place, tilt: Tilt) -> Tilt:
    """Without the slots that a fresh epoch has yet to use, which are never drawn."""
    slots = tilt.slots.copy()
    if place.is_fresh and place.epoch in tilt.epochs:
        slots[-1, place.position :] = 0.0
    return Tilt(place.simulation, tilt.epochs, slots, tilt.rows)


def draw_bases(
    place: Place, tilt: Tilt, components: Integers | None, count: int, seed: int
) -> Bases:
    """Tilted runs, of which run k has `components[k]` in its next batch. It may be None."""
    simulation, n, runs = place.simulation, len(tilt.rows), range(count)
    random = np.random.default_rng(seeds.derive(seed, "tilt"))
    placements, first = tilt.placements(count, random), place.first_epoch
    walk, densities = tilt.walk(seed, runs, placements, epochs=first)
    walk.advance_to(first * simulation.steps)

    stream, epochs = seeds.derive(seed, "shared"), np.arange(first, place.epoch + 1)
    if place.is_fresh:
        orders = prefixes(stream, runs, n, place.used + 1)[None]
        placed, next_slots = placements.epochs == place.epoch, np.full(count, place.used)
        # The other runs take turns with the rows in their first slot. At position 1 the sample
        # then holds every atom of the law, which the lower end of W_2 needs.
        turns = taking_turns(seeds.derive(seed, "turns"), count, n, n)
        rows = np.where(placed, placements.rows, turns[np.cumsum(~placed) - 1])
        swap_into(orders[0], placed * placements.slots, rows)
    else:
        drawn = simulation.ordering.draw_placed(stream, runs, epochs, n, placements)
        orders = np.ascontiguousarray(drawn.swapaxes(0, 1))
        next_slots = random.integers(place.used, simulation.edges[place.position + 1], size=count)
    if components is not None:
        exchange_rows(orders, components, orders[-1, runs, next_slots].astype(np.int64))
    for epoch, order in zip(epochs.tolist(), orders, strict=True):
        densities += tilt.density(epoch, order, components)
    return Bases(walk.state, orders, tilt.weights(densities))


def swap_law(place: Place) -> Floats:
    """For each slot that the component may move to: how much that move matters. Others have 0."""
    simulation, n = place.simulation, place.simulation.problem.n
    epochs = range(place.first_epoch, place.epoch + 1)
    memory, widths = Memory(simulation, epochs, [place.time]), np.diff(simulation.edges)
    next_batch = slice(place.used, simulation.edges[place.position + 1])
    # Any one draw shows which slots of the epochs hold the same row.
    same = [np.arange(n)]
    if not place.is_fresh:
        same = list(simulation.ordering.draw(0, range(1), np.array(epochs), n)[0])
    is_open = np.arange(n) < place.used if place.is_fresh else np.ones(n, dtype=bool)
    is_open[next_batch] = False

    law = is_open / is_open.sum()
    for curvature in memory.curvatures:
        by_row = np.zeros(n)
        for order, effects in zip(same[::-1], memory.effects(curvature)[::-1], strict=False):
            by_row[order[: simulation.edges[-1]]] += np.repeat(effects, widths)
        by_slot = by_row[same[-1]]
        change = np.abs(by_slot - by_slot[next_batch].mean()) * is_open
        law += sum(sizes / sizes.sum() for sizes in (change, change**2) if sizes.any())
    return law / law.sum()


class Families:
    """Draws pairs at one place. They hold `observe(x)` in place of x."""

    def __init__(
        self,
        place: Place,
        trial: TrialRun,
        observe: Callable[[Floats], Floats] | None = None,
    ) -> None:
        place.require_resolved(trial.largest_norm)
        self.place, self.trial, self.observe = place, trial, observe
        self.tilt = tilt_for_bases(
            place, tilt_towards(place.simulation, trial.row_law, [place.time])
        )
        self.law = swap_law(place)

    def shape(self, pairs: int) -> tuple[int, int]:
        """The families, and the most twins in each, that make about so many pairs."""
        twins = min(self.place.steps_apart // _STEPS_FOR_A_TWIN, pairs // _FEWEST_FAMILIES)
        twins = min(max(twins, 1), MOST_TWINS)
        return pairs // twins, twins

    def _bands(self, twins: int) -> list[slice]:
        size, mass = self.place.simulation.batch_size, np.cumsum(self.law)
        cuts = np.searchsorted(mass, np.arange(1, twins) / twins - 1e-9) // size * size
        cuts = np.unique([0, *cuts, np.flatnonzero(self.law)[-1] + 1])
        return [slice(*ends) for ends in pairwise(cuts.tolist()) if self.law[slice(*ends)].any()]

    def draw(self, components: Integers, bands: list[slice], seed: int) -> tuple[Pairs, Integers]:
        """A family for each of `components`, and the row that each twin displaces."""
        place, count, random = self.place, len(components), np.random.default_rng(seed)
        bases = draw_bases(place, self.tilt, components, count, seed)
        state, orders, runs, now = bases.state, bases.orders, np.arange(count), 0
        twins = np.empty((len(bands), *state[0].shape))
        shares, displaced = np.empty((len(bands), count)), np.empty((len(bands), count), np.int64)
        for index, band in enumerate(bands):
            laws = self.law[band], self.tilt.rows
            slots, chances = pick_slots(orders[-1], band.start, *laws, random.random(count))
            shares[index] = 1 / (place.q * len(self.law) * chances)
            displaced[index] = orders[-1, runs, slots]

            fork = band.start // place.simulation.batch_size if place.is_fresh else 0
            state, now = place.advance(state, orders, now, fork), fork
            exchange_rows(orders, components, displaced[index])
            copy = tuple(part.copy() for part in state)
            twins[index] = place.advance(copy, orders, fork, place.steps_apart)[0]
            exchange_rows(orders, components, displaced[index])  # back to the base's
        ends = place.advance(state, orders, now, place.steps_apart)[0]
        return self._observed(ends[None], twins, bases.weights * shares), displaced

    def _observed(self, bases: Floats, twins: Floats, weights: Floats) -> Pairs:
        move = self.place.step_size * float(np.max(self.trial.gradient_norms))
        # Two twins, each with the rounding of its gradients and of its steps.
        noise = 4 * rounding(self.trial.largest_norm + move, self.place.steps_apart)
        pairs = Pairs(bases, twins, weights, noise)
        if self.observe is None:
            return pairs
        bases, twins = (np.array([self.observe(x) for x in runs]) for runs in (bases, twins))
        stretch = row_norms(twins - bases).max() / (row_norms(pairs.moves).max() or 1.0)
        return Pairs(bases, twins, weights, noise * stretch + 4 * ROUNDOFF * row_norms(bases).max())

    def map(
        self,
        function: Callable[[Pairs, Integers, Integers], T],
        components: Integers,
        twins: int,
        seed: int,
    ) -> Iterator[T]:
        """`function(pairs, components, displaced)` for a few families at a time, in order."""
        place, problem, bands = self.place, self.place.simulation.problem, self._bands(twins)
        slots = place.used if place.time == place.position else problem.n * len(place.step_sizes)
        size = max(CHUNK_ELEMENTS // ((len(bands) + 1) * problem.d + slots // 4), 1)
        # A quarter at most: that is what the lower end is fitted to, and threads need work.
        size = min(1 << (size.bit_length() - 1), -(-len(components) // 4))

        def chunk(start: int) -> T:
            own = components[start : start + size]
            pairs, displaced = self.draw(own, bands, seeds.derive(seed, "families", start))
            return function(pairs, own, displaced)

        return map_in_order(chunk, range(0, len(components), size))
