"""Sampling with replacement."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Condition, Ordering, Placements
from coupling_lab.orderings.draws import FIRST_EPOCH, Orders, random_orders


@dataclass(frozen=True, repr=False)
class Replacement(Ordering):
    name = "replacement"
    replaces = True

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return random_orders(seed, replicas, epochs, n, self.slots(n), replace=True)

    def why_not_uniform(self, epoch: int, n: int) -> None:
        return None

    def draw_placed(
        self, seed: int, replicas: range, epochs: Integers, n: int, placements: Placements
    ) -> Orders:
        orders = self.draw(seed, replicas, epochs, n)
        placed, columns = np.nonzero(placements.epochs[:, None] == epochs)
        orders[placed, columns, placements.slots[placed]] = placements.rows[placed]
        return orders

    def draw_given(
        self, seed: int, replicas: range, epochs: Integers, n: int, given: Condition
    ) -> Orders:
        """The component's first slot is geometric, cut off at the batch's end, and the slots before
        it avoid the component."""

        def independent(purpose: str, choices: int, count: int) -> Orders:
            stream = seeds.derive(seed, purpose)
            return random_orders(stream, replicas, FIRST_EPOCH, choices, count, replace=True)[:, 0]

        orders, size = self.draw(seed, replicas, epochs, n), given.stop - given.first
        for column in np.flatnonzero(epochs == given.epoch):
            batch = orders[:, column, given.first : given.stop]
            first = np.zeros(len(orders), dtype=np.int64)
            if size > 1:
                uniform = independent("slot", 256, 6) @ 256.0 ** -np.arange(1, 7)
                chances = np.cumsum((1 - 1 / n) ** np.arange(size))
                first = np.searchsorted(chances, uniform * chances[-1])
                others = independent("others", n - 1, size)
                others += others >= given.component
                np.copyto(batch, others, where=np.arange(size) < first[:, None])
            batch[np.arange(len(orders)), first] = given.component
        return orders


@dataclass(frozen=True, repr=False)
class ReplacementOfLength(Replacement):
    """For a fair comparison with an ordering whose epochs are longer or shorter than n."""

    length: int

    def slots(self, n: int) -> int:
        return self.length
