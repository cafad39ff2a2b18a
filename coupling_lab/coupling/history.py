"""Pairs whose shared rows are tilted too.

An outlier just before the swap throws both twins far out. That changes little in their distance,
but much in their losses, so the bias needs such histories as well as the rare swaps.
"""

from functools import partial

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Pairs, Place
from coupling_lab.orderings.base import Placements
from coupling_lab.orderings.draws import Orders, prefixes_avoiding, swap_into
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.scores import shares

_TILTED = 0.25  # the swap's row and slot are tilted already, and the weights multiply


class TiltedHistory:
    """Puts a row into a remembered slot of the epoch before the place's, or of its own."""

    def __init__(self, place: Place, pilot: Pilot, replicas: int, seed: int) -> None:
        self.place, self.seed = place, seed
        simulation, n = place.simulation, place.simulation.problem.n
        # Counted back from the last step, which is the likeliest for the swap itself.
        lags = place.position + simulation.steps - 2 - np.arange(n) // simulation.batch_size
        lags = np.append(lags, lags[: place.used] - simulation.steps)
        squares = shares(pilot.gains(lags) * (lags >= 0)) ** 2
        squares[:n] *= place.epoch > 0
        squares[n:] += not squares.any()  # after one step of the first epoch, there is no history
        slot_law = squares / squares.sum()
        self.earlier_law, self.own_law = slot_law[:n], slot_law[n:]
        self.row_law = pilot.row_scores() / n
        random = np.random.default_rng(seeds.derive(seed, "history"))
        epochs, slots = np.divmod(random.choice(len(slot_law), replicas, p=slot_law), n)
        epochs = np.where(random.random(replicas) < _TILTED, epochs + place.epoch - 1, -1)
        self.placements = Placements(epochs, slots, random.choice(n, replicas, p=self.row_law))

    def _density(self, prefixes: Orders, avoided: Integers) -> Floats:
        """Of the place's own epoch. Drawing the row that an order avoids changes nothing."""
        scores = np.einsum("kj,j->k", self.row_law[prefixes], self.own_law)
        return (len(self.row_law) - 1) * scores + self.row_law[avoided] * self.own_law.sum()

    def pairs(self, chunk: range, components: Integers, slots: Integers) -> tuple[Pairs, Floats]:
        """The pairs, and how many times likelier the tilt made each twin's history."""
        place, placed, n = self.place, self.placements.of(chunk), len(self.row_law)
        earlier = np.zeros(len(chunk))

        def weigh(epochs: Integers, orders: Orders) -> None:
            for column in np.flatnonzero(epochs == place.epoch - 1):
                earlier[:] = n * np.einsum(
                    "kj,j->k", self.row_law[orders[:, column]], self.earlier_law
                )

        before = Placements(
            np.where(placed.epochs < place.epoch, placed.epochs, -1), placed.slots, placed.rows
        )
        draw = partial(place.simulation.ordering.draw_placed, placements=before)
        state = place.epoch_starts(self.seed, chunk, draw=draw, on_orders=weigh)
        orders = prefixes_avoiding(
            components, seeds.derive(self.seed, "prefix"), chunk, n, place.used
        )
        own = (placed.epochs == place.epoch) & (placed.rows != components)
        edited = orders[own]
        swap_into(edited, placed.slots[own], placed.rows[own])
        orders[own] = edited
        avoiding = self._density(orders, components)
        pairs = place.run_pairs(state, orders, slots, components)  # which leaves the twins' orders
        densities = earlier + np.array([avoiding, self._density(orders, pairs.displaced)])
        return pairs, 1 - _TILTED + _TILTED * densities
