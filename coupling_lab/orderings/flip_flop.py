"""A fresh uniform order for each even epoch, reversed for the next."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Ordering, Placements
from coupling_lab.orderings.draws import Orders, random_orders


def _reversed_if_odd(orders: Orders, epochs: Integers) -> Orders:
    odd = epochs % 2 == 1
    orders[:, odd] = orders[:, odd, ::-1]
    return orders


@dataclass(frozen=True, repr=False)
class FlipFlop(Ordering):
    name = "flip_flop"

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return _reversed_if_odd(random_orders(seed, replicas, epochs // 2 * 2, n, n), epochs)

    def why_not_uniform(self, epoch: int, n: int) -> str | None:
        reason = "an odd flip_flop epoch reverses the order that led to the epoch's start"
        return reason if epoch % 2 else None

    def first_sharing(self, epoch: int, n: int) -> int:
        return epoch // 2 * 2

    def can_place(self, epoch: int, n: int) -> bool:
        return True

    def draw_placed(
        self, seed: int, replicas: range, epochs: Integers, n: int, placements: Placements
    ) -> Orders:
        slots = np.where(placements.epochs % 2, n - 1 - placements.slots, placements.slots)
        in_even = Placements(placements.epochs // 2 * 2, slots, placements.rows)
        even = epochs // 2 * 2
        return _reversed_if_odd(in_even.swap(self.draw(seed, replicas, even, n), even), epochs)
