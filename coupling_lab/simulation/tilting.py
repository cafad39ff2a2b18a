"""Tilted orders and weighted replicas: the cure for rare rows in remembered slots.

At a large step the iterate remembers only its last few rows. One outlier then carries most of a
mean in a few orders out of n, and a uniform sample sees neither it nor its variance. So half of the
draws put a row with a high score into a slot with a high score, and exact weights undo that.
"""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import Ordering, Placements
from coupling_lab.orderings.draws import Orders
from coupling_lab.simulation.scores import shares

TILTED = 0.5  # the share of draws; no weight then exceeds 2


def boosts(scores: Floats, tilted: float = TILTED) -> Floats:
    """How many times likelier each index is under the tilt than under uniform draws."""
    return 1 - tilted + tilted * shares(scores)


def draw_boosted(boost: Floats, count: int, random: np.random.Generator) -> tuple[Integers, Floats]:
    """Tilted indices and their weights: for pairs, whose row and slot are drawn directly."""
    drawn = random.choice(len(boost), count, p=boost / boost.sum())
    return drawn, boost.mean() / boost[drawn]


@dataclass(frozen=True)
class Tilt:
    """Row r is put into slot j of epoch k in proportion to

        epoch_scores[k] × slot_scores[j] × row_scores[r] × P(r lands in j),

    which is normalised to 1. An order's density is then its sum of these scores, and half of it
    plus a half is the inverse of its weight. Any scores give an unbiased estimate.
    """

    ordering: Ordering
    epoch_scores: Floats
    slot_scores: Floats
    row_scores: Floats

    def placements(self, count: int, seed: int, tilted: float = TILTED) -> Placements:
        random = np.random.default_rng(seed)
        slot_law = self.slot_scores * self.ordering.slot_means(self.row_scores)
        epochs = random.choice(len(self.epoch_scores), count, p=self.epoch_scores)
        slots = random.choice(len(slot_law), count, p=slot_law / slot_law.sum())
        rows = self.ordering.draw_rows(self.row_scores, slots, random)
        return Placements(np.where(random.random(count) < tilted, epochs, -1), slots, rows)

    def density(self, epochs: Integers, orders: Orders) -> Floats:
        """What those epochs add to each replica's density."""
        total = np.zeros(len(orders))
        for column, epoch in enumerate(epochs):
            if epoch < len(self.epoch_scores) and self.epoch_scores[epoch]:
                # Not a matrix product, whose last bits would depend on the number of replicas.
                scores = np.einsum("kj,j->k", self.row_scores[orders[:, column]], self.slot_scores)
                total += self.epoch_scores[epoch] * scores
        return total


def weights_from(densities: Floats) -> Floats:
    return 1 / (1 - TILTED + TILTED * densities)
