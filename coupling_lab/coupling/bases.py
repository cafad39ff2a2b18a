"""The base runs of pairs: tilted like any run, and perhaps conditioned on the row that is next."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Place
from coupling_lab.kernels.editing import exchange_rows
from coupling_lab.orderings.base import Placements
from coupling_lab.orderings.draws import prefixes, swap_into, taking_turns
from coupling_lab.sampling.tilt import Tilt
from coupling_lab.simulation.loop import State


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
    return Tilt(place.simulation, tilt.epochs, slots, tilt.rows, tilt.times)


def draw_bases(
    place: Place, tilt: Tilt, components: Integers | None, count: int, seed: int
) -> Bases:
    """Tilted runs, of which run k has `components[k]` in its next batch. It may be None."""
    simulation, n, runs = place.simulation, len(tilt.rows), range(count)
    random, epoch = np.random.default_rng(seeds.derive(seed, "tilt")), place.first_epoch
    next_slots, held = np.full(count, place.used), None
    if not place.is_fresh:
        in_batch = random.integers(place.used, simulation.edges[place.position + 1], size=count)
        next_slots = tilt.slots_in_first(place.epoch)[in_batch]
    if components is not None:
        held = Placements(np.full(count, epoch), next_slots, components)
    first, second = tilt.placements(count, random, held)
    walk, densities = tilt.walk(seed, runs, first, second, epochs=epoch)
    walk.advance_to(epoch * simulation.steps)

    stream, epochs = seeds.derive(seed, "shared"), np.arange(epoch, place.epoch + 1)
    if place.is_fresh:
        orders, placed = prefixes(stream, runs, n, place.used + 1)[None], first.epochs == epoch
        # The other runs take turns with the rows in their first slot. At position 1 the sample
        # then holds every atom of the law, which the lower end of W_2 needs.
        turns = taking_turns(seeds.derive(seed, "turns"), count, n, n)
        rows = np.where(placed, first.rows, turns[np.cumsum(~placed) - 1])
        swap_into(orders[0], placed * first.slots, rows)
    else:
        drawn = simulation.ordering.draw_placed(stream, runs, epochs, n, first)
        orders = np.ascontiguousarray(drawn.swapaxes(0, 1))
    for each, order in zip(epochs.tolist(), orders, strict=True):
        tilt.place_second(second, each, order)
    if components is not None:
        exchange_rows(orders, components, orders[0, runs, next_slots].astype(np.int64))
    return Bases(
        walk.state, orders, tilt.weights(densities + tilt.densities(epoch, orders[0], held))
    )
