"""One uniform order, used in every epoch."""

from dataclasses import dataclass, replace

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Ordering, Placements
from coupling_lab.orderings.draws import Orders, random_orders


@dataclass(frozen=True, repr=False)
class ShuffleOnce(Ordering):
    name = "shuffle_once"

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return random_orders(seed, replicas, 0 * epochs, n, n)

    def why_not_uniform(self, epoch: int, n: int) -> str | None:
        reason = (
            "after the first epoch, shuffle_once reuses the order that led to the epoch's start"
        )
        return reason if epoch else None

    def first_sharing(self, epoch: int, n: int) -> int:
        return 0

    def can_place(self, epoch: int, n: int) -> bool:
        return True

    def draw_placed(
        self, seed: int, replicas: range, epochs: Integers, n: int, placements: Placements
    ) -> Orders:
        in_first = replace(placements, epochs=np.minimum(placements.epochs, 0))
        return in_first.swap(self.draw(seed, replicas, epochs, n), 0 * epochs)
